#pragma once

/* The HTTP side of `fleet serve`: POST /record and POST /snapshot, with a bearer token. */

#include "host/fleet/serve/alerts.h"

#include <sys/socket.h>

#define VT_WEBHOOK_MAX_BYTES (1 << 20)

struct vt_webhook {
    struct vt_bus *bus;
    struct vt_alert_rules rules;
    const char *token;

    /* With what became of an alert, or with why a notification was refused. */
    void (*log)(json_object *outcome, const char *refusal);

    void *server; /* private */
};

/* Serves in a thread of its own, one notification at a time. */
bool vt_webhook_start(struct vt_webhook *webhook, const struct sockaddr_storage *address,
                      GError **error);

/* Waits for the notification that is in hand. */
void vt_webhook_stop(struct vt_webhook *webhook);
