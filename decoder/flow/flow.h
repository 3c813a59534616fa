#pragma once

/* Rebuilds what a vCPU executed from its stream and the code. There are two engines; a consumer
 * sees the same steps from either. */

#include "decoder/flow/block.h"
#include "decoder/pt/chunk.h"
#include "decoder/pt/params.h"

enum vt_engine {
    VT_ENGINE_FAST,
    VT_ENGINE_LIBIPT,
};

/* The steps between two timing packets. Their instructions share the time evenly. */
struct vt_stretch {
    unsigned vcpu;
    uint64_t begin_tsc, end_tsc;
    uint64_t n_instructions;
    struct vt_block *const *steps;
    size_t n_steps;
};

/* Blocks last as long as their struct vt_blocks; events, only for the call. */
typedef void vt_stretch_fn(void *context, const struct vt_stretch *stretch);

/* From `tsc` on, the stream runs in `space`. For streams whose PIPs do not say so. */
struct vt_resident {
    uint64_t tsc;
    struct vt_space *space;
};

struct vt_flow_options {
    enum vt_engine engine;
    struct vt_pt_params params;
    struct vt_image *image;
    struct vt_blocks *blocks;
    unsigned vcpu;
    const struct vt_resident *residents; /* in the order of time */
    size_t n_residents;
    vt_stretch_fn *fn;
    void *context;
};

typedef struct vt_flow vt_flow;

struct vt_flow *vt_flow_new(const struct vt_flow_options *options);

/* A vt_chunk_fn on a flow, which takes the vCPU's chunks in order. They may hold anything. */
void vt_flow_feed(void *pointer, const struct vt_chunk *chunk);

/* Hands over the last steps, and frees the flow. */
void vt_flow_finish(struct vt_flow *flow);

/* When the stretch had done this many of its instructions. */
static inline uint64_t vt_stretch_tsc(const struct vt_stretch *stretch, uint64_t done)
{
    uint64_t ticks = stretch->end_tsc - stretch->begin_tsc;

    return stretch->begin_tsc +
           (done ? (uint64_t)((double)ticks * done / stretch->n_instructions) : 0);
}
