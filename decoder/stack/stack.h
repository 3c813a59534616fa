#pragma once

/* Follows one thread's call stack through its flow.
 *
 * A trace has no stack pointer, so a frame is known by its function alone: a return goes to the
 * nearest frame of the function in which it lands that has made a call. That holds through
 * retpolines and return thunks, which break the pairing of calls and returns; and unlike a stack of
 * return addresses, it has no more states than the tree has nodes, which is what lets cache entries
 * work. Code with no name is one function, and calls within it get no frames. */

#include "decoder/stack/frames.h"

/* How a stack was left when tracing stopped before its `suspended_ip`. What comes next depends on
 * that address, and so has no cache entry. */
#define VT_STACK_STOPPED VT_STEP_RESUME

/* Takes a block, a RESUME, a SUSPEND or an INTERRUPT. */
void vt_stack_step(struct vt_stack *stack, struct vt_block *step, uint64_t pace);

/* A run that has no cache entry is seldom in the CPU's caches either. This fetches all that its
 * steps will need at once. */
void vt_stack_prefetch(const struct vt_stack *stack, const struct vt_run *run);

/* The flow is lost from here on. */
void vt_stack_lose(struct vt_stack *stack);
