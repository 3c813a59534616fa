#include "decoder/sideband/timebase.h"

#include <glib.h>

#define FAR 0x1p62

static bool try_clock(struct vt_timebase *base, const struct vt_clock_reading readings[2],
                      const struct vt_window *window, const struct vt_guest_clock *clock)
{
    uint64_t guest[2], host[2], ignored;

    for (int i = 0; i < 2; i++) {
        const struct vt_clock_reading *it = &readings[i];

        guest[i] = it->guest_tsc + it->guest_span / 2;

        uint64_t doubt = vt_guest_clock_to_host(clock, guest[i], it->earliest_tsc, &host[i]);

        if (doubt > it->earliest_tsc || it->guest_span > UINT32_MAX ||
            host[i] < it->earliest_tsc - doubt || host[i] > it->latest_tsc + doubt)
            return false;
    }
    if (readings[1].ns <= readings[0].ns || host[1] <= host[0])
        return false;
    *base =
        (struct vt_timebase){readings[0].ns, host[0],
                             (host[1] - host[0]) / ((double)readings[1].ns - readings[0].ns), 0};
    for (int i = 0; i < 2; i++) {
        uint64_t tsc = CLAMP(i ? window->end_tsc : window->begin_tsc, host[0], host[1]);
        uint64_t then = guest[0] + (unsigned __int128)(tsc - host[0]) * (guest[1] - guest[0]) /
                                       (host[1] - host[0]);
        uint64_t doubt = vt_guest_clock_to_host(clock, then, tsc, &ignored);

        base->doubt_ticks = MAX(base->doubt_ticks, doubt + readings[i].guest_span / 2);
    }
    return true;
}

bool vt_timebase_init(struct vt_timebase *base, const struct vt_clock_reading readings[2],
                      const struct vt_window *window)
{
    base->doubt_ticks = UINT64_MAX;
    for (size_t i = 0; i < window->n_clocks; i++) {
        struct vt_timebase trial;

        if (try_clock(&trial, readings, window, &window->clocks[i]) &&
            trial.doubt_ticks < base->doubt_ticks)
            *base = trial;
    }
    return base->doubt_ticks != UINT64_MAX;
}

uint64_t vt_timebase_tsc(const struct vt_timebase *base, int64_t ns)
{
    double ticks = (double)((__int128)ns - base->ns) * base->ticks_per_ns;
    __int128 tsc = (__int128)base->tsc + (int64_t)CLAMP(ticks, -FAR, FAR);

    return CLAMP(tsc, 0, (__int128)UINT64_MAX);
}

int64_t vt_timebase_ns(const struct vt_timebase *base, uint64_t tsc)
{
    double since = (double)((__int128)tsc - base->tsc) / base->ticks_per_ns;
    __int128 ns = (__int128)base->ns + (int64_t)CLAMP(since, -FAR, FAR);

    return CLAMP(ns, INT64_MIN, INT64_MAX);
}
