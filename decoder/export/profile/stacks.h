#pragma once

/* A profile: each distinct stack, with what its innermost function did there. */

#include "decoder/analysis/profile.h"
#include "decoder/export/export.h"

/* A profile spells each stack out, so its size would be the square of a recursion's depth. Beyond
 * this, one frame stands for all between the outer ones and the innermost. */
#define VT_STACKS_MAX_DEPTH 1000

struct vt_stack_sample {
    const struct vt_thread *thread;          /* by process, any one of its threads */
    const struct vt_function *const *frames; /* the outermost first */
    unsigned n_frames;
    unsigned n_same; /* so many are those of the sample before, which was of the same tree */
    uint64_t calls, costs[VT_N_WEIGHTS];
};

typedef void vt_stack_sample_fn(void *context, const struct vt_stack_sample *sample);

/* Fails for a capture that has no flow, and warns of what the flow lacks. */
struct vt_calls *vt_stacks_follow(const struct vt_export *export, GError **error);

/* By process or by thread, in an order that depends on the capture alone. A function's figures in a
 * process add up to exactly those of its row in a report. */
void vt_stacks_each(const struct vt_export *export, const struct vt_calls *calls,
                    enum vt_grouping grouping, vt_stack_sample_fn *fn, void *context);

/* Its name, or else its module in brackets, as perf has it. The caller frees it. */
char *vt_stacks_frame_name(const struct vt_function *function);

/* Its name, or else "pid:N", "cr3:X" or "[unknown]". The caller frees it. */
char *vt_stacks_process_name(const struct vt_process *process);
