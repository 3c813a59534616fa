#pragma once

/* What `why` learns of the guest's code from samples, where there is no flow. */

#include "decoder/analysis/samples/samples.h"
#include "decoder/why/spin.h"

/* The function that most often called one, where that was innermost; or NULL. It is interned. */
const char *vt_sampled_caller(const struct vt_samples *samples, const struct vt_vcpu_samples *vcpu,
                              const char *function);

/* As vt_spin_find(), for each of the samples' vCPUs. */
bool vt_sampled_spins_find(struct vt_spin *longest, struct vt_capture *capture,
                           const struct vt_samples *samples, GError **error);
