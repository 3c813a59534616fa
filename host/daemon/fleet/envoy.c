#include "host/daemon/fleet/envoy.h"

#include "host/fleet/member/main.h"
#include "host/spawn.h"

#include <signal.h>
#include <sys/socket.h>

#define RESTART_S 5

static gboolean on_timer(void *pointer)
{
    struct vt_daemon *daemon = pointer;

    daemon->envoy_timer = 0;
    vt_envoy_restart(daemon);
    return G_SOURCE_REMOVE;
}

static void on_exit_of(GPid pid, G_GNUC_UNUSED int status, void *pointer)
{
    struct vt_daemon *daemon = pointer;

    if (pid != daemon->envoy_pid)
        return;
    daemon->envoy_pid = 0;
    daemon->envoy_timer = g_timeout_add_seconds(RESTART_S, on_timer, daemon);
}

void vt_envoy_restart(struct vt_daemon *daemon)
{
    g_autoptr(GError) error = NULL;
    struct vt_line_socket link;
    int pair[2] = {-1, -1};

    if (daemon->envoy_pid)
        kill(daemon->envoy_pid, SIGKILL);
    daemon->envoy_pid = 0;
    g_clear_handle_id(&daemon->envoy_timer, g_source_remove);
    if (daemon->is_stopping || !daemon->config->fleet[VT_KEY_SERVERS].text)
        return;
    socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair);
    vt_line_init(&link, pair[0], 0);
    vt_line_send(&link, vt_config_fleet(daemon->config), -1);
    vt_line_finish(&link);
    if (vt_spawn_self(VT_ENVOY_NAME, &pair[1], 1, true, &daemon->envoy_pid, &error)) {
        g_child_watch_add(daemon->envoy_pid, on_exit_of, daemon);
    } else {
        vt_daemon_log("%s", error->message);
        daemon->envoy_timer = g_timeout_add_seconds(RESTART_S, on_timer, daemon);
    }
    close(pair[1]);
}

struct vt_caller *vt_envoy_recognise(const struct vt_daemon *daemon, int fd)
{
    struct ucred who = {0};
    socklen_t size = sizeof who;

    if (!daemon->envoy_pid || getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &who, &size) ||
        who.pid != daemon->envoy_pid)
        return NULL;

    g_auto(GStrv) groups = vt_config_words(daemon->config->fleet[VT_KEY_GROUPS].text);

    return vt_caller_of_fleet(groups);
}
