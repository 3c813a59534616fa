#pragma once

/* Viewers take no negative times, and tracing starts before the window. So a timeline's clock
 * counts nanoseconds from a whole number of seconds before that. */

#include "decoder/capture/format.h"

#define VT_TIMELINE_MAX_NS (UINT64_C(1) << 62)

struct vt_timeline_clock {
    const struct vt_capture_info *info;
    uint64_t lead_ns; /* its time at the start of the window */
};

struct vt_timeline_clock vt_timeline_clock_for(const struct vt_capture_info *info,
                                               uint64_t earliest_tsc);

/* It never goes back as `tsc` rises, and stays within VT_TIMELINE_MAX_NS. */
uint64_t vt_timeline_clock_ns(const struct vt_timeline_clock *clock, uint64_t tsc);

/* Adds fine ticks to a sum, and returns by how many nanoseconds that has grown, so that many short
 * times add up right. */
uint64_t vt_timeline_clock_add(const struct vt_timeline_clock *clock, uint64_t *sum_fine,
                               uint64_t fine);
