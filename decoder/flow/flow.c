#include "decoder/flow/engine.h"
#include "decoder/pt/clock.h"

struct vt_flow *vt_flow_new(const struct vt_flow_options *options)
{
    struct vt_flow *flow = g_new0(struct vt_flow, 1);

    flow->options = *options;
    flow->space = options->image->shared;
    flow->ops = options->engine == VT_ENGINE_FAST ? &vt_fast_engine : &vt_libipt_engine;
    flow->engine = flow->ops->create(flow);
    return flow;
}

void vt_flow_flush(struct vt_flow *flow)
{
    struct vt_stretch stretch = {flow->options.vcpu,   flow->begin_tsc, flow->now_tsc,
                                 flow->n_instructions, flow->steps,     flow->n_steps};

    if (flow->n_steps)
        flow->options.fn(flow->options.context, &stretch);
    flow->n_steps = flow->n_events = flow->n_instructions = 0;
    flow->begin_tsc = flow->now_tsc;
}

void vt_flow_event(struct vt_flow *flow, enum vt_step_kind kind, uint64_t ip)
{
    struct vt_block *event = &flow->events[flow->n_events++];
    bool stops = kind != VT_STEP_RESUME && kind != VT_STEP_INTERRUPT && kind != VT_STEP_SPACE;

    *event = (struct vt_block){.kind = kind, .ip = ip, .space = flow->space};
    vt_flow_emit(flow, event);
    flow->running = !stops && (flow->running || kind == VT_STEP_RESUME);
    if (stops || flow->n_events == VT_FLOW_MAX_EVENTS)
        vt_flow_flush(flow);
}

static void set_space(struct vt_flow *flow, struct vt_space *space)
{
    if (space != flow->space) {
        flow->space = space;
        vt_flow_event(flow, VT_STEP_SPACE, 0);
    }
}

void vt_flow_set_root(struct vt_flow *flow, uint64_t root)
{
    if (!flow->options.n_residents)
        set_space(flow, vt_image_space_at(flow->options.image, root, flow->now_tsc));
}

/* Our time lags by up to an MTC period, and a thread runs on from a switch within one. */
static void follow_residents(struct vt_flow *flow)
{
    const struct vt_flow_options *options = &flow->options;
    struct vt_pt_clock clock;

    vt_pt_clock_init(&clock, &options->params, 0);
    while (flow->next_resident < options->n_residents &&
           options->residents[flow->next_resident].tsc <=
               flow->now_tsc + vt_pt_clock_mtc_ticks(&clock))
        set_space(flow, options->residents[flow->next_resident++].space);
}

void vt_flow_tick(struct vt_flow *flow, uint64_t tsc)
{
    if (tsc <= flow->now_tsc)
        return;
    if (!flow->now_tsc)
        flow->begin_tsc = tsc;
    flow->now_tsc = tsc;
    /* Time in which no branch was reported belongs to the instructions that come next. */
    if (flow->n_instructions || !flow->running)
        vt_flow_flush(flow);
    if (flow->options.n_residents)
        follow_residents(flow);
}

void vt_flow_feed(void *pointer, const struct vt_chunk *chunk)
{
    struct vt_flow *flow = pointer;

    if (chunk->joint != VT_CHUNK_CONTINUES)
        flow->ops->end(flow->engine);
    if (chunk->joint == VT_CHUNK_AFTER_GAP)
        vt_flow_event(flow, VT_STEP_GAP, 0);
    flow->near_tsc = chunk->begin_tsc;
    follow_residents(flow);
    flow->ops->decode(flow->engine, chunk->bytes, chunk->size_bytes);
}

void vt_flow_finish(struct vt_flow *flow)
{
    flow->ops->end(flow->engine);
    vt_flow_flush(flow);
    flow->ops->destroy(flow->engine);
    g_free(flow);
}
