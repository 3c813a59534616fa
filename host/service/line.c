#include "host/service/line.h"

#include <errno.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

union control {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(sizeof(int))];
};

void vt_line_init(struct vt_line_socket *socket, int fd, size_t max_bytes)
{
    *socket = (struct vt_line_socket){.fd = fd,
                                      .max_bytes = max_bytes,
                                      .input = g_string_new(NULL),
                                      .output = g_string_new(NULL),
                                      .sent_fd = -1,
                                      .received_fd = -1};
}

static void replace_fd(int *slot, int fd)
{
    if (*slot >= 0)
        close(*slot);
    *slot = fd;
}

void vt_line_finish(struct vt_line_socket *socket)
{
    replace_fd(&socket->fd, -1);
    replace_fd(&socket->sent_fd, -1);
    replace_fd(&socket->received_fd, -1);
    g_string_free(socket->input, true);
    g_string_free(socket->output, true);
}

void vt_line_send(struct vt_line_socket *socket, json_object *message, int fd)
{
    g_string_append_c(g_string_append(socket->output, vt_json_string(message)), '\n');
    json_object_put(message);
    if (fd >= 0)
        replace_fd(&socket->sent_fd, fd);
    vt_line_flush(socket);
}

bool vt_line_flush(struct vt_line_socket *socket)
{
    while (socket->output->len) {
        union control control = {{CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS}};
        struct msghdr message = {.msg_iov =
                                     &(struct iovec){socket->output->str, socket->output->len},
                                 .msg_iovlen = 1,
                                 .msg_control = socket->sent_fd < 0 ? NULL : &control,
                                 .msg_controllen = socket->sent_fd < 0 ? 0 : sizeof control};

        memcpy(CMSG_DATA(&control.header), &socket->sent_fd, sizeof(int));

        ssize_t sent = sendmsg(socket->fd, &message, MSG_DONTWAIT | MSG_NOSIGNAL);

        if (sent < 0 && (errno == EAGAIN || errno == EINTR))
            return true;
        g_string_erase(socket->output, 0, sent < 0 ? -1 : sent);
        replace_fd(&socket->sent_fd, -1);
    }
    return false;
}

/* As recvmsg(), but it stops short of any descriptor, which reading would close. */
static ssize_t receive_plain(int fd, struct iovec room)
{
    struct msghdr message = {.msg_iov = &room, .msg_iovlen = 1};
    ssize_t got = recvmsg(fd, &message, MSG_DONTWAIT | MSG_PEEK);

    if (got <= 0)
        return got;
    return message.msg_flags & MSG_CTRUNC ? 0 : recv(fd, room.iov_base, got, MSG_DONTWAIT);
}

/* Returns whether anything came. The kernel closes any descriptor after the first. */
static bool fill(struct vt_line_socket *socket)
{
    char bytes[1 << 16];
    union control control = {0};
    struct msghdr message = {.msg_iov = &(struct iovec){bytes, sizeof bytes},
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = CMSG_LEN(sizeof(int))};
    ssize_t got = socket->refuses_fds
                      ? receive_plain(socket->fd, *message.msg_iov)
                      : recvmsg(socket->fd, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    int fd;

    if (got <= 0) {
        socket->is_closed = !got || (errno != EAGAIN && errno != EINTR);
        return false;
    }
    if (message.msg_controllen && control.header.cmsg_type == SCM_RIGHTS) {
        memcpy(&fd, CMSG_DATA(&control.header), sizeof fd);
        replace_fd(&socket->received_fd, fd);
    }
    g_string_append_len(socket->input, bytes, got);
    return true;
}

json_object *vt_line_receive(struct vt_line_socket *socket)
{
    GString *input = socket->input;
    char *end;

    while (!(end = memchr(input->str + socket->scanned, '\n', input->len - socket->scanned))) {
        socket->scanned = input->len;
        socket->is_past_limit |= input->len > socket->max_bytes;
        socket->is_closed |= socket->is_past_limit;
        if (socket->is_closed || !fill(socket))
            return NULL;
    }
    *end = '\0';

    json_object *message = vt_json_parse(input->str, socket->max_values);

    socket->is_past_limit |= !message && !vt_json_is_within(input->str, socket->max_values);
    g_string_erase(input, 0, message ? end + 1 - input->str : -1);
    socket->scanned = 0;
    socket->is_closed |= !message;
    return message;
}

json_object *vt_line_await(struct vt_line_socket *socket, int other_fd, int timeout_ms)
{
    json_object *message;

    while (!(message = vt_line_receive(socket)) && !socket->is_closed) {
        struct pollfd waits[] = {{socket->fd, vt_line_flush(socket) ? POLLIN | POLLOUT : POLLIN, 0},
                                 {other_fd, POLLIN, 0}};

        if (!poll(waits, G_N_ELEMENTS(waits), timeout_ms) || waits[1].revents)
            break;
    }
    return message;
}

json_object *vt_message_new(const char *key, const char *value)
{
    json_object *message = json_object_new_object();

    vt_json_text(message, key, value);
    return message;
}

void vt_message_set_error(json_object *message, const GError *error)
{
    json_object *failure = vt_message_new("message", error->message);

    vt_json_number(failure, "status", error->code);
    json_object_object_add(message, "error", failure);
}

bool vt_message_check(json_object *message, GError **error)
{
    json_object *failure = vt_json_get(message, "error", json_type_object);
    int64_t status = vt_json_get_number(failure, "status");

    return !failure || vt_fail(error, CLAMP(status, VT_EXIT_FAILED, VT_EXIT_UNSUPPORTED), "%s",
                               vt_json_get_text(failure, "message") ?: "");
}
