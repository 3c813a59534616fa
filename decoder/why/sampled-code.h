#pragma once

/* What `why` learns of the guest's code from samples, where there is no flow. */

#include "decoder/analysis/samples/samples.h"
#include "decoder/why/spin.h"

/* Names a program's address at which a vCPU exited, by the process that its samples on both sides
 * of that time have. Only a function that some sample has can be named. */
struct vt_site vt_sampled_site_at(const struct vt_samples *samples,
                                  const struct vt_vcpu_samples *vcpu, uint64_t tsc, uint64_t ip);

/* The function that most often called one, where that was innermost; or NULL. It is interned. */
const char *vt_sampled_caller(const struct vt_samples *samples, const struct vt_vcpu_samples *vcpu,
                              const char *function);

/* As vt_spin_find(), for each of the samples' vCPUs. */
bool vt_sampled_spins_find(struct vt_spin *longest, struct vt_capture *capture,
                           const struct vt_samples *samples, GError **error);
