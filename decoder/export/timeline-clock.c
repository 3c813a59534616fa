#include "decoder/export/timeline-clock.h"

#include "decoder/flow/flow.h"

#define NS_PER_S 1000000000

static uint64_t ns_of(const struct vt_capture_info *info, uint64_t ticks, unsigned fine_bits)
{
    unsigned __int128 ns = (unsigned __int128)ticks * NS_PER_S / info->tsc_hz >> fine_bits;

    return MIN(ns, VT_TIMELINE_MAX_NS / 4);
}

struct vt_timeline_clock vt_timeline_clock_for(const struct vt_capture_info *info,
                                               uint64_t earliest_tsc)
{
    uint64_t early_ns = ns_of(info, info->begin_tsc - MIN(earliest_tsc, info->begin_tsc), 0);

    return (struct vt_timeline_clock){info, (early_ns / NS_PER_S + 1) * NS_PER_S};
}

uint64_t vt_timeline_clock_ns(const struct vt_timeline_clock *clock, uint64_t tsc)
{
    const struct vt_capture_info *info = clock->info;

    if (tsc >= info->begin_tsc)
        return clock->lead_ns + ns_of(info, tsc - info->begin_tsc, 0);

    uint64_t early_ns = ns_of(info, info->begin_tsc - tsc, 0);

    return clock->lead_ns - MIN(early_ns, clock->lead_ns);
}

uint64_t vt_timeline_clock_add(const struct vt_timeline_clock *clock, uint64_t *sum_fine,
                               uint64_t fine)
{
    uint64_t before_ns = ns_of(clock->info, *sum_fine, VT_FINE_BITS);

    *sum_fine += MIN(fine, UINT64_MAX - *sum_fine);
    return ns_of(clock->info, *sum_fine, VT_FINE_BITS) - before_ns;
}
