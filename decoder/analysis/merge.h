#pragma once

/* Estimates a profile from samples of it, each scaled up to the time that it stands for. */

#include "decoder/analysis/profile.h"

struct vt_estimate {
    char *name, *module, *process;
    const char *unknown; /* why it has no name */
    int64_t pid;         /* -1 if unknown */
    uint64_t root;       /* of a process that has neither name nor pid */

    double calls, instructions, self_ns, total_ns, wall_ns;
    double max_wall_ns; /* as it was seen */
    double share;       /* of all instructions */
    double error;       /* half of the share's 95% interval */

    /* Private: sums over the samples of its instructions, squared and times the sample's. */
    double in_hand, squares, products;
};

typedef struct vt_merge vt_merge;

struct vt_merge *vt_merge_new(enum vt_grouping grouping);
void vt_merge_free(struct vt_merge *merge);

/* Adds a capture's struct vt_row, which came from so many windows. */
void vt_merge_add(struct vt_merge *merge, const GPtrArray *rows, double scale, uint64_t tsc_hz,
                  unsigned n_windows);

/* The merge's struct vt_estimate, by falling instructions. */
const GPtrArray *vt_merge_finish(struct vt_merge *merge);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(vt_merge, vt_merge_free)
