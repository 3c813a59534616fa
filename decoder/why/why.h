#pragma once

/* Why a VM was slow in a capture: the findings, their evidence, and what the capture cannot say. */

#include "decoder/analysis/calls/calls.h"
#include "decoder/why/hot-functions.h"
#include "decoder/why/spin.h"
#include "decoder/why/split.h"
#include "decoder/why/tally.h"

struct vt_disk_use {
    const char *name;
    uint64_t requests, busy_ns, span_ns;
};

struct vt_why {
    GArray *findings;    /* struct vt_finding */
    GPtrArray *not_seen; /* sentences, none of which names the host or another VM */

    const struct vt_capture_info *info;
    double window_ticks;
    unsigned n_vcpus;
    struct vt_split *splits; /* these four for each of the selection's vCPUs */
    struct vt_exit_tally *tallies;
    struct vt_spin *spins;
    struct vt_flow_slices *slices;
    double thinned;    /* the share of their time in which PT was off */
    GArray *functions; /* struct vt_hot_function; NULL with neither a flow nor samples */
    struct vt_surroundings surroundings;
    GArray *disks;                  /* struct vt_disk_use */
    const struct vt_calls *calls;   /* NULL without a flow */
    const struct vt_calls *sampled; /* NULL without samples */
    uint64_t n_samples;
    struct vt_calls *own_calls;
};

typedef struct vt_why vt_why;

/* Whether the capture has events of the host for that time. */
bool vt_why_can_answer(const struct vt_capture_info *info, const struct vt_selection *selection);

/* `calls` are the selection's, or NULL if nobody has followed them yet. They, the capture and the
 * selection must outlive the result. */
struct vt_why *vt_why_ask(struct vt_capture *capture, const struct vt_selection *selection,
                          const struct vt_decoding *decoding, const struct vt_calls *calls,
                          GError **error);
void vt_why_free(struct vt_why *why);

/* A reading of the VM as a whole. */
static inline uint64_t vt_why_reading(const struct vt_why *why, const char *name)
{
    return vt_surroundings_value(&why->surroundings, -1, NULL, name);
}

static inline double vt_why_share(const struct vt_why *why, double ticks)
{
    return ticks / why->window_ticks;
}

/* Half of the 95% interval of a function's time, if that is from samples. */
double vt_why_error_ticks(const struct vt_why *why, double self_ticks);

static inline double vt_why_per_s(const struct vt_why *why, double count)
{
    return count * why->info->tsc_hz / why->window_ticks;
}

G_DEFINE_AUTOPTR_CLEANUP_FUNC(vt_why, vt_why_free)
