#pragma once

/* What all of the fleet's messages have in common. */

#include "host/fleet/labels.h"
#include "host/fleet/protocol.h"
#include "host/values.h"

/* One as it has arrived. It owns nothing. */
struct vt_letter {
    const char *subject, *bytes;
    size_t size;
    uint64_t sequence; /* in its stream; these two are 0 outside one */
    int64_t stored_unix_ns;
};

/* An object with the version. */
json_object *vt_fleet_message(void);

/* Refuses one that is too large, is not a JSON object, or has another major version. */
json_object *vt_letter_open(const struct vt_letter *letter, size_t max_bytes, GError **error);

/* What the fleet says of a capture, from a store's entry or a peer's word; NULL for NULL. */
json_object *vt_fleet_capture(json_object *entry);

/* Makes an error that a peer has worded safe in a terminal. */
void vt_fleet_tame(GError *error);

/* A token of its subject, from 0; NULL unless that is fit for a name. The caller frees it. */
char *vt_letter_token(const struct vt_letter *letter, unsigned index);

/* A token that stands for any text. The caller frees it. */
char *vt_fleet_hash(const char *text);

/* `host` may be a wildcard. */
char *vt_label_subject(const char *name, const char *value, const char *host);

static inline int64_t vt_unix_ns(void)
{
    return g_get_real_time() * 1000;
}
