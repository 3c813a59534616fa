#pragma once

/* One side of a comparison: what each symbol did in each slice of any number of captures. It holds
 * no address, and outlives the captures. */

#include "decoder/analysis/calls/slices.h"

enum vt_weight {
    VT_WEIGHT_INSTRUCTIONS,
    VT_WEIGHT_TIME, /* a function's own, in nanoseconds */
    VT_N_WEIGHTS,
};

struct vt_sample {
    unsigned slice;
    uint64_t calls_seen; /* not scaled */
    double calls, costs[VT_N_WEIGHTS];
};

/* A function in all processes, with the parts and clones that the compiler made of it. */
struct vt_entry {
    char *name;           /* NULL for a module's nameless code */
    const char *module;   /* interned; may be NULL */
    const char *build_id; /* interned, if the name is only an offset in that build; or NULL */
    GArray *samples;      /* struct vt_sample; a slice may have none, or several */
};

struct vt_side {
    GPtrArray *entries;
    unsigned n_slices;
    GHashTable *modules, *builds; /* the interned names and ids of those that ran */
    GHashTable *found;
};

typedef struct vt_side vt_side;

struct vt_side *vt_side_new(void);
void vt_side_free(struct vt_side *side);

/* The interned build ids of a capture's modules, by their ids. The capture must outlive it. */
GHashTable *vt_side_builds(const struct vt_capture *capture);

/* Adds it if it is new. `builds` are those of the function's capture. */
struct vt_entry *vt_side_entry(struct vt_side *side, const struct vt_function *function,
                               GHashTable *builds);

/* The slices' struct vt_calls must still be there. Each cost counts `scale` times. */
void vt_side_add(struct vt_side *side, const struct vt_capture *capture,
                 const struct vt_slices *slices, double scale);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(vt_side, vt_side_free)
