#pragma once

/* Follows the call stack of one process on one vCPU, and charges calls and their time to rows.
 *
 * A return is matched by its address, which keeps the stack right through retpolines and return
 * thunks. A function that is jumped to is stacked on the one that jumped, and returns with it. */

#include "decoder/analysis/functions.h"

#define VT_STACK_MAX_DEPTH 512

/* One function in one process. */
struct vt_row {
    const struct vt_function *function;
    const struct vt_space *process;
    uint64_t calls, instructions;
    double self_ticks, total_ticks, wall_ticks, max_wall_ticks;
    unsigned depth; /* how often it is on the stack */
};

enum vt_frame_kind {
    VT_FRAME_CALL,
    VT_FRAME_JUMP,
    VT_FRAME_TRAP, /* an interrupt, a fault or a system call */
};

struct vt_frame {
    struct vt_row *row;
    uint64_t return_ip; /* 0 if unknown */
    enum vt_frame_kind kind;
    double running_ticks, wall_ticks;
};

struct vt_stack {
    /* The caller advances these two clocks, and says whether calls count. */
    double running_ticks, wall_ticks;
    bool counting;

    unsigned depth;
    unsigned capacity;
    struct vt_frame *frames; /* the caller frees them */
};

/* The flow goes from a step of kind `how`, whose next instruction was at `return_ip`, to `ip` in
 * `row`. INTERRUPT stands for any event that diverts it. */
void vt_stack_arrive(struct vt_stack *stack, enum vt_step_kind how, uint64_t return_ip, uint64_t ip,
                     struct vt_row *row, bool at_entry);

/* Ends every call. */
void vt_stack_unwind(struct vt_stack *stack);
