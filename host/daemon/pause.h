#pragma once

/* `pause` and `resume`. */

#include "host/daemon/clients.h"

bool vt_pause_begin(struct vt_connection *client, json_object *request, GError **error);
bool vt_pause_end(struct vt_connection *client, json_object *request, GError **error);

/* Answers those who wait for `pause`, once no window uses PT. */
void vt_pause_review(struct vt_daemon *daemon);
