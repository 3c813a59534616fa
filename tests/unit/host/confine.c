#include "host/worker/confine.h"
#include "tests/unit/unit.h"

#include <errno.h>
#include <fcntl.h>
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

Suite *vt_test_suite(void)
{
    return VT_SUITE("confine", opens_no_file_or_socket);
}
