#pragma once

/* Private to decoder/flow/: what the two engines share. */

#include "decoder/flow/errata.h"
#include "decoder/flow/flow.h"

/* A batch ends at the first good place after it has the usual number of runs, and at any place
 * after the most. */
#define VT_BATCH_USUAL_RUNS (1u << 18)
#define VT_BATCH_MAX_RUNS (1u << 21)

/* More direct branches in a row than this are an endless loop, which needs no packet to go on. */
#define VT_FLOW_MAX_DIRECT_BLOCKS 16384

struct vt_engine_ops {
    void *(*create)(struct vt_flow *flow);
    /* Decodes until the flow must pause, and returns whether there is more. */
    bool (*decode)(void *engine);
    void (*destroy)(void *engine);
    /* May be NULL. It comes before decode(), and does as much of its work as it can. */
    void (*decode_together)(struct vt_flow *const *flows, unsigned count);
};

extern const struct vt_engine_ops vt_fast_engine, vt_libipt_engine;

struct vt_flow {
    struct vt_codebook *book;
    const struct vt_engine_ops *ops;
    void *engine;
    const uint8_t *begin, *end;
    struct pt_errata errata;
    uint64_t near_tsc;
    size_t batch_runs;
    const struct vt_space_switch *resident, *residents_end; /* NULL if PIPs say which space runs */
    struct vt_seam closing;
    bool owes_gap, owes_space, skips_resume;

    struct vt_space *space;
    struct vt_space *kernel; /* the shared space, or its patches */
    struct vt_space *next_kernel;
    uint64_t change_tsc; /* from then on, one of the two has other code */
    bool running, pausing;

    /* Also the cause when a compressed return has no call, which that error's gap may hold. */
    enum vt_step_kind last_error;

    bool defers_tips;          /* by the last trial that could tell */
    const uint8_t *next_trial; /* none is needed before this packet */

    struct vt_batch *batch;
    size_t n_runs;

    /* The stretch that is being filled. */
    size_t first_run;
    uint64_t n_instructions;
    bool is_marked;
    uint64_t begin_tsc, now_tsc;
};

/* The space in which to look for the code at `ip`. */
static inline struct vt_space *vt_flow_space_for(const struct vt_flow *flow, uint64_t ip)
{
    return ip >> 63 ? flow->kernel : flow->space;
}

/* Makes room in the batch for at least one more run. */
void vt_flow_grow(struct vt_flow *flow);

static inline void vt_flow_emit(struct vt_flow *flow, struct vt_block *block)
{
    if (G_UNLIKELY(flow->n_runs == flow->batch->runs_capacity))
        vt_flow_grow(flow);
    flow->batch->runs[flow->n_runs++] = vt_block_alone(block);
    flow->n_instructions += block->n_instructions;
    flow->is_marked |= vt_block_alone(block)->is_marked;
}

void vt_flow_event(struct vt_flow *flow, enum vt_step_kind kind, uint64_t ip);

/* All that was emitted so far ran before `tsc`. This may change the flow's spaces. */
void vt_flow_tick(struct vt_flow *flow, uint64_t tsc);

/* The space that a PIP with this root would lead to now. */
struct vt_space *vt_flow_space_of_root(const struct vt_flow *flow, uint64_t root);
void vt_flow_set_root(struct vt_flow *flow, uint64_t root);

/* The engine could stop here. The flow does so only where that changes no instruction's time. */
static inline void vt_flow_may_pause(struct vt_flow *flow)
{
    flow->pausing =
        flow->n_runs >= flow->batch_runs && (!flow->now_tsc || flow->n_runs == flow->first_run);
}

static inline bool vt_flow_must_pause(const struct vt_flow *flow)
{
    return flow->pausing || flow->n_runs >= VT_BATCH_MAX_RUNS;
}
