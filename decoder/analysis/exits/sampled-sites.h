#pragma once

/* The guest's code at an exit, where samples stand in for the flow. */

#include "decoder/analysis/exits/exits.h"
#include "decoder/analysis/samples/samples.h"

/* Names an address in the process of a stack. */
struct vt_site vt_site_in_sample(const struct vt_samples *samples,
                                 const struct vt_stored_stack *stack, uint64_t gva);

/* Names a program's address at which a vCPU exited, by the process that its samples on both sides
 * of that time have. Only a function that some sample has can be named. */
struct vt_site vt_sampled_site_at(const struct vt_samples *samples,
                                  const struct vt_vcpu_samples *vcpu, uint64_t tsc, uint64_t ip);
