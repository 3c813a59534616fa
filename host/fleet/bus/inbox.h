#pragma once

/* What comes to a host. Each function is called in a thread of its own, for as long as the bus
 * lives. */

#include "host/fleet/bus/bus.h"

struct vt_inbox {
    struct vt_bus *bus;
    const char *host;

    /* `receipt` is for vt_inbox_finish(). */
    void (*take_order)(void *context, const struct vt_letter *letter, const char *receipt);
    void *order_context;

    /* Appends the reply. */
    void (*answer_fetch)(void *context, const struct vt_letter *letter, GString *reply);
    void *fetch_context;

    void *subscriptions[2]; /* private */
};

/* Has all orders delivered that are not finished, even those that have been delivered before. The
 * inbox must not move after this. */
bool vt_inbox_open(struct vt_inbox *inbox, GError **error);

/* Whether the server still knows of it. */
bool vt_inbox_is_open(struct vt_inbox *inbox);

/* Has the order forgotten. If this is lost, the order comes again. */
void vt_inbox_finish(struct vt_inbox *inbox, const char *receipt);
