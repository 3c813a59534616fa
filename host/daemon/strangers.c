#include "host/daemon/strangers.h"

#include "host/daemon/closer.h"
#include "host/daemon/requests.h"
#include "host/protocol.h"

#include <glib-unix.h>
#include <sys/socket.h>

#define MAX_WAITING 64
#define PATIENCE_S 5
#define AUDITED_PER_MINUTE 10

struct stranger {
    struct vt_daemon *daemon;
    struct vt_caller *caller;
    int fd;
    unsigned watch, timer;
};

static unsigned n_waiting;

static void answer(const struct stranger *stranger, const char *text)
{
    static struct vt_rate rate;
    const char *user = stranger->caller->user;
    g_autoptr(json_object) request = json_tokener_parse(text);
    g_autoptr(json_object) reply = json_object_new_object();
    g_autoptr(GError) error = NULL;

    vt_fail(&error, VT_EXIT_REFUSED,
            "%s is not in the group " VT_GROUP ".\nRoot can add you: adduser %s " VT_GROUP, user,
            user);
    if (vt_rate_allows(&rate, AUDITED_PER_MINUTE))
        vt_request_audit_refusal(stranger->daemon, stranger->caller, request, error);
    vt_json_bool(reply, "done", true);
    vt_json_number(reply, "minor", VT_DAEMON_MINOR);
    vt_message_set_error(reply, error);

    g_autofree char *line = g_strconcat(vt_json_string(reply), "\n", NULL);

    send(stranger->fd, line, strlen(line), MSG_DONTWAIT | MSG_NOSIGNAL);
}

static gboolean dismiss(void *pointer)
{
    struct stranger *stranger = pointer;
    char text[4096] = "";

    /* Reading would close any descriptor that came along. */
    if (recv(stranger->fd, text, sizeof text - 1, MSG_PEEK | MSG_DONTWAIT) > 0)
        answer(stranger, text);
    g_source_remove(stranger->watch);
    g_source_remove(stranger->timer);
    vt_close_later(stranger->fd);
    vt_caller_unref(stranger->caller);
    g_free(stranger);
    n_waiting--;
    return G_SOURCE_REMOVE;
}

static gboolean on_request(G_GNUC_UNUSED int fd, G_GNUC_UNUSED GIOCondition condition,
                           void *stranger)
{
    return dismiss(stranger);
}

void vt_stranger_refuse(struct vt_daemon *daemon, struct vt_caller *caller, int fd)
{
    if (n_waiting == MAX_WAITING) {
        vt_close_later(fd);
        return;
    }

    struct stranger *stranger = g_new(struct stranger, 1);

    n_waiting++;
    *stranger = (struct stranger){daemon, vt_caller_ref(caller), fd,
                                  g_unix_fd_add(fd, G_IO_IN, on_request, stranger),
                                  g_timeout_add_seconds(PATIENCE_S, dismiss, stranger)};
}
