#include "decoder/flow/decode-cache.h"
#include "decoder/flow/engine.h"
#include "decoder/pt/clock.h"

#define MAX_STRETCH_TICKS (UINT64_MAX >> (VT_FINE_BITS + 1))

struct vt_codebook *vt_codebook_new(struct vt_image *image, const struct vt_pt_params *params)
{
    struct vt_codebook *book = g_new(struct vt_codebook, 1);

    *book =
        (struct vt_codebook){image, *params, vt_landmarks_find(image), NULL, vt_decode_cache_new()};
    book->blocks = vt_blocks_new(image, &book->landmarks);
    return book;
}

void vt_codebook_free(struct vt_codebook *book)
{
    vt_decode_cache_free(book->cache);
    vt_blocks_free(book->blocks);
    g_free(book);
}

void vt_batch_finish(struct vt_batch *batch)
{
    g_free(batch->stretches);
    g_free(batch->runs);
}

void vt_flow_grow(struct vt_flow *flow)
{
    struct vt_batch *batch = flow->batch;

    batch->runs_capacity = MAX(2 * batch->runs_capacity, 1024);
    batch->runs = g_renew(struct vt_run *, batch->runs, batch->runs_capacity);
}

static void end_stretch(struct vt_flow *flow)
{
    struct vt_batch *batch = flow->batch;
    uint64_t ticks = MIN(flow->now_tsc - flow->begin_tsc, MAX_STRETCH_TICKS);

    if (G_UNLIKELY(batch->n_stretches == batch->stretches_capacity)) {
        batch->stretches_capacity = MAX(2 * batch->stretches_capacity, 64);
        batch->stretches = g_renew(struct vt_stretch, batch->stretches, batch->stretches_capacity);
    }
    batch->stretches[batch->n_stretches] = (struct vt_stretch){
        .begin_tsc = flow->begin_tsc,
        .end_tsc = flow->n_instructions ? flow->now_tsc : flow->begin_tsc,
        .pace = flow->n_instructions ? (ticks << VT_FINE_BITS) / flow->n_instructions : 0,
        .n_runs = flow->n_runs - flow->first_run,
        .is_marked = flow->is_marked};
    batch->n_stretches += flow->n_runs != flow->first_run;
    flow->first_run = flow->n_runs;
    flow->n_instructions = 0;
    flow->is_marked = false;
    flow->begin_tsc = flow->now_tsc;
}

void vt_flow_event(struct vt_flow *flow, enum vt_step_kind kind, uint64_t ip)
{
    bool stops = kind != VT_STEP_RESUME && kind != VT_STEP_INTERRUPT && kind != VT_STEP_SPACE;

    if (kind != VT_STEP_RESUME || !flow->skips_resume)
        vt_flow_emit(flow, vt_blocks_event(flow->book->blocks, kind, flow->space, ip));
    flow->skips_resume &= kind == VT_STEP_SPACE;
    flow->running = !stops && (flow->running || kind == VT_STEP_RESUME);
    if (kind >= VT_STEP_GAP)
        end_stretch(flow);
}

/* Another process comes with a PIP, but new code in the same one with no packet. */
static struct vt_space *next_version(const struct vt_flow *flow, const struct vt_space *space)
{
    struct vt_space *next = flow->resident ? NULL : space->next;

    return next && space->pid != -1 && next->pid == space->pid ? next : NULL;
}

static void plan_change(struct vt_flow *flow)
{
    const struct vt_space *next = next_version(flow, flow->space);

    flow->change_tsc = MIN(next ? next->begin_tsc : UINT64_MAX,
                           flow->next_kernel ? flow->next_kernel->begin_tsc : UINT64_MAX);
}

static void set_space(struct vt_flow *flow, struct vt_space *space)
{
    if (space != flow->space || flow->owes_space) {
        flow->space = space;
        flow->owes_space = false;
        plan_change(flow);
        vt_flow_event(flow, VT_STEP_SPACE, 0);
    }
}

static void follow_changes(struct vt_flow *flow, uint64_t tsc)
{
    struct vt_space *space = flow->space;

    for (; flow->next_kernel && flow->next_kernel->begin_tsc <= tsc;
         flow->next_kernel = flow->next_kernel->next)
        flow->kernel = flow->next_kernel;
    for (struct vt_space *next; (next = next_version(flow, space)) && next->begin_tsc <= tsc;)
        space = next;
    if (space != flow->space)
        set_space(flow, space);
    plan_change(flow);
}

struct vt_space *vt_flow_space_of_root(const struct vt_flow *flow, uint64_t root)
{
    struct vt_space *space = flow->space;
    uint64_t tsc = MAX(flow->now_tsc, flow->near_tsc);

    /* Each PSB+ repeats the root. */
    if (root && space->root == vt_page_floor(root) && space->begin_tsc <= tsc && !space->next)
        return space;
    return vt_image_space_at(flow->book->image, root, tsc);
}

void vt_flow_set_root(struct vt_flow *flow, uint64_t root)
{
    if (!flow->resident)
        set_space(flow, vt_flow_space_of_root(flow, root));
}

/* Our time lags by up to an MTC period, and a thread runs on from a switch within one. */
static void follow_residents(struct vt_flow *flow)
{
    const struct vt_space_switch *before = flow->resident;
    struct vt_pt_clock clock;

    vt_pt_clock_init(&clock, &flow->book->params, 0);

    uint64_t tsc = MAX(flow->now_tsc, flow->near_tsc) + vt_pt_clock_mtc_ticks(&clock);

    while (flow->resident < flow->residents_end && flow->resident->tsc <= tsc)
        flow->resident++;
    if (flow->resident != before)
        set_space(flow, flow->resident[-1].space);
}

void vt_flow_tick(struct vt_flow *flow, uint64_t tsc)
{
    if (tsc <= flow->now_tsc)
        return;
    if (!flow->now_tsc)
        flow->begin_tsc = flow->now_tsc = tsc;
    /* Nothing says how long after the last timing packet tracing stopped. */
    if (!flow->running) {
        end_stretch(flow);
        flow->begin_tsc = tsc;
    }
    flow->now_tsc = tsc;
    /* Time in which no branch was reported belongs to the instructions that come next. */
    if (flow->n_instructions)
        end_stretch(flow);
    if (flow->resident)
        follow_residents(flow);
    if (G_UNLIKELY(tsc >= flow->change_tsc))
        follow_changes(flow, tsc);
}

struct vt_flow *vt_flow_new(const struct vt_flow_options *options, const struct vt_chunk *chunk,
                            uint8_t *room, const struct vt_chunk *next)
{
    struct vt_flow *flow = g_new0(struct vt_flow, 1);

    flow->book = options->book;
    flow->batch_runs = MIN(options->batch_runs ?: SIZE_MAX, VT_BATCH_USUAL_RUNS);
    flow->closing = next ? vt_seam_read(next) : (struct vt_seam){0};
    flow->begin = chunk->bytes;
    flow->end = room + (next ? vt_seam_close(&flow->closing, next, room) : 0);
    flow->errata = vt_libipt_config(&flow->book->params).errata;
    flow->last_error = VT_STEP_MISMATCH;
    flow->next_trial = flow->begin;
    flow->near_tsc = chunk->begin_tsc;
    if (options->n_residents) {
        flow->resident = options->residents;
        flow->residents_end = options->residents + options->n_residents;
    }
    flow->owes_gap = chunk->joint == VT_CHUNK_AFTER_GAP;
    flow->owes_space = true;
    flow->skips_resume = vt_seam_read(chunk).is_on;
    flow->space = flow->kernel = flow->book->image->shared;
    flow->next_kernel = flow->book->image->first_patches;
    follow_changes(flow, chunk->begin_tsc);
    flow->ops = options->engine == VT_ENGINE_FAST ? &vt_fast_engine : &vt_libipt_engine;
    flow->engine = flow->ops->create(flow);
    return flow;
}

void vt_flow_free(struct vt_flow *flow)
{
    flow->ops->destroy(flow->engine);
    g_free(flow);
}

/* The stop at a seam is our own, and the next chunk's flow has no start to match it. */
static void hide_seam(struct vt_flow *flow)
{
    const struct vt_run *last =
        flow->n_runs > flow->first_run ? flow->batch->runs[flow->n_runs - 1] : NULL;

    if (last && last->n_steps == 1 && last->steps[0]->kind == VT_STEP_SUSPEND)
        flow->n_runs--;
    else
        vt_flow_event(flow, VT_STEP_RESUME, flow->closing.ip);
}

static void begin_batch(struct vt_flow *flow, struct vt_batch *batch)
{
    flow->batch = batch;
    batch->n_stretches = 0;
    if (!batch->runs)
        vt_flow_grow(flow);
    batch->runs[0] = NULL;
    flow->n_runs = flow->first_run = 1;
    flow->pausing = false;
    if (flow->owes_gap)
        vt_flow_event(flow, VT_STEP_GAP, 0);
    flow->owes_gap = false;
    if (flow->resident)
        follow_residents(flow);
}

/* Returns whether more is to come. */
static bool end_batch(struct vt_flow *flow)
{
    struct vt_batch *batch = flow->batch;
    bool more = flow->ops->decode(flow->engine);

    if (!more && flow->closing.is_on)
        hide_seam(flow);
    if (flow->n_runs > flow->first_run)
        end_stretch(flow);
    if (flow->n_runs + VT_LOOKAHEAD > batch->runs_capacity)
        vt_flow_grow(flow);
    memset(batch->runs + flow->n_runs, 0, VT_LOOKAHEAD * sizeof(void *));
    for (size_t i = 0, first = 1; i < batch->n_stretches; first += batch->stretches[i++].n_runs)
        batch->stretches[i].runs = batch->runs + first;
    return more;
}

void vt_flow_read_together(struct vt_flow *const *flows, struct vt_batch *const *batches,
                           bool *more, unsigned count)
{
    for (unsigned i = 0; i < count; i++)
        begin_batch(flows[i], batches[i]);
    if (flows[0]->ops->decode_together)
        flows[0]->ops->decode_together(flows, count);
    for (unsigned i = 0; i < count; i++)
        more[i] = end_batch(flows[i]);
}

bool vt_flow_read(struct vt_flow *flow, struct vt_batch *batch)
{
    bool more;

    vt_flow_read_together(&flow, &batch, &more, 1);
    return more;
}
