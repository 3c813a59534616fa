#pragma once

/* The tree of calls of one side of a comparison: by symbol, in all processes together. Like the
 * side, it outlives the captures. */

#include "decoder/analysis/calls/calls.h"
#include "decoder/analysis/side.h"

/* The rate of the tree's ticks. A fine one is about a nanosecond, so that years fit. */
#define VT_PATHS_HZ 15625

struct vt_paths {
    struct vt_tree *tree;    /* not finished; its nodes have only their own costs */
    struct vt_side *symbols; /* with those that only called others, and with no samples */
    GHashTable *functions;
};

struct vt_paths *vt_paths_new(void);
void vt_paths_free(struct vt_paths *paths);

/* Each cost counts `scale` times. */
void vt_paths_add(struct vt_paths *paths, const struct vt_capture *capture,
                  const struct vt_calls *calls, double scale);

/* What a node of the tree stands for. */
const struct vt_entry *vt_paths_entry(const struct vt_node *node);
