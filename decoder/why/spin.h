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

/* Reads as many of the bytes as it can. */
typedef size_t vt_spin_read_fn(void *context, uint64_t gva, uint8_t *bytes, size_t size_bytes);

/* Whether the instruction at an address lies on such a loop. Only the code is looked at, so this
 * does not tell how often the loop turns. */
bool vt_spin_has_loop_at(uint64_t gva, vt_spin_read_fn *read, void *context);

/* Gives the one in which the selection's one vCPU spent longest. Its `times`, which the caller
 * frees, are NULL if there is none. The kernel's idle loops do not count. */
bool vt_spin_find(struct vt_spin *longest, struct vt_capture *capture,
                  const struct vt_selection *selection, const struct vt_decoding *decoding,
                  const struct vt_flow_slices *slices, GError **error);
