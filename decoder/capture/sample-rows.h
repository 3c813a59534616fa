#pragma once

/* The rows of a sampled capture. The recording stores each tick of its timers in `ticks`. The
 * worker stores each distinct stack once in `stacks`, and which tick had which in `samples`. So a
 * tick in the guest that has no sample was lost, whatever became of the worker. */

#include "decoder/capture/format.h"

#define VT_STACK_MAX_FRAMES 1024

/* In `shapes`: a sample fell there, and it lies on a loop that only waits. */
#define VT_SAMPLE_SHAPE_SPINS 0x100u

/* Where a tick fell. These numbers are stored. */
enum vt_tick_place {
    VT_TICK_IN_GUEST = 0,
    VT_TICK_IN_HOST = 1,
    VT_TICK_IN_NESTED_GUEST = 2,
    VT_TICK_OUT_OF_SCOPE = 3,
    VT_TICK_N_PLACES,
};

/* In one capture. That is nine hours at the highest rate. */
#define VT_MAX_VCPU_TICKS (1u << 25)

/* How a frame was entered from the next one out. These numbers are stored. */
enum vt_stack_entry {
    VT_STACK_CALLED = 0,
    VT_STACK_SYSCALL = 1,
    VT_STACK_INTERRUPT = 2, /* or an exception */
    VT_STACK_SIGNAL = 3,
};

/* Why a stack has no more frames. These numbers are stored. */
enum vt_stack_end {
    VT_STACK_WHOLE = 0,        /* it has the outermost frame, or the outermost within the scope */
    VT_STACK_NOT_COPIED = 1,   /* the rest lies beyond the copy, or VT_STACK_MAX_FRAMES */
    VT_STACK_NO_TABLE = 2,     /* nothing says for certain where the last frame's caller is */
    VT_STACK_ONLY_ADDRESS = 3, /* this host gives no more than the instruction pointer */
    VT_STACK_N_ENDS,
};

struct vt_stack_frame {
    uint64_t gva;  /* within the instruction: for a caller, its return address less 1 */
    uint8_t entry; /* enum vt_stack_entry */
};

struct vt_unwound_stack {
    int64_t space;  /* an id in `spaces`; VT_SHARED_SPACE if the process is unknown */
    int64_t thread; /* an id in `threads`; -1 if unknown */
    enum vt_stack_end end;
    unsigned n_frames;                   /* at least 1 */
    const struct vt_stack_frame *frames; /* innermost first */
};

/* A round keeps its times to about a millisecond. Their lower bits would be half of its size. */
static inline uint64_t vt_sample_rows_coarse_tsc(uint64_t tsc)
{
    return (tsc >> 21) << 21;
}

struct vt_sample_rows *vt_sample_rows_new(vt_row_fn *fn, void *context);

/* Add each vCPU's samples in the order of time. */
void vt_sample_rows_add(struct vt_sample_rows *rows, unsigned vcpu, uint64_t tsc,
                        const struct vt_unwound_stack *stack);

/* Likewise. */
void vt_sample_rows_add_tick(struct vt_sample_rows *rows, unsigned vcpu, uint64_t tsc,
                             enum vt_tick_place place);

/* Passes on the last rows, and frees it. */
void vt_sample_rows_finish(struct vt_sample_rows *rows);

/* A row of `ticks` has places as its values, and one of `samples` the ids of stacks. */
struct vt_timed_value {
    uint64_t tsc, value;
};

/* These read any bytes, and return false if they make no sense. The first appends a row's struct
 * vt_timed_value, whose times must go on rising. The second appends its struct vt_stack_frame. */
bool vt_sample_rows_unpack_values(const uint8_t *bytes, size_t size_bytes, GArray *values);
bool vt_sample_rows_unpack_frames(const uint8_t *bytes, size_t size_bytes, GArray *frames);
