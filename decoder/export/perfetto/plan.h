#pragma once

/* Private to this folder: what the sizes of all tracks depend on. */

#include "decoder/export/export.h"
#include "decoder/export/timeline-clock.h"
#include "decoder/export/timeline-levels.h"

struct vt_perfetto_plan {
    const struct vt_export *export;
    struct vt_levels levels;
    struct vt_timeline_clock clock;
    uint64_t max_ns, max_tracks,
        max_texts; /* no time, track or interned text has a higher number */
};

/* A number that takes no fewer bytes than `count` numbers with this sum do on average. A varint's
 * length is within 1 of a logarithm, and the mean of logarithms is at most that of the mean. */
static inline uint64_t vt_perfetto_typical(uint64_t sum, uint64_t count)
{
    uint64_t mean = sum / MAX(count, 1);

    return (MIN(mean, VT_TIMELINE_MAX_NS / 128) + 2) * 128;
}
