#pragma once

/* Shares out the memory for PT buffers by how busy each vCPU is just before the window. */

#include "host/recording/state.h"

/* Pure. `sizes` gets a power of two for each vCPU, and together they are no more than `even_bytes`
 * for each. A busy vCPU gets up to `wanted_bytes`, from those that are idle. `loads` has the share
 * of the time for which each ran or wanted to. */
void vt_pt_buffers_share(const double *loads, unsigned n_vcpus, uint64_t even_bytes,
                         uint64_t wanted_bytes, uint64_t *sizes);

typedef struct vt_pt_loads vt_pt_loads;

/* Begins to measure the recording's vCPUs. */
struct vt_pt_loads *vt_pt_loads_new(const struct vt_recording *recording);
void vt_pt_loads_free(struct vt_pt_loads *loads);

/* Gives each one's load since then. It waits if that was only a moment ago. */
void vt_pt_loads_read(const struct vt_pt_loads *loads, double *shares);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(vt_pt_loads, vt_pt_loads_free)
