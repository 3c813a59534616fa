#pragma once

/* Counts what the daemon does, and serves that to Prometheus. */

#include "host/daemon/daemon.h"

struct vt_metrics *vt_metrics_new(struct vt_daemon *daemon);

/* Listens where a configuration says, or nowhere. After a failure, all is as it was. */
bool vt_metrics_listen(struct vt_metrics *metrics, const struct vt_config *config, GError **error);

/* `chosen` are the vCPUs that were asked for, or NULL for `all`. `closed` is the runner's message.
 */
void vt_metrics_count_window(struct vt_metrics *metrics, const char *domain, const GArray *chosen,
                             json_object *all, json_object *closed);
void vt_metrics_count_failure(struct vt_metrics *metrics, const char *domain, bool is_refusal);
