#include "host/worker/confine.h"
#include "decoder/capture/chunk-pool.h"
#include "tests/unit/unit.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static bool refused(long result)
{
    return result < 0 && errno == EPERM;
}

/* Returns the number of the first thing that is wrong. */
static int try_everything(int link)
{
    char *argv[] = {"/bin/true", NULL};
    pid_t self = getpid();

    if (!vt_confine())
        return 1;
    if (!refused(syscall(SYS_openat, AT_FDCWD, "/dev/null", O_RDONLY)) ||
        !refused(syscall(SYS_open, "/dev/null", O_RDONLY)))
        return 2;
    if (!refused(syscall(SYS_socket, AF_UNIX, SOCK_STREAM, 0)))
        return 3;
    if (!refused(syscall(SYS_execve, argv[0], argv, argv + 1)) || !refused(syscall(SYS_fork)))
        return 4;
    if (!refused(syscall(SYS_kill, self, 0)) ||
        !refused(syscall(SYS_process_vm_readv, self, NULL, 0, NULL, 0, 0)))
        return 5;
    return syscall(SYS_sendto, link, "x", 1, 0, NULL, 0) == 1 ? 0 : 6;
}

START_TEST(opens_no_file_or_socket)
{
    int pair[2], status;

    ck_assert(!socketpair(AF_UNIX, SOCK_STREAM, 0, pair));

    pid_t child = fork();

    if (!child)
        syscall(SYS_exit_group, try_everything(pair[1]));
    ck_assert_int_eq(waitpid(child, &status, 0), child);
    ck_assert_int_eq(status, 0);
}
END_TEST

#define N_JOBS 64

static struct vt_chunk_pool *pool;
static _Atomic unsigned n_confined;

static void start_pool(G_GNUC_UNUSED void *context)
{
    pool = vt_chunk_pool_new(N_JOBS);
}

static void *do_nothing(G_GNUC_UNUSED void *context)
{
    return NULL;
}

static void try_in_job(G_GNUC_UNUSED void *context, G_GNUC_UNUSED const struct vt_chunk_task *task)
{
    g_autofree void *memory = g_try_malloc(100000);
    pthread_t thread;

    n_confined += memory && refused(syscall(SYS_open, "/dev/null", O_RDONLY)) &&
                  pthread_create(&thread, NULL, do_nothing, NULL);
}

static int try_in_threads(void)
{
    if (!vt_confine_with_threads((size_t)N_JOBS << 20, start_pool, NULL))
        return 1;
    if (vt_chunk_pool_jobs(pool) != N_JOBS)
        return 2;
    for (unsigned i = 0; i < 4 * N_JOBS; i++)
        vt_chunk_pool_add(pool, &(struct vt_packed_chunk){0}, NULL, try_in_job, NULL);
    vt_chunk_pool_drain(pool);
    return n_confined == 4 * N_JOBS ? 0 : 3;
}

START_TEST(its_threads_are_confined_too_and_can_start_no_more)
{
    pid_t child = fork();
    int status;

    if (!child)
        syscall(SYS_exit_group, try_in_threads());
    ck_assert_int_eq(waitpid(child, &status, 0), child);
    ck_assert_int_eq(status, 0);
}
END_TEST

Suite *vt_test_suite(void)
{
    return VT_SUITE("confine", opens_no_file_or_socket,
                    its_threads_are_confined_too_and_can_start_no_more);
}
