#pragma once

/* Requests to a guest's agent, and its replies. Those are hostile: each takes bounded time and
 * memory. After one that is late or too long, every later request fails at once. */

#include <glib.h>
#include <json.h>
#include <stdbool.h>

G_DEFINE_AUTOPTR_CLEANUP_FUNC(json_object, json_object_put)

#define VT_RESTART_AGENT "Restart virt-trace-agent in the guest"

struct vt_channel {
    int fd;
    int64_t left_us; /* for all replies together */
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

/* NULL unless the object has that key, with that type. */
static inline json_object *vt_reply_field(json_object *object, const char *key, json_type type)
{
    json_object *value = NULL;

    json_object_object_get_ex(object, key, &value);
    return json_object_is_type(value, type) ? value : NULL;
}
