/* The reference engine: libipt's block decoder. */

#include "decoder/flow/engine.h"
#include "decoder/flow/errata.h"
#include "decoder/pt/clock.h"

struct engine {
    struct vt_flow *flow;
    struct pt_block_decoder *decoder;
    int status;
    bool synced;
    uint64_t last_sync, ip;
    unsigned direct_blocks;

    /* Our own reading of the timing packets, up to `timed`. */
    struct vt_pt_clock clock;
    const uint8_t *timed;
    bool has_cycles;
};

static int read_code(uint8_t *buffer, size_t size, G_GNUC_UNUSED const struct pt_asid *asid,
                     uint64_t ip, void *context)
{
    struct vt_flow *flow = context;
    size_t done = 0, got;

    while (done < size && (got = vt_image_read(flow->book->image, vt_flow_space_for(flow, ip),
                                               ip + done, buffer + done, size - done)))
        done += got;
    return done ? (int)done : -pte_nomap;
}

/* libipt takes a cycle's length from the cycles between two MTCs. Where the sieve has cut another
 * task out between them, its estimates run far ahead, but no cycle can lie beyond the next MTC. */
static uint64_t latest_tsc(struct engine *engine)
{
    const struct vt_flow *flow = engine->flow;
    uint64_t offset;

    if (!engine->timed || pt_blk_get_offset(engine->decoder, &offset) < 0)
        return UINT64_MAX;
    while (engine->timed < flow->begin + offset) {
        struct vt_packet packet = vt_packet_read(engine->timed, flow->end);

        if (!packet.size)
            return UINT64_MAX;
        vt_pt_clock_apply(&engine->clock, &packet);
        engine->has_cycles |= packet.type == VT_PACKET_CYC;
        engine->timed += packet.size;
    }
    return engine->has_cycles && engine->clock.tied
               ? engine->clock.tsc + vt_pt_clock_mtc_ticks(&engine->clock)
               : UINT64_MAX;
}

static void tick(struct engine *engine, uint64_t payload)
{
    struct vt_flow *flow = engine->flow;
    uint64_t tsc = vt_pt_clock_widen(flow->near_tsc, payload);

    if (tsc > flow->now_tsc) {
        uint64_t latest = latest_tsc(engine);

        vt_flow_tick(flow, MIN(tsc, latest));
    }
}

static void on_event(struct engine *engine, const struct pt_event *event)
{
    struct vt_flow *flow = engine->flow;

    engine->direct_blocks = 0;
    if (event->has_tsc)
        tick(engine, event->tsc);
    switch (event->type) {
    case ptev_enabled:
        vt_flow_event(flow, VT_STEP_RESUME, event->variant.enabled.ip);
        break;
    case ptev_disabled:
        vt_flow_event(flow, VT_STEP_SUSPEND, 0);
        break;
    case ptev_async_disabled:
        vt_flow_event(flow, VT_STEP_SUSPEND, event->variant.async_disabled.at);
        break;
    case ptev_async_branch:
        vt_flow_event(flow, VT_STEP_INTERRUPT, event->variant.async_branch.from);
        break;
    case ptev_paging:
        vt_flow_set_root(flow, event->variant.paging.cr3);
        break;
    case ptev_async_paging:
        vt_flow_set_root(flow, event->variant.async_paging.cr3);
        break;
    case ptev_overflow:
        vt_flow_event(flow, VT_STEP_GAP, 0);
        break;
    default:
        break;
    }
}

/* libipt says where a block starts and ends, and how many instructions it has. */
static int on_block(struct engine *engine, const struct pt_block *run)
{
    struct vt_flow *flow = engine->flow;
    enum vt_exec_mode mode = run->mode == ptem_16bit   ? VT_MODE_16
                             : run->mode == ptem_32bit ? VT_MODE_32
                                                       : VT_MODE_64;
    uint64_t ip = run->ip;

    for (unsigned left = run->ninsn; left;) {
        struct vt_block *block =
            vt_blocks_get(flow->book->blocks, vt_flow_space_for(flow, ip), ip, mode);

        if (!block)
            return -pte_bad_insn;
        if (block->n_instructions > left)
            block = vt_blocks_prefix(flow->book->blocks, block, left);
        if (!flow->running)
            vt_flow_event(flow, VT_STEP_RESUME, ip);
        vt_flow_emit(flow, block);
        left -= block->n_instructions;
        ip = block->kind == VT_STEP_JUMP || block->kind == VT_STEP_CALL ? block->target_ip
                                                                        : block->next_ip;
        engine->direct_blocks = block->kind < VT_STEP_CONDITIONAL ? engine->direct_blocks + 1 : 0;
        if (engine->direct_blocks >= VT_FLOW_MAX_DIRECT_BLOCKS ||
            (!left && vt_block_index_of(block, run->end_ip) != block->n_instructions - 1))
            return -pte_bad_query;
    }
    return 0;
}

/* Takes one event or block. */
static void advance(struct engine *engine)
{
    struct pt_block run = {0};
    struct pt_event event;
    uint64_t tsc;

    if (engine->status & pts_event_pending) {
        engine->status = pt_blk_event(engine->decoder, &event, sizeof event);
        if (engine->status >= 0)
            on_event(engine, &event);
        return;
    }
    if (!pt_blk_time(engine->decoder, &tsc, NULL, NULL))
        tick(engine, tsc);
    engine->status = pt_blk_next(engine->decoder, &run, sizeof run);
    engine->ip = run.ninsn ? run.end_ip : run.ip;
    engine->status = on_block(engine, &run) ?: engine->status;
}

/* Reports the error in hand, and moves to the next PSB. Returns false if there is none. */
static bool sync_forward(struct engine *engine)
{
    int failure = engine->status;
    uint64_t offset;

    if (!engine->decoder || failure == -pte_eos)
        return false;
    if (engine->synced)
        vt_flow_event(engine->flow,
                      failure == -pte_nomap || failure == -pte_bad_insn ? VT_STEP_NO_CODE
                                                                        : VT_STEP_MISMATCH,
                      engine->ip);
    engine->status = pt_blk_sync_forward(engine->decoder);
    if (engine->status == -pte_eos || pt_blk_get_sync_offset(engine->decoder, &offset) < 0 ||
        (engine->synced && offset == engine->last_sync))
        return false;
    engine->synced = true;
    engine->last_sync = offset;
    engine->timed = engine->flow->begin + offset;
    vt_pt_clock_init(&engine->clock, &engine->flow->book->params, engine->flow->near_tsc);
    engine->ip = engine->direct_blocks = 0;
    return true;
}

static bool decode(void *pointer)
{
    struct engine *engine = pointer;

    while (engine->status >= 0 || sync_forward(engine)) {
        vt_flow_may_pause(engine->flow);
        if (vt_flow_must_pause(engine->flow))
            return true;
        if (engine->status >= 0)
            advance(engine);
    }
    if (engine->flow->running)
        vt_flow_event(engine->flow, VT_STEP_SUSPEND, 0);
    return false;
}

static void *create(struct vt_flow *flow)
{
    struct engine *engine = g_new0(struct engine, 1);
    struct pt_config config = vt_libipt_config(&flow->book->params);

    config.begin = (uint8_t *)flow->begin;
    config.end = (uint8_t *)flow->end;
    config.flags.variant.block.end_on_call = 1;
    config.flags.variant.block.end_on_jump = 1;
    engine->flow = flow;
    engine->status = -pte_nosync;
    engine->decoder = pt_blk_alloc_decoder(&config);
    if (engine->decoder)
        pt_image_set_callback(pt_blk_get_image(engine->decoder), read_code, flow);
    return engine;
}

static void destroy(void *pointer)
{
    struct engine *engine = pointer;

    pt_blk_free_decoder(engine->decoder);
    g_free(engine);
}

const struct vt_engine_ops vt_libipt_engine = {create, decode, destroy};
