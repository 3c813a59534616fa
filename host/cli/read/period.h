#pragma once

/* The daemon's rounds of background profiling of one VM, between two times. */

#include "decoder/analysis/calls/slices.h"
#include "decoder/profile/estimate.h"
#include "decoder/profile/round.h"
#include "host/cli/read/reading.h"

struct vt_period {
    char *vm, *uuid, *host, *scope; /* each may be NULL */
    int64_t begin_ns, end_ns;       /* Unix times: the part of the period in which it had rounds */

    unsigned n_rounds, n_windows;
    unsigned n_sampled_rounds; /* with any, all rounds are weighed by time */
    double traced_ns;
    uint64_t decode_errors;
    GArray *vcpus; /* unsigned, rising: those that were traced */
    GArray *gaps;  /* struct vt_round_gap, with times from `begin_ns` */
    GPtrArray *warnings;
};

struct vt_period_round {
    unsigned index, count;          /* among the period's. Some may be left out */
    struct vt_profile *profile;     /* the reader may change it */
    const struct vt_slices *slices; /* NULL unless the rounds are too few */
    double scale;                   /* up to the time that it stands for */
    unsigned n_windows;
    uint64_t sample_hz; /* 0 with PT */
};

struct vt_period_reader {
    unsigned min_parts; /* if there are fewer rounds, they are cut into at least so many slices */
    void (*take)(void *context, const struct vt_period_round *round);
    void *context;
    bool needs_callers; /* rounds that have none are left out */
};

/* Whether a command's argument means a VM's period, and not a capture. */
bool vt_period_is_meant(const char *argument);

/* Gives the reader each round that the reading's options select. Fails if there is none. Clear the
 * period in either case. */
bool vt_period_read(struct vt_period *period, const char *vm, const struct vt_cli *cli,
                    struct vt_reading *reading, const struct vt_period_reader *reader,
                    GError **error);

/* Adds the rounds of the command's VM to the estimate, and returns the estimate's profile. `under`
 * is a function, or NULL. */
struct vt_profile *vt_period_estimate(struct vt_period *period, struct vt_estimate *estimate,
                                      const char *under, const struct vt_cli *cli,
                                      struct vt_reading *reading, GError **error);

/* Fails if it has sampled rounds, for the sake of an option that needs PT. */
bool vt_period_need_pt(const struct vt_period *period, const char *what, GError **error);

void vt_period_clear(struct vt_period *period);

#define VT_AUTO_PERIOD __attribute__((cleanup(vt_period_clear))) struct vt_period

/* The share of its time that was traced. */
static inline double vt_period_coverage(const struct vt_period *period)
{
    return MIN(period->traced_ns / MAX(period->end_ns - period->begin_ns, 1), 1);
}
