#pragma once

/* Private to decoder/flow/: what the two engines share. */

#include "decoder/flow/flow.h"

#define VT_FLOW_MAX_STEPS (1u << 17)
#define VT_FLOW_MAX_EVENTS 1024

/* More direct branches in a row than this are an endless loop, which needs no packet to go on. */
#define VT_FLOW_MAX_DIRECT_BLOCKS 16384

struct vt_engine_ops {
    void *(*create)(struct vt_flow *flow);
    /* Decodes bytes that run on from the last ones, unless `end` was called in between. */
    void (*decode)(void *engine, const uint8_t *bytes, size_t size_bytes);
    void (*end)(void *engine);
    void (*destroy)(void *engine);
};

extern const struct vt_engine_ops vt_fast_engine, vt_libipt_engine;

struct vt_flow {
    struct vt_flow_options options;
    const struct vt_engine_ops *ops;
    void *engine;

    struct vt_space *space;
    size_t next_resident;
    bool running;
    uint64_t near_tsc;
    uint64_t begin_tsc, now_tsc;

    uint64_t n_instructions;
    size_t n_steps, n_events;
    struct vt_block *steps[VT_FLOW_MAX_STEPS];
    struct vt_block events[VT_FLOW_MAX_EVENTS];
};

void vt_flow_flush(struct vt_flow *flow);

static inline void vt_flow_emit(struct vt_flow *flow, struct vt_block *block)
{
    flow->steps[flow->n_steps++] = block;
    flow->n_instructions += block->n_instructions;
    if (G_UNLIKELY(flow->n_steps == VT_FLOW_MAX_STEPS))
        vt_flow_flush(flow);
}

void vt_flow_event(struct vt_flow *flow, enum vt_step_kind kind, uint64_t ip);

/* All that was emitted so far ran before `tsc`. This may change `flow->space`. */
void vt_flow_tick(struct vt_flow *flow, uint64_t tsc);

void vt_flow_set_root(struct vt_flow *flow, uint64_t root);
