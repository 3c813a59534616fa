#pragma once

/* What the envoy may ask, and nothing else. This is private to one version of the daemon.
 *
 * roster -> {is_known, vms, spare_bytes, paused}, as in host/fleet/protocol.h
 * trace {request, user, vm, deadline_unix_s, snapshot, surroundings, window_ns, scope?, reason?}
 *     -> as `record`; or as `get`, if the request has traced that VM already; or {retry: true}
 * fetch {request, user, vm} -> as `get`
 */

#include "host/daemon/clients.h"

bool vt_fleet_serve(struct vt_connection *client, json_object *request, GError **error);

/* Answers that it should ask again. */
void vt_fleet_have_retried(struct vt_connection *client);
