#pragma once

/* The times in which a thinned vCPU was traced. Each slice stands for the time from halfway to the
 * slice before to halfway to the next, so a part of the window counts the same however thinly it
 * was traced. The host's events, which are whole, say how much of that time the vCPU ran. */

#include "decoder/why/split.h"

struct vt_flow_slices {
    GArray *slices; /* private; NULL unless the vCPU was thinned */
    uint64_t thinned_ticks;
    unsigned n_samples; /* the slices in which it ran */
};

/* Clear it even if this fails. */
bool vt_flow_slices_read(struct vt_flow_slices *slices, struct vt_capture *capture,
                         const struct vt_surroundings *surroundings, unsigned vcpu,
                         struct vt_interval window, GError **error);
void vt_flow_slices_clear(struct vt_flow_slices *slices);

/* Whether the vCPU was thinned, and has no flow at that time. */
bool vt_flow_slices_miss(const struct vt_flow_slices *slices, uint64_t tsc);

/* How many ticks in the guest a tick of flow at that time stands for. */
double vt_flow_slices_weight(const struct vt_flow_slices *slices, uint64_t tsc);

/* The ticks of the window that some `times` of the flow stand for; with `mask`, only the parts of
 * them that lie in that. Both are struct vt_interval, in order and apart. `slices` may be NULL, for
 * times that are not the flow's. */
double vt_flow_slices_scale(const struct vt_flow_slices *slices, const GArray *times,
                            const GArray *mask);
