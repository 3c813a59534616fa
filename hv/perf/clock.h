#pragma once

/* The host's timeline. PT counts in TSC ticks, so perf's times are turned into those. */

#include "hv/error.h"

#include <stdint.h>

/* perf time in ns = time_zero + (tsc * time_mult >> time_shift), modulo 2^64. */
struct vt_clock {
    uint64_t time_zero;
    uint32_t time_mult;
    uint16_t time_shift;
    uint64_t tsc_hz;

    /* The kernel gave no parameters (no cap_user_time_zero). Events are then stamped with
     * CLOCK_MONOTONIC_RAW, and the parameters are measured, to a few parts in a million. */
    bool calibrated;
};

struct vt_clock_anchor {
    uint64_t tsc;
    int64_t realtime_ns;
};

/* Takes the parameters from a perf event's page, or else calibrates, which takes 50 ms.
 * Do it for each session. REFUSED if this user may open no perf event. */
bool vt_clock_init(struct vt_clock *clock, GError **error);

/* The TSC, read after all earlier instructions and before all later ones. */
uint64_t vt_clock_now_tsc(void);

/* The TSC and CLOCK_REALTIME at one moment. */
struct vt_clock_anchor vt_clock_anchor_now(void);

/* The same with CLOCK_MONOTONIC, in the place of the wall's time. */
struct vt_clock_anchor vt_clock_monotonic_anchor_now(void);

/* How far NTP has slewed the clocks ahead of CLOCK_MONOTONIC_RAW, give or take `doubt_ns`. */
struct vt_clock_slew {
    int64_t raw_ns, ahead_ns, doubt_ns;
};

struct vt_clock_slew vt_clock_slew_now(void);

/* How many raw nanoseconds a second of the wall clock has lasted since; 0 if no slew shows. */
uint64_t vt_clock_second_since(const struct vt_clock_slew *then);

uint64_t vt_clock_tsc_from_perf(const struct vt_clock *clock, uint64_t perf_ns);
