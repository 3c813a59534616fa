#pragma once

/* Private to the rules: finds the vCPU that waited for a CPU while another spun. */

#include "decoder/why/why.h"

/* Of the window: a spin is a finding only if another vCPU waited for a CPU for so much of it. */
#define VT_OVERLAP_MIN_SHARE 0.05

/* To compare all pairs would be quadratic. So many of the longest spins are compared with every
 * vCPU, and the others with so many of the vCPUs that waited most. */
#define VT_OVERLAP_MAX_COMPARED 32

struct vt_offered_spin {
    unsigned place;                      /* among the findings, which are not yet settled */
    const GArray *times;                 /* struct vt_interval */
    const struct vt_flow_slices *slices; /* NULL unless the times are the flow's */
    bool needs_overlap;                  /* without one, its share becomes 0 */
};

/* The share of the window for which a vCPU waited for a CPU, throttled or not. */
static inline double vt_overlap_most(const struct vt_why *why, const struct vt_split *split)
{
    return vt_why_share(why, split->ticks[VT_USE_WAITING] + split->ticks[VT_USE_THROTTLED]);
}

/* Gives the findings of the spins their `overlap` and `other_vcpu`. Returns how many of the spins
 * were not compared with every vCPU. */
unsigned vt_overlaps_find(struct vt_why *why, GArray *spins);
