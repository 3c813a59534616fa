#pragma once

/* Merges the summaries of replicas by symbol. */

#include "decoder/profile/merge.h"
#include "decoder/profile/rows.h"
#include "decoder/why/split.h"
#include "host/fleet/message.h"

#define VT_N_TIMES VT_USE_UNKNOWN

struct vt_function_cost {
    unsigned function; /* its index in the merged profile */
    double instructions, self_ns;
};

/* One replica's summary. */
struct vt_replica_summary {
    unsigned round;
    double instructions, self_ns;
    bool is_sampled;    /* so it has no instructions */
    double n_ticks;     /* how many samples of the guest it then has */
    GArray *parts;      /* struct vt_function_cost, one for each function */
    json_object *facts; /* the summary without its functions */
    bool has_time;
    double time[VT_N_TIMES]; /* shares, by enum vt_use */
};

struct vt_fleet_profile {
    struct vt_merge *merge;
    GPtrArray *samples;
    GArray *n_samples;            /* unsigned: in how many each function ran, by its index */
    double instructions, self_ns; /* with those of functions that summaries have left out */
    unsigned n_sampled;           /* with any, all are weighed by time */
    double n_ticks;
    double tick_squares; /* the sum of the squares of the times that ticks stand for */
};

typedef struct vt_fleet_profile vt_fleet_profile;

struct vt_fleet_profile *vt_fleet_profile_new(void);
void vt_fleet_profile_free(struct vt_fleet_profile *merged);

/* The summary may be anything. */
const struct vt_replica_summary *vt_fleet_profile_add(struct vt_fleet_profile *merged,
                                                      json_object *summary, unsigned round);

/* The share of the merged profile that a round has moved to other functions; NAN if either it or
 * those before it have no code. */
double vt_fleet_profile_change(const struct vt_fleet_profile *merged, unsigned round);

/* struct vt_row, by falling shares. Times are in nanoseconds. */
GPtrArray *vt_fleet_profile_rank(const struct vt_fleet_profile *merged);

/* A row's share of all, and half of the 95% interval that the replicas' samples leave that. */
double vt_fleet_profile_share(const struct vt_fleet_profile *merged, const struct vt_row *row);
double vt_fleet_profile_error(const struct vt_fleet_profile *merged, const struct vt_row *row);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(vt_fleet_profile, vt_fleet_profile_free)
