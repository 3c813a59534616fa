#pragma once

/* Who may do what with the store. A caller sees the captures that policy would let it take now. */

#include "host/daemon/clients.h"

bool vt_captures_list(struct vt_connection *client, json_object *request, GError **error);
bool vt_captures_get(struct vt_connection *client, json_object *request, GError **error);
bool vt_captures_remove(struct vt_connection *client, json_object *request, GError **error);
bool vt_captures_keep(struct vt_connection *client, json_object *request, GError **error);

/* Whether a grant covers what the capture holds. */
bool vt_captures_check_grant(const struct vt_grant *grant, json_object *entry, GError **error);
bool vt_captures_check_sight(const struct vt_connection *client, json_object *entry,
                             GError **error);

/* Audits a finished capture, on `base`, and only then stores it. */
bool vt_captures_store(struct vt_daemon *daemon, struct vt_reservation *reservation,
                       const struct vt_subject *subject, const struct vt_caller *owner,
                       json_object *entry, json_object *base, GError **error);

/* Answers with the capture, if the client may see it. */
bool vt_captures_hand_over(struct vt_connection *client, json_object *entry, GError **error);

/* The store's `on_removal`. */
bool vt_captures_audit_removal(void *daemon, json_object *entry, const struct vt_caller *caller,
                               const char *why, GError **error);
