#pragma once

/* What the fleet learns of a capture: its functions by symbol, and how its vCPUs spent their time.
 * It names no neighbour. */

#include "decoder/capture/capture.h"
#include "host/fleet/message.h"

json_object *vt_summary_make(struct vt_capture *capture, GError **error);
