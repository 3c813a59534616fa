#pragma once

/* Matches the switches in the flow with those that the guest has reported.
 *
 * They are matched by order: both clocks are too coarse to tell one switch from the next. Time only
 * finds where the two sequences start together, at the start and after each loss. Every pair bounds
 * the offset between the clocks, so a wrong start soon contradicts itself. Where no start or more
 * than one is left, the thread stays unknown. */

#include "decoder/sideband/marks.h"
#include "decoder/sideband/schedule.h"
#include "decoder/sideband/timebase.h"

/* Gives the rows of the tables `threads` and `turns`, for the struct vt_marks of each vCPU. Returns
 * the share of the turns whose thread is known. */
double vt_align(struct vt_schedule *schedule, const GPtrArray *vcpus,
                const struct vt_clock_reading *reading, uint64_t tsc_hz, vt_row_fn *fn,
                void *context);
