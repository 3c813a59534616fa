#pragma once

/* Decodes a capture for the fleet, in a confined process, since that parses a guest's code. */

#include "host/fleet/message.h"

#define VT_SUMMARIST_NAME "virt-trace-summarist"

int vt_summarist_main(void);

/* A summary, as in host/fleet/protocol.h. One capture is decoded at a time. */
json_object *vt_summarist_ask(int capture_fd, GError **error);
