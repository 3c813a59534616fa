#pragma once

/* Finds, in a vCPU's flow, the loops that only wait: those with a PAUSE, and those that read memory
 * and change nothing. */

#include "decoder/analysis/exits/exits.h"
#include "decoder/why/flow-slices.h"

/* A function, or where that has no name one loop. */
struct vt_spin {
    struct vt_site site;
    uint64_t ip;
    GArray *times; /* struct vt_interval, with the time for which the vCPU was away meanwhile */
    double ticks;  /* of the window that they stand for */
};

/* Gives the one in which the selection's one vCPU spent longest. Its `times`, which the caller
 * frees, are NULL if there is none. The kernel's idle loops do not count. */
bool vt_spin_find(struct vt_spin *longest, struct vt_capture *capture,
                  const struct vt_selection *selection, const struct vt_decoding *decoding,
                  const struct vt_flow_slices *slices, GError **error);
