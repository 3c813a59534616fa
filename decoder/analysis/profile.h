#pragma once

/* Sums the threads' trees into rows. */

#include "decoder/analysis/calls/calls.h"

enum vt_grouping {
    VT_BY_FUNCTION, /* in each process */
    VT_BY_MODULE,
    VT_BY_PROCESS,
    VT_BY_THREAD,
};

/* Of its function and its thread, only what its grouping has in common means anything. */
struct vt_row {
    const struct vt_function *function;
    const struct vt_thread *thread;
    struct vt_costs own;
    double total_ticks, wall_ticks, max_wall_ticks; /* of a function */

    GSList *threads; /* of a process, or of a thread's stand-ins */
    const void *key[2];
    unsigned depth; /* how often it is on the path that is being walked */
};

/* struct vt_row, by falling time and instructions. */
GPtrArray *vt_profile_rows(const struct vt_calls *calls, enum vt_grouping grouping);

/* The tree of a row of processes or of threads. */
struct vt_tree *vt_profile_tree(const struct vt_row *row);
