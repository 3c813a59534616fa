#pragma once

/* What one host is to do in one round of a request. */

#include "host/fleet/message.h"

struct vt_order {
    char *request, *host;
    unsigned round;
    bool is_skip, is_snapshot, has_surroundings;
    char **vms;
    int64_t start_unix_ns, deadline_unix_ns, window_ns;
    char *scope, *reason, *user; /* each may be NULL */
};

typedef struct vt_order vt_order;

json_object *vt_order_to_json(const struct vt_order *order);

/* Refuses one that is out of bounds, or for another host. It is the daemon that refuses an expired
 * one, since that may have been carried out in time. */
struct vt_order *vt_order_read(const struct vt_letter *letter, const char *host, GError **error);
void vt_order_free(struct vt_order *order);

/* To which request the refusal of one belongs; NULL if it does not say. The caller frees it. */
char *vt_order_guess_request(const struct vt_letter *letter);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(vt_order, vt_order_free)
