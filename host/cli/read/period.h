#pragma once

/* The daemon's rounds of background profiling of one VM, between two times. */

#include "decoder/analysis/calls/calls.h"
#include "host/cli/read/reading.h"

struct vt_period {
    const char *vm, *uuid;
    int64_t begin_ns, end_ns; /* Unix times: the part of the period in which it had rounds */

    unsigned n_rounds, n_windows;
    double traced_ns;
    uint64_t decode_errors;
    json_object *gaps; /* within windows */
    GPtrArray *warnings;

    json_object *reply;
};

struct vt_round {
    const struct vt_capture *capture;
    struct vt_calls *calls;
    const struct vt_slices *slices; /* NULL unless they were asked for */
    double scale;                   /* up to the time that it stands for */
    unsigned n_windows;
};

struct vt_period_reader {
    unsigned n_slices; /* at least so many over all rounds; 0 for none */
    void (*take)(void *context, const struct vt_round *round);
    void *context;
};

/* Follows the calls of each round that the reading's options select. Fails if there is none. Clear
 * the period in either case. */
bool vt_period_read(struct vt_period *period, const char *vm, const struct vt_cli *cli,
                    const struct vt_reading *reading, const struct vt_period_reader *reader,
                    GError **error);

void vt_period_clear(struct vt_period *period);

/* The share of its time that was traced. */
static inline double vt_period_coverage(const struct vt_period *period)
{
    return MIN(period->traced_ns / MAX(period->end_ns - period->begin_ns, 1), 1);
}
