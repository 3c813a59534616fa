#pragma once

/* Private to calls.c: which vCPU's cursor goes on next, without a look at all of them. */

#include "decoder/analysis/calls/vcpu-cursor.h"

/* Runs them all to their ends, the earliest first. One may get `lead_ticks` ahead of the next. */
void vt_cursor_queue_run(GArray *cursors, uint64_t lead_ticks);
