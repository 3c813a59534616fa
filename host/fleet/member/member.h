#pragma once

/* A host's part in the fleet: it publishes the roster, carries out orders and lends captures. It
 * remembers nothing that matters, since an order comes again until it is finished and the host
 * behind it traces a VM once for each request. */

#include "host/fleet/bus/bus.h"
#include "host/fleet/order.h"

typedef void vt_opened_fn(void *context);

/* The host behind it. Any thread may call these, and they may block. */
struct vt_backend {
    /* As in host/fleet/protocol.h; NULL while it is unknown. */
    json_object *(*roster)(void *context);

    /* Returns {capture, summary}. If the capture cannot be decoded, "error" stands for the second.
     */
    json_object *(*trace)(void *context, const struct vt_order *order, const char *vm,
                          vt_opened_fn *on_opened, void *opened_context, GError **error);

    /* Returns a descriptor of a request's capture, and its checksum; or -1. */
    int (*open)(void *context, const char *request, const char *vm, const char *user, char **sha256,
                GError **error);

    void (*log)(void *context, const char *text);
    void *context;
};

/* Connects, however long that takes. It returns only if the servers turn it away for good. Its
 * threads go on even then, so the process must end. */
void vt_member_run(struct vt_bus *bus, const char *host, const struct vt_backend *backend);
