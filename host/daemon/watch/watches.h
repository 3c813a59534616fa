#pragma once

/* Watches: standing orders to keep a VM's rings running, and to store them when a trigger fires.
 * They come after requests and before profiling. docs/watches.md describes them. */

#include "host/daemon/clients.h"

/* Reads those that the daemon before has left. */
struct vt_watches *vt_watches_new(struct vt_daemon *daemon);

/* Ends the laps that are no longer allowed, and starts those that can start. */
void vt_watches_review(struct vt_watches *watches);

/* Lets those that have failed try again at once. */
void vt_watches_reload(struct vt_watches *watches);

/* `alarm` is a VT_ALARM_*. */
void vt_watches_hear_alarm(struct vt_watches *watches, const struct vt_subject *subject,
                           const char *alarm);

/* As vt_budget_make_way(), for the laps. */
bool vt_watches_make_way(struct vt_watches *watches, const struct vt_subject *subject,
                         enum vt_mode mode, uint64_t left_bytes);

/* Adds the laps to what the facts say of requests. */
void vt_watches_describe(const struct vt_watches *watches, struct vt_host_facts *facts);

/* Whether a watch has the VM's PT and its agent, or will have them again. */
bool vt_watches_claim(const struct vt_watches *watches, const struct vt_subject *subject);

uint64_t vt_watches_memory_bytes(const struct vt_watches *watches);
bool vt_watches_use_hardware(const struct vt_watches *watches);
bool vt_watches_have_laps(const struct vt_watches *watches);

bool vt_watches_add(struct vt_connection *client, json_object *request, GError **error);
bool vt_watches_list(struct vt_connection *client, json_object *request, GError **error);
bool vt_watches_remove(struct vt_connection *client, json_object *request, GError **error);
bool vt_watches_snapshot(struct vt_connection *client, json_object *request, GError **error);

/* Gives the fleet's client the snapshot that its request awaits of that VM, if there is one. */
bool vt_watches_rejoin(struct vt_connection *client, const char *vm);
