#pragma once

/* Ties the clock of the agent's log to the host's TSC. A round trip to the agent is too slow for
 * that, so the agent reads the guest's TSC with its clock, and KVM's offset does the rest. */

#include "decoder/pt/guest-clock.h"

#include <stddef.h>

/* The guest's clock read `ns` at some time between the two; and within `guest_span` ticks after its
 * own TSC read `guest_tsc`. */
struct vt_clock_reading {
    int64_t ns;
    uint64_t earliest_tsc, latest_tsc;
    uint64_t guest_tsc, guest_span;
};

struct vt_timebase {
    int64_t ns;
    uint64_t tsc;
    double ticks_per_ns;
    uint64_t doubt_ticks; /* within the window */
};

/* When PT was on, and what is known of each vCPU's TSC. */
struct vt_window {
    uint64_t begin_tsc, end_tsc;
    const struct vt_guest_clock *clocks;
    size_t n_clocks;
};

/* From a reading before the window and one after it. Returns false if no clock bears them out. */
bool vt_timebase_init(struct vt_timebase *base, const struct vt_clock_reading readings[2],
                      const struct vt_window *window);

/* Both stop at the ends of their ranges. */
uint64_t vt_timebase_tsc(const struct vt_timebase *base, int64_t ns);
int64_t vt_timebase_ns(const struct vt_timebase *base, uint64_t tsc);
