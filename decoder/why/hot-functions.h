#pragma once

/* The time that the guest spent in each function. */

#include "decoder/analysis/calls/calls.h"
#include "decoder/why/flow-slices.h"

/* The texts are interned, and each may be NULL. */
struct vt_hot_function {
    const char *name, *module, *process;
    double self_ticks;
};

/* Both return an array of them, by falling time. */
GArray *vt_hot_functions_of_calls(const struct vt_calls *calls);

/* For a thinned flow, in which each slice has its own weight. `slices` are those of each of the
 * selection's vCPUs. It follows no threads, so the kernel's functions have no process. */
GArray *vt_hot_functions_estimate(struct vt_capture *capture, const struct vt_selection *selection,
                                  const struct vt_decoding *decoding,
                                  const struct vt_flow_slices *slices, GError **error);
