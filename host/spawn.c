#include "host/spawn.h"

#include <signal.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

static void detach(G_GNUC_UNUSED void *context)
{
    setsid();
}

bool vt_spawn_self(const char *name, const int *fds, size_t n_fds, bool trusted, GPid *pid,
                   GError **error)
{
    static const int theirs[] = {3, 4};
    const char *const argv[] = {"/proc/self/exe", name, NULL};
    g_auto(GStrv) environment = trusted ? g_get_environ() : g_new0(char *, 1);
    g_autoptr(GError) failure = NULL;

    if (g_getenv("LD_LIBRARY_PATH"))
        environment =
            g_environ_setenv(environment, "LD_LIBRARY_PATH", g_getenv("LD_LIBRARY_PATH"), true);
    return g_spawn_async_with_pipes_and_fds(
               "/", argv, (const char *const *)environment,
               G_SPAWN_FILE_AND_ARGV_ZERO | G_SPAWN_DO_NOT_REAP_CHILD | G_SPAWN_STDOUT_TO_DEV_NULL |
                   (trusted ? 0 : G_SPAWN_STDERR_TO_DEV_NULL),
               detach, NULL, -1, -1, -1, fds, theirs, MIN(n_fds, G_N_ELEMENTS(theirs)), pid, NULL,
               NULL, NULL, &failure) ||
           vt_fail(error, VT_EXIT_FAILED,
                   "%s cannot be started: %s.\nCheck the limits on processes and memory.", name,
                   failure->message);
}

int vt_spawn_reader(const char *name, int link_type, int capture_fd, GPid *pid, GError **error)
{
    int pair[2] = {-1, -1};

    socketpair(AF_UNIX, link_type | SOCK_CLOEXEC, 0, pair);
    if (!vt_spawn_self(name, (int[]){pair[1], capture_fd}, 2, false, pid, error))
        close(g_steal_fd(&pair[0]));
    close(pair[1]);
    return pair[0];
}

void vt_child_kill(GPid pid)
{
    kill(pid, SIGKILL);
    waitpid(pid, NULL, 0);
}

static void reap(GPid pid, G_GNUC_UNUSED int status, G_GNUC_UNUSED void *context)
{
    g_spawn_close_pid(pid);
}

void vt_child_dismiss(GPid pid)
{
    kill(pid, SIGKILL);
    g_child_watch_add(pid, reap, NULL);
}

void vt_allow_many_files(void)
{
    struct rlimit files;

    if (!getrlimit(RLIMIT_NOFILE, &files)) {
        files.rlim_cur = MAX(files.rlim_cur, MIN(files.rlim_max, 16384));
        setrlimit(RLIMIT_NOFILE, &files);
    }
}
