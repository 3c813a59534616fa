#pragma once

/* Has the analyser make a capture's summary for the fleet. */

#include "host/fleet/message.h"
#include "host/worker/analyser.h"

/* A summary, as in host/fleet/protocol.h. One capture is decoded at a time. */
json_object *vt_summary_ask(int capture_fd, GError **error);

vt_analysis_fn vt_summary_analyse;
