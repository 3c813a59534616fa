#pragma once

/* Merges the summaries of replicas by symbol. */

#include "decoder/why/split.h"
#include "host/fleet/message.h"

#define VT_N_TIMES VT_USE_UNKNOWN

/* One function, of whichever process and replica. Either text may be NULL. */
struct vt_blended {
    char *name, *module;
    double instructions, self_ns, calls;
    unsigned n_samples; /* in which it ran */
    unsigned index;
};

struct vt_part {
    const struct vt_blended *function;
    double instructions;
};

/* One replica's summary. */
struct vt_sample {
    unsigned round;
    double instructions;
    GArray *parts;      /* struct vt_part, one for each function */
    json_object *facts; /* the summary without its functions */
    bool has_time;
    double time[VT_N_TIMES]; /* shares, by enum vt_use */
};

struct vt_blend {
    GPtrArray *functions, *samples;
    double instructions, self_ns; /* with those of functions that summaries have left out */
    GHashTable *by_symbol;
};

typedef struct vt_blend vt_blend;

struct vt_blend *vt_blend_new(void);
void vt_blend_free(struct vt_blend *blend);

/* The summary may be anything. */
const struct vt_sample *vt_blend_add(struct vt_blend *blend, json_object *summary, unsigned round);

/* The share of the merged profile that a round has moved to other functions; NAN if either it or
 * those before it have no instructions. */
double vt_blend_change(const struct vt_blend *blend, unsigned round);

/* struct vt_blended, by falling instructions. */
GPtrArray *vt_blend_rank(const struct vt_blend *blend);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(vt_blend, vt_blend_free)
