#pragma once

/* Requests to a guest's agent, and its replies. Those are hostile: each takes bounded time and
 * memory. After one that is late or too long, every later request fails at once. */

#include "host/objects.h"

#define VT_ASK_AGENT_LESS "Record a shorter window, or with --scope kernel"
#define VT_RESTART_AGENT "Restart virt-trace-agent in the guest"

struct vt_channel {
    int fd;
    void (*before_request)(void); /* may be NULL */
    int64_t left_us;              /* for all replies together */
    size_t received_bytes;
    int64_t last_id;
    GString *input;
    bool dead;
    char *trouble; /* the first thing that went wrong, with its fix */
};

/* `fd` stays the caller's, and may be -1. */
void vt_channel_init(struct vt_channel *channel, int fd, int total_ms);
void vt_channel_finish(struct vt_channel *channel);

/* `fields` is JSON, each member after a comma. Returns the reply, which may be an error; or NULL.
 */
json_object *vt_channel_ask(struct vt_channel *channel, const char *op, const char *fields,
                            int timeout_ms);

/* `what` is what the agent did. */
void vt_channel_note_trouble(struct vt_channel *channel, const char *what, const char *fix);

/* The same, and nothing more is asked. Returns false. */
bool vt_channel_give_up(struct vt_channel *channel, const char *what, const char *fix);
