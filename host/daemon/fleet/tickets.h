#pragma once

/* A fleet's request may trace a VM once, however often its order arrives. Before the window opens,
 * a file is written that says which capture it is to become. That is the spent ticket. */

#include "host/daemon/daemon.h"

/* `id` may be empty while it is unknown. For others than the fleet, this does nothing. */
bool vt_ticket_spend(const struct vt_daemon *daemon, const struct vt_caller *caller,
                     const struct vt_subject *subject, const char *id, GError **error);

/* For a session that goes back to the queue without a capture. */
void vt_ticket_refund(const struct vt_daemon *daemon, const struct vt_caller *caller,
                      const struct vt_subject *subject);

/* An id is free again once the fleet has forgotten its request, which the tickets outlast. This
 * removes one that is too old to be of the request with that deadline. */
void vt_ticket_drop_namesake(const struct vt_daemon *daemon, const char *request, const char *vm,
                             int64_t deadline_unix_s);

/* Sets `*id`, which the caller frees; to NULL if the ticket is not spent. */
bool vt_ticket_read(const struct vt_daemon *daemon, const char *request, const char *vm, char **id,
                    GError **error);

/* Removes those whose requests the fleet has forgotten. */
void vt_tickets_expire(const struct vt_daemon *daemon);
