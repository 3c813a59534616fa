/* The reference engine: libipt's block decoder. */

#include "decoder/flow/engine.h"
#include "decoder/flow/errata.h"
#include "decoder/pt/clock.h"

struct engine {
    struct vt_flow *flow;
    GByteArray *input; /* libipt wants it in one piece */
    struct pt_block_decoder *decoder;
    unsigned direct_blocks;
};

static void *create(struct vt_flow *flow)
{
    struct engine *engine = g_new0(struct engine, 1);

    engine->flow = flow;
    engine->input = g_byte_array_new();
    return engine;
}

static void destroy(void *pointer)
{
    struct engine *engine = pointer;

    g_byte_array_unref(engine->input);
    g_free(engine);
}

static void collect(void *pointer, const uint8_t *bytes, size_t size_bytes)
{
    g_byte_array_append(((struct engine *)pointer)->input, bytes, size_bytes);
}

static int read_code(uint8_t *buffer, size_t size, G_GNUC_UNUSED const struct pt_asid *asid,
                     uint64_t ip, void *context)
{
    struct vt_flow *flow = context;
    size_t done = 0, got;

    while (done < size && (got = vt_image_read(flow->options.image, flow->space, ip + done,
                                               buffer + done, size - done)))
        done += got;
    return done ? (int)done : -pte_nomap;
}

static void tick(struct vt_flow *flow, uint64_t tsc)
{
    vt_flow_tick(flow, vt_pt_clock_widen(flow->near_tsc, tsc));
}

static void on_event(struct engine *engine, const struct pt_event *event)
{
    struct vt_flow *flow = engine->flow;

    engine->direct_blocks = 0;
    if (event->has_tsc)
        tick(flow, event->tsc);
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
        struct vt_block *block = vt_blocks_get(flow->options.blocks, flow->space, ip, mode);

        if (!block)
            return -pte_bad_insn;
        if (block->n_instructions > left)
            block = vt_blocks_prefix(flow->options.blocks, block, left);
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

/* Decodes from a sync point to an error, which it returns. */
static int follow(struct engine *engine, int status, uint64_t *ip)
{
    struct pt_event event;
    uint64_t tsc;

    engine->direct_blocks = 0;
    while (status >= 0) {
        struct pt_block run = {0};

        if (status & pts_event_pending) {
            status = pt_blk_event(engine->decoder, &event, sizeof event);
            if (status >= 0)
                on_event(engine, &event);
            continue;
        }
        if (!pt_blk_time(engine->decoder, &tsc, NULL, NULL))
            tick(engine->flow, tsc);
        status = pt_blk_next(engine->decoder, &run, sizeof run);
        *ip = run.ninsn ? run.end_ip : run.ip;

        int failure = on_block(engine, &run);

        status = failure ? failure : status;
    }
    return status;
}

static void decode_all(void *pointer)
{
    struct engine *engine = pointer;
    struct pt_config config = vt_libipt_config(&engine->flow->options.params);
    uint64_t last_sync = UINT64_MAX, sync;

    config.begin = engine->input->data;
    config.end = config.begin + engine->input->len;
    config.flags.variant.block.end_on_call = 1;
    config.flags.variant.block.end_on_jump = 1;
    engine->decoder = engine->input->len ? pt_blk_alloc_decoder(&config) : NULL;
    if (!engine->decoder)
        return;

    pt_image_set_callback(pt_blk_get_image(engine->decoder), read_code, engine->flow);
    for (;;) {
        int status = pt_blk_sync_forward(engine->decoder);
        uint64_t ip = 0;

        if (status == -pte_eos || pt_blk_get_sync_offset(engine->decoder, &sync) < 0 ||
            sync == last_sync)
            break;
        last_sync = sync;
        status = follow(engine, status, &ip);
        if (status == -pte_eos)
            break;
        vt_flow_event(engine->flow,
                      status == -pte_nomap || status == -pte_bad_insn ? VT_STEP_NO_CODE
                                                                      : VT_STEP_MISMATCH,
                      ip);
    }
    if (engine->flow->running)
        vt_flow_event(engine->flow, VT_STEP_SUSPEND, 0);
    pt_blk_free_decoder(engine->decoder);
    g_byte_array_set_size(engine->input, 0);
}

const struct vt_engine_ops vt_libipt_engine = {create, collect, decode_all, destroy};
