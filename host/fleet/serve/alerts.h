#pragma once

/* Turns Alertmanager's notifications into requests. What has been handled is noted in the fleet's
 * streams, so that it holds after a restart and among several servers. */

#include "host/fleet/bus/bus.h"

struct vt_alert_rules {
    json_object *labels; /* for each of an alert's labels that counts, the VM's label */
    json_object *base;   /* a document, without its selector and its id */
    int64_t cooldown_ns;
};

/* Returns what became of each alert. Fails with USAGE if the text is no notification. */
json_object *vt_alerts_handle(struct vt_bus *bus, const struct vt_alert_rules *rules,
                              const char *text, bool takes_snapshot, GError **error);
