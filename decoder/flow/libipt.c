/* The reference engine: libipt's block decoder.
 *
 * libipt reads ahead, and can start only at a PSB. So a scan of our own keeps step with the packets
 * that libipt's blocks and events stand for. After an error the scan finds where the flow resumes,
 * and libipt starts again from a PSB+ that we write there, in a copy of the stream. */

#include "decoder/flow/errata.h"
#include "decoder/flow/scan.h"

/* A PSB, a MODE.Exec, a FUP with a full IP, and a PSBEND. */
#define RESTART_BYTES (VT_PSB_BYTES + 2 + 9 + 2)

struct engine {
    struct vt_flow *flow;
    uint8_t *copy; /* RESTART_BYTES, and then the stream */
    struct pt_block_decoder *decoder;
    int status;
    bool is_lost, has_ended;
    uint64_t ip; /* of the next block, or else of the branch that leads there */
    unsigned direct_blocks;

    struct vt_scan scan;
    struct vt_pt_clock clock;
    unsigned n_tnt_bits;  /* that the scan has passed, and no branch has used */
    struct vt_packet pip; /* that the scan has passed, and libipt has not reported */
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

static uint8_t *copy_of(const struct engine *engine, const uint8_t *at)
{
    return engine->copy + RESTART_BYTES + (at - engine->flow->begin);
}

/* An older libipt lacks the packets of event and trigger tracing, and gives a later FUP to an MWAIT
 * that has none. All that the flow needs of these packets is that their own FUP is no interrupt's,
 * which an EXSTOP says as well. The same holds for a MODE.Exec that has a FUP.
 *
 * A bad packet is hidden too, since libipt would drop the branches that it has read ahead. */
static void hide_status_packets(struct engine *engine)
{
    const struct vt_flow *flow = engine->flow;
    const uint8_t *mode = NULL;
    bool in_psb = false;

    for (const uint8_t *at = flow->begin; at < flow->end;) {
        struct vt_packet packet = vt_errata_read_packet(&flow->errata, at, flow->end);
        const uint8_t *next =
            packet.size ? at + packet.size : vt_packet_find_psb(at + 1, flow->end) ?: flow->end;
        bool is_hidden = packet.type >= VT_PACKET_MWAIT;

        if (is_hidden || packet.type <= VT_PACKET_PAD)
            memset(copy_of(engine, at), 0, next - at);
        if ((is_hidden && packet.has_fup) || (mode && packet.type == VT_PACKET_FUP))
            memcpy(copy_of(engine, is_hidden ? at : mode), (const uint8_t[]){0x02, 0xe2}, 2);
        if (packet.type >= VT_PACKET_PSB && packet.type <= VT_PACKET_OVF)
            in_psb = packet.type == VT_PACKET_PSB;
        if (packet.type != VT_PACKET_PAD && packet.type < VT_PACKET_TSC)
            mode = packet.type == VT_PACKET_MODE_EXEC && !in_psb ? at : NULL;
        at = next;
    }
}

static void pass(struct engine *engine, const struct vt_packet *packet)
{
    if (packet->type == VT_PACKET_TNT_8 || packet->type == VT_PACKET_TNT_64)
        engine->n_tnt_bits = 63 - __builtin_clzll(packet->payload);
    else if (packet->type == VT_PACKET_PIP)
        engine->pip = *packet;
    vt_scan_pass(engine->flow, &engine->scan, packet);
}

static void pass_through(struct engine *engine, enum vt_packet_type type)
{
    for (struct vt_packet packet = {0}; packet.type != type; pass(engine, &packet))
        if (!(packet = vt_scan_peek(engine->flow, &engine->scan)).size)
            return;
}

/* Whether the flow must get somewhere before it is past this packet. */
static bool waits_for_flow(const struct engine *engine, const struct vt_packet *packet)
{
    const struct vt_scan *scan = &engine->scan;

    switch (packet->type) {
    case VT_PACKET_SHORT:
    case VT_PACKET_BAD:
    case VT_PACKET_TNT_8 ... VT_PACKET_TIP_PGD:
    case VT_PACKET_OVF:
        return true;
    case VT_PACKET_FUP:
    case VT_PACKET_PIP:
    case VT_PACKET_VMCS:
        return scan->is_on && !scan->in_psb;
    default:
        return packet->type == VT_PACKET_PSBEND && scan->is_on && scan->psb_has_ip;
    }
}

/* Passes the packets up to the next one that waits, and returns that. */
static struct vt_packet next_packet(struct engine *engine)
{
    for (;;) {
        struct vt_packet packet = vt_scan_peek(engine->flow, &engine->scan);

        if (waits_for_flow(engine, &packet))
            return packet;
        pass(engine, &packet);
    }
}

/* Passes the packets that only say that the flow is at an address, from `first` to `last`. */
static void pass_status(struct engine *engine, uint64_t first, uint64_t last)
{
    const struct vt_scan *scan = &engine->scan;

    while (!engine->n_tnt_bits) {
        struct vt_packet packet = next_packet(engine);
        uint64_t ip = vt_ip_expand(scan->last_ip, packet.ip_bytes, packet.payload);

        if (ip < first || ip > last ||
            (packet.type != VT_PACKET_PSBEND &&
             (packet.type != VT_PACKET_FUP || !scan->fup_is_status)))
            return;
        pass(engine, &packet);
    }
}

/* Passes what the block's last instruction has sent. */
static void pass_branch(struct engine *engine, const struct vt_block *block)
{
    if (block->kind <= VT_STEP_CALL && (engine->n_tnt_bits || block->kind >= VT_STEP_JUMP))
        return;

    struct vt_packet packet = engine->n_tnt_bits ? (struct vt_packet){0} : next_packet(engine);

    if (packet.type == VT_PACKET_TNT_8 || packet.type == VT_PACKET_TNT_64) {
        if (block->kind >= VT_STEP_CONDITIONAL)
            pass(engine, &packet);
    } else if (block->kind == VT_STEP_SET_CR3 || block->kind == VT_STEP_SET_VMCS) {
        if (packet.type == (block->kind == VT_STEP_SET_CR3 ? VT_PACKET_PIP : VT_PACKET_VMCS))
            pass(engine, &packet);
    }
    if (block->kind < VT_STEP_CONDITIONAL)
        return;
    if (block->kind <= VT_STEP_RETURN && engine->n_tnt_bits) {
        engine->n_tnt_bits--;
        return;
    }
    while ((packet = next_packet(engine)).type == VT_PACKET_PIP || packet.type == VT_PACKET_VMCS)
        pass(engine, &packet);
    if (packet.type == VT_PACKET_TIP)
        pass(engine, &packet);
}

static void lose_track(struct engine *engine)
{
    if (engine->pip.type)
        vt_flow_set_root(engine->flow, vt_packet_root(&engine->pip));
    engine->pip.type = VT_PACKET_SHORT;
    engine->scan.dropped_tnt = engine->n_tnt_bits;
    engine->scan.is_on = engine->is_lost = true;
    engine->n_tnt_bits = 0;
}

/* Whether a packet shows that the flow went on from here. If none does, libipt is stopped. */
static bool goes_on(struct engine *engine)
{
    if (engine->n_tnt_bits || next_packet(engine).size)
        return true;
    if (next_packet(engine).type == VT_PACKET_BAD)
        lose_track(engine);
    else
        engine->has_ended = true;
    return false;
}

static void fail(struct engine *engine, enum vt_step_kind kind)
{
    vt_scan_fail(engine->flow, &engine->scan, kind, engine->ip);
    lose_track(engine);
}

static void take_overflow(struct engine *engine, const struct pt_event *event)
{
    pass_through(engine, VT_PACKET_OVF);
    vt_flow_event(engine->flow, VT_STEP_GAP, 0);
    engine->n_tnt_bits = engine->ip = 0;

    /* Under the errata, libipt may have gone on at a later packet than the FUP. */
    for (struct vt_packet packet; (packet = vt_scan_peek(engine->flow, &engine->scan)).size;) {
        if (event->ip_suppressed && packet.type != VT_PACKET_TIP_PGD &&
            waits_for_flow(engine, &packet))
            return;
        pass(engine, &packet);
        if (!event->ip_suppressed && packet.ip_bytes &&
            engine->scan.last_ip == event->variant.overflow.ip) {
            engine->scan.is_on = true;
            engine->n_tnt_bits = 0;
            engine->ip = event->variant.overflow.ip;
            vt_flow_event(engine->flow, VT_STEP_RESUME, engine->ip);
            return;
        }
    }
}

static void take_event(struct engine *engine, const struct pt_event *event)
{
    struct vt_flow *flow = engine->flow;

    engine->direct_blocks = 0;
    switch (event->type) {
    case ptev_enabled:
        pass_through(engine, VT_PACKET_TIP_PGE);
        engine->ip = event->variant.enabled.ip;
        if (!flow->running)
            vt_flow_event(flow, VT_STEP_RESUME, engine->ip);
        break;
    case ptev_disabled:
    case ptev_async_disabled:
        pass_through(engine, VT_PACKET_TIP_PGD);
        engine->ip = 0;
        vt_flow_event(flow, VT_STEP_SUSPEND,
                      event->type == ptev_disabled ? 0 : event->variant.async_disabled.at);
        break;
    case ptev_async_branch:
        pass_through(engine, VT_PACKET_TIP);
        engine->ip = event->variant.async_branch.to;
        vt_flow_event(flow, VT_STEP_INTERRUPT, event->variant.async_branch.from);
        break;
    case ptev_paging:
    case ptev_async_paging:
        if (!engine->n_tnt_bits)
            next_packet(engine);
        vt_flow_set_root(flow, event->type == ptev_paging ? event->variant.paging.cr3
                                                          : event->variant.async_paging.cr3);
        break;
    case ptev_overflow:
        take_overflow(engine, event);
        break;
    default:
        break;
    }
}

static struct vt_block *block_at(const struct engine *engine, uint64_t ip, enum vt_exec_mode mode,
                                 unsigned max_instructions)
{
    const struct vt_flow *flow = engine->flow;
    struct vt_block *block =
        vt_blocks_get(flow->book->blocks, vt_flow_space_for(flow, ip), ip, mode);

    return block && block->n_instructions > max_instructions
               ? vt_blocks_prefix(flow->book->blocks, block, max_instructions)
               : block;
}

static enum vt_exec_mode mode_of(const struct pt_block *run)
{
    if (run->mode == ptem_16bit)
        return VT_MODE_16;
    return run->mode == ptem_32bit ? VT_MODE_32 : VT_MODE_64;
}

/* libipt does not always refuse an instruction that is newer than it is. It may also get its length
 * wrong, or take a branch for a plain instruction. */
static bool is_misread(const struct engine *engine, const struct pt_block *run)
{
    const struct vt_block *block = NULL;
    uint64_t ip = run->ip;

    for (unsigned left = run->ninsn; left; left -= block->n_instructions) {
        if (block && block->kind >= VT_STEP_CONDITIONAL)
            return true;
        if (!(block = block_at(engine, ip, mode_of(run), left)))
            return false;
        ip = vt_block_direct_successor(block);
    }
    return block && (vt_block_index_of(block, run->end_ip) != block->n_instructions - 1 ||
                     (block->kind >= VT_STEP_CONDITIONAL && run->iclass == ptic_other));
}

/* Why the flow cannot go on at its address, if libipt could not read the code there. */
static enum vt_step_kind code_error(const struct engine *engine, enum vt_exec_mode mode)
{
    const struct vt_flow *flow = engine->flow;

    return vt_blocks_error(flow->book->blocks, vt_flow_space_for(flow, engine->ip), engine->ip,
                           mode);
}

/* libipt reports no event whose FUP is the last good packet, and runs past its address. */
static bool ends_at_fup(struct engine *engine, struct vt_block *block)
{
    struct vt_packet packet = engine->n_tnt_bits ? (struct vt_packet){0} : next_packet(engine);
    uint64_t ip = vt_ip_expand(engine->scan.last_ip, packet.ip_bytes, packet.payload);
    int before = packet.type == VT_PACKET_FUP ? vt_block_index_of(block, ip) : -1;

    if (before < 0)
        return false;
    if (before)
        vt_flow_emit(engine->flow, vt_blocks_prefix(engine->flow->book->blocks, block, before));
    pass(engine, &packet);
    return true;
}

/* libipt says where a run starts and ends, and how many instructions it has. */
static void take_run(struct engine *engine, const struct pt_block *run)
{
    struct vt_flow *flow = engine->flow;

    for (unsigned left = run->ninsn; left;) {
        struct vt_block *block = block_at(engine, engine->ip, mode_of(run), left);

        if (!goes_on(engine) || (block && engine->status < 0 && ends_at_fup(engine, block)))
            return;
        if (!block || engine->direct_blocks++ == VT_FLOW_MAX_DIRECT_BLOCKS) {
            fail(engine, block ? VT_STEP_MISMATCH : code_error(engine, mode_of(run)));
            return;
        }
        vt_flow_emit(flow, block);
        left -= block->n_instructions;
        pass_status(engine, block->ip + 1, block->next_ip - 1);
        if (block->kind < VT_STEP_CONDITIONAL)
            engine->ip = vt_block_direct_successor(block);
        else
            engine->direct_blocks = 0;
        if (block->kind < VT_STEP_CONDITIONAL || engine->status >= 0 || engine->status == -pte_eos)
            pass_branch(engine, block);
        if (left)
            pass_status(engine, engine->ip, engine->ip);
    }
}

static void take_error(struct engine *engine)
{
    int error = -engine->status;

    engine->has_ended = error == pte_eos;
    if (engine->has_ended || !goes_on(engine))
        return;
    if (error == pte_nomap || error == pte_bad_insn) {
        pass_status(engine, engine->ip, engine->ip);
        if (goes_on(engine))
            fail(engine, code_error(engine, engine->scan.mode));
        return;
    }
    fail(engine, error == pte_retstack_empty ? engine->flow->last_error : VT_STEP_MISMATCH);
    /* The PSB+ contradicts the mode, so it is no place to go on from. */
    if (error == pte_bad_status_update)
        engine->scan.in_psb = false;
}

static void next_run(struct engine *engine)
{
    struct pt_block run = {0};

    /* The time says which version of the code libipt is to read. */
    if (!engine->n_tnt_bits)
        next_packet(engine);
    engine->status = pt_blk_next(engine->decoder, &run, sizeof run);
    if (engine->scan.is_on) {
        engine->ip = run.ip;
        if (!engine->flow->running)
            vt_flow_event(engine->flow, VT_STEP_RESUME, run.ip);
        pass_status(engine, run.ip, run.ip);
    }
    if (!is_misread(engine, &run))
        take_run(engine, &run);
    else if (goes_on(engine))
        fail(engine, VT_STEP_UNKNOWN_INSTRUCTION);
}

static void next_event(struct engine *engine)
{
    struct pt_event event;

    engine->status = pt_blk_event(engine->decoder, &event, sizeof event);
    if (engine->status >= 0)
        take_event(engine, &event);
}

static void restart(struct engine *engine)
{
    const struct vt_scan *scan = &engine->scan;
    uint8_t *psb = copy_of(engine, scan->at) - RESTART_BYTES;
    uint8_t *at = mempcpy(psb, vt_psb, VT_PSB_BYTES);

    at = mempcpy(at, (const uint8_t[]){0x99, scan->mode, VT_OPCODE_FUP | 6 << 5}, 3);
    at = mempcpy(at, &scan->last_ip, sizeof scan->last_ip);
    memcpy(at, (const uint8_t[]){0x02, 0x23}, 2);
    engine->status = pt_blk_sync_set(engine->decoder, psb - engine->copy);
    engine->scan.is_on = true;
    engine->is_lost = false;
    engine->direct_blocks = 0;
    engine->ip = scan->last_ip;
    vt_flow_event(engine->flow, VT_STEP_RESUME, engine->ip);
}

static bool decode(void *pointer)
{
    struct engine *engine = pointer;
    struct vt_flow *flow = engine->flow;

    while (!engine->has_ended) {
        vt_flow_may_pause(flow);
        if (vt_flow_must_pause(flow))
            return true;
        if (engine->is_lost && vt_scan_resume(flow, &engine->scan))
            restart(engine);
        else if (engine->is_lost)
            engine->has_ended = engine->scan.at == flow->end;
        else if (engine->status < 0)
            take_error(engine);
        else if (engine->status & pts_event_pending)
            next_event(engine);
        else
            next_run(engine);
    }
    if (flow->running)
        vt_flow_event(flow, VT_STEP_SUSPEND, 0);
    return false;
}

/* libipt would apply SKD022, which is about the host's VM entries, to a guest's VM exits too. */
static bool starts_in_guest(const struct vt_flow *flow, const uint8_t *psb)
{
    struct vt_psb_plus plus;

    return vt_psb_plus_read(&plus, psb, flow->end) == VT_PSB_WHOLE && vt_packet_non_root(&plus.pip);
}

static void *create(struct vt_flow *flow)
{
    struct engine *engine = g_new0(struct engine, 1);
    struct pt_config config = vt_libipt_config(&flow->book->params);
    const uint8_t *psb = vt_packet_find_psb(flow->begin, flow->end);

    engine->flow = flow;
    engine->has_ended = !psb;
    if (!psb)
        return engine;
    engine->copy = g_malloc0(RESTART_BYTES + (flow->end - flow->begin));
    memcpy(copy_of(engine, flow->begin), flow->begin, flow->end - flow->begin);
    hide_status_packets(engine);
    vt_pt_clock_init(&engine->clock, &flow->book->params, flow->near_tsc);
    engine->scan = (struct vt_scan){.at = psb, .clock = &engine->clock, .mode = VT_MODE_64};

    config.begin = engine->copy;
    config.end = copy_of(engine, flow->end);
    config.errata.skd022 &= !starts_in_guest(flow, psb);
    engine->decoder = pt_blk_alloc_decoder(&config);
    if (!engine->decoder)
        g_error("libipt could not allocate a decoder");
    pt_image_set_callback(pt_blk_get_image(engine->decoder), read_code, flow);
    engine->status = pt_blk_sync_set(engine->decoder, copy_of(engine, psb) - engine->copy);
    return engine;
}

static void destroy(void *pointer)
{
    struct engine *engine = pointer;

    pt_blk_free_decoder(engine->decoder);
    g_free(engine->copy);
    g_free(engine);
}

const struct vt_engine_ops vt_libipt_engine = {create, decode, destroy, NULL};
