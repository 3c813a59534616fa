#include "host/worker/channel.h"

#include "guest-agent/protocol.h"

#include <inttypes.h>
#include <poll.h>
#include <sys/random.h>
#include <sys/socket.h>

#define MAX_TOTAL_BYTES (256u << 20)

void vt_channel_init(struct vt_channel *channel, int fd, int total_ms)
{
    uint32_t first_id = 0;

    /* Replies to an earlier client may still be on their way. */
    if (getrandom(&first_id, sizeof first_id, GRND_NONBLOCK) < 0)
        first_id = g_get_monotonic_time();
    *channel = (struct vt_channel){.fd = fd,
                                   .left_us = total_ms * INT64_C(1000),
                                   .last_id = first_id,
                                   .input = g_string_new(NULL),
                                   .dead = fd < 0};
}

void vt_channel_finish(struct vt_channel *channel)
{
    g_string_free(channel->input, true);
    g_free(channel->trouble);
}

void vt_channel_note_trouble(struct vt_channel *channel, const char *what, const char *fix)
{
    if (!channel->trouble)
        channel->trouble =
            g_strdup_printf("the guest's agent %s, so names are missing. %s.", what, fix);
}

bool vt_channel_give_up(struct vt_channel *channel, const char *what, const char *fix)
{
    vt_channel_note_trouble(channel, what, fix);
    channel->dead = true;
    return false;
}

static bool fill(struct vt_channel *channel, int64_t deadline_us)
{
    struct pollfd wait = {.fd = channel->fd, .events = POLLIN};
    int64_t left_ms = (deadline_us - g_get_monotonic_time()) / 1000;
    char buffer[1 << 16];

    if (left_ms <= 0 || poll(&wait, 1, left_ms) <= 0)
        return vt_channel_give_up(channel, "did not answer in time",
                                  VT_RESTART_AGENT
                                  ", and check that no other recording of this VM is running");

    ssize_t got = recv(channel->fd, buffer, sizeof buffer, MSG_DONTWAIT);

    if (got <= 0)
        return vt_channel_give_up(channel, "was disconnected",
                                  "Check that the VM is still running");
    channel->received_bytes += got;
    if (channel->input->len > VT_AGENT_MAX_LINE_BYTES)
        return vt_channel_give_up(channel, "sent too much: the limit is 1 MiB in a reply",
                                  VT_RESTART_AGENT);
    if (channel->received_bytes > MAX_TOTAL_BYTES)
        return vt_channel_give_up(channel, "sent too much: the limit is 256 MiB in a recording",
                                  VT_ASK_AGENT_LESS);
    g_string_append_len(channel->input, buffer, got);
    return true;
}

static json_object *receive(struct vt_channel *channel, int64_t deadline_us)
{
    for (size_t done = 0;;) {
        char *line = channel->input->str + done;
        char *end = memchr(line, '\n', channel->input->len - done);

        if (!end) {
            g_string_erase(channel->input, 0, done);
            done = 0;
            if (!fill(channel, deadline_us))
                return NULL;
            continue;
        }
        *end = '\0';
        done = end + 1 - channel->input->str;

        g_autoptr(json_object) reply = *line == '{' ? json_tokener_parse(line) : NULL;

        if (vt_json_get_number(reply, "id") == channel->last_id) {
            g_string_erase(channel->input, 0, done);
            return g_steal_pointer(&reply);
        }
    }
}

json_object *vt_channel_ask(struct vt_channel *channel, const char *op, const char *fields,
                            int timeout_ms)
{
    g_autofree char *request =
        g_strdup_printf("\n{\"id\":%" PRId64 ",\"op\":\"%s\"%s}\n", ++channel->last_id, op, fields);
    int64_t began_us = g_get_monotonic_time();

    if (channel->dead)
        return NULL;
    if (channel->before_request)
        channel->before_request();
    /* If this is not sent, no reply comes. */
    send(channel->fd, request, strlen(request), MSG_NOSIGNAL | MSG_DONTWAIT);

    json_object *reply =
        receive(channel, began_us + MIN(timeout_ms * INT64_C(1000), channel->left_us));

    channel->left_us -= g_get_monotonic_time() - began_us;
    return reply;
}
