/* The fast engine's slow half, which takes one packet at a time. Where libipt steps through
 * instructions and asks for packets, this reads packets and steps through blocks. Its answers are
 * libipt's. After an error, a scan finds where it goes on. */

#include "decoder/flow/fast.h"

#include "decoder/flow/window.h"

static void forget(struct vt_fast *e, enum vt_fast_state state)
{
    e->state = state;
    e->tnt = 1;
    e->returns.count = 0;
    e->psb_run = e->flow->n_runs;
    e->in_event = e->has_next_mode = e->has_next_root = e->fup_is_status = false;
    e->just_synced = e->in_psb = e->may_be_astray = false;
}

/* The scan goes on from the packet in hand, with all that earlier packets have announced. */
static void lose_track(struct vt_fast *e)
{
    if (e->has_next_root)
        vt_flow_set_root(e->flow, e->next_root);
    e->scan = (struct vt_scan){.at = e->at,
                               .clock = &e->clock,
                               .last_ip = e->last_ip,
                               .mode = e->has_next_mode ? e->next_mode : e->mode,
                               .is_on = true,
                               .in_psb = e->in_psb,
                               .psb_has_ip = e->psb_has_ip,
                               .fup_is_status = e->fup_is_status,
                               .dropped_tnt = e->tnt != 1,
                               .in_guest = e->in_guest,
                               .saw_kernel = e->scan.saw_kernel};
    forget(e, VT_LOST);
}

static bool fail(struct vt_fast *e, enum vt_step_kind kind)
{
    vt_scan_fail(e->flow, &e->scan, kind, e->ip);
    lose_track(e);
    return false;
}

static inline void go_to(struct vt_fast *e, uint64_t ip)
{
    e->ip = ip;
    e->link = NULL;
}

static inline struct vt_block *fetch(struct vt_fast *e)
{
    struct vt_flow *flow = e->flow;
    struct vt_space *space = vt_flow_space_for(flow, e->ip);
    struct vt_block *block = e->link ? atomic_load_explicit(e->link, memory_order_acquire) : NULL;

    if (G_LIKELY(block && block->ip == e->ip && block->mode == e->mode &&
                 block->space == vt_image_home(flow->book->image, space, e->ip)))
        return block;
    block = vt_blocks_get(flow->book->blocks, space, e->ip, e->mode);
    if (!block)
        fail(e, vt_blocks_error(flow->book->blocks, space, e->ip, e->mode));
    else if (e->link)
        atomic_store_explicit(e->link, block, memory_order_release);
    return block;
}

static inline void branch(struct vt_fast *e, struct vt_block *block, bool taken)
{
    e->ip = taken ? block->target_ip : block->next_ip;
    e->link = &block->links[taken];
}

/* A call to the next instruction only fetches the IP, and the CPU does not stack it. */
static inline void stack_call(struct vt_fast *e, const struct vt_block *block)
{
    if (block->kind == VT_STEP_INDIRECT_CALL ||
        (block->kind == VT_STEP_CALL && block->target_ip != block->next_ip))
        vt_returns_push(&e->returns, block->next_ip);
}

static inline void run(struct vt_fast *e, struct vt_block *block)
{
    vt_flow_emit(e->flow, block);
    if (e->compresses)
        stack_call(e, block);
}

/* Most streams have no compressed return, so calls are stacked only once one has come. The CPU
 * compresses none whose call came before the last PSB. */
static bool can_return(struct vt_fast *e)
{
    const struct vt_flow *flow = e->flow;

    for (size_t i = e->psb_run; !e->compresses && i < flow->n_runs; i++)
        for (unsigned j = 0; j < flow->batch->runs[i]->n_steps; j++)
            stack_call(e, flow->batch->runs[i]->steps[j]);
    e->compresses = true;
    return e->returns.count;
}

static inline void run_direct(struct vt_fast *e, struct vt_block *block)
{
    run(e, block);
    branch(e, block, block->kind >= VT_STEP_JUMP);
}

/* Runs blocks up to the first that needs a packet, and returns that without running it. */
static inline struct vt_block *walk(struct vt_fast *e)
{
    for (unsigned hops = 0; hops < VT_FLOW_MAX_DIRECT_BLOCKS; hops++) {
        struct vt_block *block = fetch(e);

        if (!block || block->kind >= VT_STEP_CONDITIONAL)
            return block;
        run_direct(e, block);
    }
    fail(e, VT_STEP_MISMATCH);
    return NULL;
}

/* Runs up to the instruction at `ip`, which need not exist: fetching it may be what faulted. */
static bool walk_to(struct vt_fast *e, uint64_t ip)
{
    for (unsigned hops = 0; e->ip != ip; hops++) {
        if (hops == VT_FLOW_MAX_DIRECT_BLOCKS)
            return fail(e, VT_STEP_MISMATCH);

        struct vt_block *block = fetch(e);
        int before = block ? vt_block_index_of(block, ip) : 0;

        if (!block)
            return false;
        if (before > 0)
            block = vt_blocks_prefix(e->flow->book->blocks, block, before);
        run_direct(e, block);
        if (block->kind >= VT_STEP_CONDITIONAL)
            return fail(e, VT_STEP_MISMATCH);
    }
    return true;
}

static inline void take_tnt(struct vt_fast *e, uint64_t bits)
{
    for (unsigned left = 63 - __builtin_clzll(bits); left--;) {
        struct vt_block *block = walk(e);
        bool taken = bits >> left & 1;

        if (!block)
            return;
        if (block->kind > VT_STEP_RETURN) {
            e->tnt = (bits & ((UINT64_C(2) << left) - 1)) | UINT64_C(2) << left;
            return;
        }
        vt_flow_emit(e->flow, block);
        if (block->kind == VT_STEP_CONDITIONAL) {
            branch(e, block, taken);
        } else if (taken && can_return(e)) {
            go_to(e, vt_returns_pop(&e->returns));
        } else {
            fail(e, taken ? e->flow->last_error : VT_STEP_MISMATCH);
            return;
        }
    }
}

static void arrive(struct vt_fast *e, uint64_t ip)
{
    if (e->has_next_root)
        vt_flow_set_root(e->flow, e->next_root);
    if (e->has_next_mode)
        e->mode = e->next_mode;
    e->in_event = e->has_next_root = e->has_next_mode = false;
    go_to(e, ip);
}

static void turn_on(struct vt_fast *e, uint64_t ip)
{
    arrive(e, ip);
    e->state = VT_ON;
    vt_flow_event(e->flow, VT_STEP_RESUME, ip);
}

static void turn_off(struct vt_fast *e, uint64_t ip)
{
    vt_flow_event(e->flow, VT_STEP_SUSPEND, ip);
    arrive(e, 0);
    e->state = VT_OFF;
    e->fup_is_status = false;
}

/* The branch that the packet in hand was not for. */
static void mismatch(struct vt_fast *e)
{
    struct vt_block *block = e->state == VT_ON && !e->in_event ? walk(e) : NULL;

    if (block)
        run(e, block);
    if (e->state != VT_LOST)
        fail(e, VT_STEP_MISMATCH);
}

static inline void take_tip(struct vt_fast *e, uint64_t ip)
{
    uint64_t waiting = e->tnt;

    if (G_UNLIKELY(e->in_event)) {
        vt_flow_event(e->flow, VT_STEP_INTERRUPT, e->ip);
        arrive(e, ip);
        return;
    }

    struct vt_block *block = walk(e);

    if (block)
        run(e, block);
    if (G_UNLIKELY(!block || block->kind == VT_STEP_CONDITIONAL)) {
        if (block)
            fail(e, VT_STEP_MISMATCH);
        return;
    }
    if (G_UNLIKELY(e->has_next_mode | e->has_next_root))
        arrive(e, ip);
    go_to(e, ip);
    if (G_UNLIKELY(waiting != 1)) {
        e->tnt = 1;
        take_tnt(e, waiting);
        /* The flow has got past this TIP, and the scan must not go back to it. */
        if (e->state == VT_LOST) {
            e->scan.at += vt_ip_packet_size(*e->at >> 5);
            e->scan.dropped_tnt = true;
        }
    }
}

/* A direct branch ends the trace if it goes where the TIP.PGD says. Under erratum SKL014 the packet
 * may not say, and then the filter tells. */
static bool leaves(const struct vt_fast *e, const struct vt_block *block,
                   const struct vt_packet *pgd)
{
    const struct vt_pt_params *params = &e->flow->book->params;
    bool direct = block->kind == VT_STEP_JUMP || block->kind == VT_STEP_CALL;

    if (block->kind >= VT_STEP_CONDITIONAL)
        return true;
    if (pgd->ip_bytes)
        return (direct ? block->target_ip : block->next_ip) == e->last_ip;
    return block->kind == VT_STEP_SET_CR3 ||
           (direct && e->flow->errata.skl014 && vt_pt_params_filter_out(params, block->target_ip));
}

/* Under erratum SKD022, a VM entry that ends the trace has a FUP, as if it had not run. */
static struct vt_block *entry_at_fup(const struct vt_fast *e)
{
    const struct vt_flow *flow = e->flow;
    struct vt_space *space = vt_flow_space_for(flow, e->ip);
    uint8_t bytes[3];

    if (!flow->errata.skd022 || e->in_guest ||
        vt_image_read(flow->book->image, space, e->ip, bytes, sizeof bytes) < sizeof bytes ||
        bytes[0] != 0x0f || bytes[1] != 0x01 || (bytes[2] != 0xc2 && bytes[2] != 0xc3))
        return NULL;
    return vt_blocks_get(flow->book->blocks, space, e->ip, e->mode);
}

static void take_pgd(struct vt_fast *e, const struct vt_packet *packet)
{
    if (e->in_event) {
        struct vt_block *entry = entry_at_fup(e);

        if (entry)
            run(e, entry);
        turn_off(e, entry ? 0 : e->ip);
        return;
    }
    for (unsigned hops = 0; hops < VT_FLOW_MAX_DIRECT_BLOCKS; hops++) {
        struct vt_block *block = fetch(e);

        if (!block)
            return;

        /* On some CPUs the filter acts when straight code runs out of the range. */
        int before = packet->ip_bytes ? vt_block_index_of(block, e->last_ip) : 0;

        if (before > 0)
            block = vt_blocks_prefix(e->flow->book->blocks, block, before);
        run_direct(e, block);
        if (leaves(e, block, packet)) {
            turn_off(e, 0);
            return;
        }
    }
    fail(e, VT_STEP_MISMATCH);
}

/* A PIP or VMCS belongs to the next instruction of its own kind, or else to a far branch or an
 * event. Returns whether the flow is now past it. */
static bool bind_to(struct vt_fast *e, enum vt_step_kind kind)
{
    if (e->in_psb || e->in_event)
        return false;
    for (unsigned hops = 0; e->state == VT_ON; hops++) {
        /* A far branch whose TIP was lost is not known to have run. */
        if (vt_scan_is_withheld(e->flow, e->flow->space, e->ip))
            return false;

        struct vt_block *block = fetch(e);

        if (!block || block->kind >= VT_STEP_FAR_JUMP)
            return false;
        run_direct(e, block);
        if (block->kind == kind)
            break;
        if (block->kind >= VT_STEP_CONDITIONAL || hops == VT_FLOW_MAX_DIRECT_BLOCKS)
            return fail(e, VT_STEP_MISMATCH);
    }
    return true;
}

static void take_pip(struct vt_fast *e, const struct vt_packet *packet)
{
    bool is_bound = bind_to(e, VT_STEP_SET_CR3);

    e->in_guest = vt_packet_non_root(packet);
    e->next_root = vt_packet_root(packet);
    e->has_next_root = !is_bound && e->state != VT_LOST;
    if (is_bound)
        vt_flow_set_root(e->flow, e->next_root);
}

/* Under erratum BDM64, the branch just before a transaction's abort may have a wrong target. */
static bool is_astray(const struct vt_fast *e)
{
    const struct vt_flow *flow = e->flow;
    uint64_t ip = e->ip;

    for (unsigned hops = 0; ip != e->last_ip && hops < VT_FLOW_MAX_DIRECT_BLOCKS; hops++) {
        const struct vt_block *block =
            vt_blocks_get(flow->book->blocks, vt_flow_space_for(flow, ip), ip, e->mode);

        if (block && vt_block_index_of(block, e->last_ip) >= 0)
            return false;
        if (!block || block->kind >= VT_STEP_CONDITIONAL)
            return true;
        ip = vt_block_direct_successor(block);
    }
    return ip != e->last_ip;
}

static void take_fup(struct vt_fast *e, const struct vt_packet *packet)
{
    /* With event tracing, a MODE.Exec and a FUP say where interrupts were masked or unmasked. */
    e->fup_is_status |= e->has_next_mode;
    if (e->in_psb) {
        e->psb_ip = e->last_ip;
        e->psb_has_ip = packet->ip_bytes;
    } else if (e->state == VT_OVERFLOWED && packet->ip_bytes) {
        if (vt_errata_is_stray_fup(&e->flow->errata, e->at + packet->size, e->flow->end))
            e->state = VT_OFF;
        else
            turn_on(e, e->last_ip);
    } else if (e->state == VT_ON && (e->in_event || e->tnt != 1 || !packet->ip_bytes)) {
        mismatch(e);
    } else if (e->state == VT_ON) {
        if (e->may_be_astray && is_astray(e))
            go_to(e, e->last_ip);
        if (walk_to(e, e->last_ip) && e->has_next_mode)
            arrive(e, e->ip);
        e->in_event = e->state == VT_ON && !e->fup_is_status;
    }
    e->fup_is_status = e->may_be_astray = false;
}

static void end_psb(struct vt_fast *e)
{
    if (e->state == VT_ON && e->psb_has_ip) {
        if (e->tnt != 1)
            mismatch(e);
        if (e->state != VT_ON || !walk_to(e, e->psb_ip))
            return;
        /* The PSB+ contradicts the mode, so it is no place to go on from. */
        if (e->has_next_mode && e->next_mode != e->mode) {
            e->in_psb = false;
            fail(e, VT_STEP_MISMATCH);
            return;
        }
        arrive(e, e->psb_ip);
    } else if (e->state != VT_ON) {
        arrive(e, e->psb_ip);
        e->just_synced = e->psb_has_ip;
        e->state = VT_OFF;
    }
    e->in_psb = false;
    vt_flow_tick(e->flow, e->clock.tsc);
    vt_flow_may_pause(e->flow);
    e->psb_run = e->flow->n_runs;
}

static void take_ip_packet(struct vt_fast *e, const struct vt_packet *packet)
{
    e->last_ip = vt_ip_expand(e->last_ip, packet->ip_bytes, packet->payload);
    if (packet->type == VT_PACKET_FUP)
        take_fup(e, packet);
    else if (packet->type == VT_PACKET_TIP_PGD && e->state == VT_ON && e->tnt == 1)
        take_pgd(e, packet);
    else if (packet->type == VT_PACKET_TIP_PGD && e->state == VT_OVERFLOWED)
        e->state = VT_OFF;
    else if (packet->type == VT_PACKET_TIP && e->state == VT_ON && packet->ip_bytes)
        take_tip(e, e->last_ip);
    /* Under erratum SKD010 the FUP after an OVF is dropped, and a TIP is the first sign of life. */
    else if (packet->ip_bytes && ((packet->type == VT_PACKET_TIP_PGE && e->state != VT_ON) ||
                                  (packet->type == VT_PACKET_TIP && e->state == VT_OVERFLOWED)))
        turn_on(e, e->last_ip);
    else if (packet->type == VT_PACKET_TIP_PGE)
        fail(e, VT_STEP_MISMATCH);
    else
        mismatch(e);
}

__attribute__((always_inline)) static inline void take_packet(struct vt_fast *e,
                                                              const struct vt_packet *packet)
{
    if (e->just_synced && packet->type > VT_PACKET_PAD && packet->type < VT_PACKET_TSC &&
        packet->type != VT_PACKET_MODE_EXEC) {
        e->just_synced = false;
        if (packet->type != VT_PACKET_TIP_PGE) {
            e->state = VT_ON;
            vt_flow_event(e->flow, VT_STEP_RESUME, e->ip);
        }
    }
    switch (packet->type) {
    case VT_PACKET_TNT_8:
    case VT_PACKET_TNT_64:
        if (e->state == VT_ON && e->tnt == 1 && !e->in_event)
            take_tnt(e, packet->payload);
        else if (e->state != VT_OVERFLOWED)
            mismatch(e);
        return;
    case VT_PACKET_TIP ... VT_PACKET_FUP:
        take_ip_packet(e, packet);
        return;
    case VT_PACKET_MODE_EXEC:
        e->has_next_mode = true;
        e->next_mode = packet->payload;
        return;
    case VT_PACKET_PIP:
        if (e->tnt != 1)
            mismatch(e);
        else
            take_pip(e, packet);
        return;
    case VT_PACKET_VMCS:
        bind_to(e, VT_STEP_SET_VMCS);
        return;
    case VT_PACKET_PSB:
        e->in_psb = true;
        e->psb_has_ip = false;
        e->last_ip = 0;
        return;
    case VT_PACKET_PSBEND:
        if (e->in_psb)
            end_psb(e);
        return;
    case VT_PACKET_OVF:
        if (e->tnt != 1) {
            mismatch(e);
            return;
        }
        if (e->in_psb)
            arrive(e, 0);
        vt_flow_event(e->flow, VT_STEP_GAP, 0);
        forget(e, VT_OVERFLOWED);
        e->last_ip = 0;
        return;
    case VT_PACKET_TSC ... VT_PACKET_CBR:
        e->has_cycles |= packet->type == VT_PACKET_CYC;
        vt_pt_clock_apply(&e->clock, packet);
        if (!e->in_psb)
            vt_flow_tick(e->flow, e->clock.tsc);
        return;
    case VT_PACKET_BAD:
        lose_track(e);
        return;
    default:
        /* While tracing is off, a MODE.TSX has no FUP. */
        if (!e->in_psb && (e->state == VT_ON || e->just_synced)) {
            e->fup_is_status |= packet->has_fup;
            e->may_be_astray |=
                packet->type == VT_PACKET_MODE_TSX && !packet->has_fup && e->flow->errata.bdm64;
        }
    }
}

static void resume(struct vt_fast *e)
{
    bool is_found = vt_scan_resume(e->flow, &e->scan);

    e->at = e->scan.at;
    if (is_found) {
        e->last_ip = e->scan.last_ip;
        e->mode = e->scan.mode;
        e->in_guest = e->scan.in_guest;
        e->psb_run = e->flow->n_runs;
        turn_on(e, e->last_ip);
    }
}

void vt_fast_step(struct vt_fast *e)
{
    if (e->state == VT_LOST) {
        resume(e);
        return;
    }

    struct vt_packet packet = vt_errata_read_packet(&e->flow->errata, e->at, e->flow->end);

    if (packet.type == VT_PACKET_SHORT) {
        e->at = e->flow->end;
        return;
    }
    take_packet(e, &packet);
    if (e->state != VT_LOST)
        e->at += packet.size;
}

/* Each call is compiled for its type alone, and its size need not wait for a table. */
__attribute__((always_inline)) static inline void
take_known(struct vt_fast *e, enum vt_packet_type type, unsigned size_bytes, uint64_t payload)
{
    struct vt_packet packet = {.payload = payload,
                               .type = type,
                               .size = size_bytes,
                               .has_fup = type == VT_PACKET_MODE_TSX};

    take_packet(e, &packet);
    if (e->state != VT_LOST)
        e->at += size_bytes;
}

bool vt_fast_take_status(struct vt_fast *e, const uint8_t *last)
{
    /* Their first two bytes, read as one number. The MODEs are for no transaction and 64 bits. */
    enum {
        CBR = 0x0302,
        PSBEND = 0x2302,
        PIP = 0x4302,
        PSB = 0x8202,
        VMCS = 0xc802,
        MODE_EXEC = 0x0199,
        MODE_TSX = 0x2099
    };
    const uint8_t *first = e->at;

    while (e->at <= last && e->state != VT_LOST && !vt_flow_must_pause(e->flow)) {
        uint64_t bytes = vt_load_u64(e->at += count_pads(e->at)), payload = bytes >> 16;
        uint16_t opcode = bytes;

        if (opcode == PIP)
            take_known(e, VT_PACKET_PIP, 8, payload);
        else if (opcode == PSB && !memcmp(e->at, vt_psb, VT_PSB_BYTES))
            take_known(e, VT_PACKET_PSB, VT_PSB_BYTES, 0);
        else if (opcode == MODE_TSX)
            take_known(e, VT_PACKET_MODE_TSX, 2, 0);
        else if (opcode == MODE_EXEC)
            take_known(e, VT_PACKET_MODE_EXEC, 2, VT_MODE_64);
        else if (opcode == VMCS)
            take_known(e, VT_PACKET_VMCS, 7, payload << 24 >> 24);
        else if (opcode == CBR)
            take_known(e, VT_PACKET_CBR, 4, (uint16_t)payload);
        else if (opcode == PSBEND)
            take_known(e, VT_PACKET_PSBEND, 2, 0);
        else if (*e->at)
            break;
    }
    return e->at != first;
}

/* Where a stream just ends, nothing shows that the instructions after its last packet ran. */
static void finish(struct vt_fast *e)
{
    if (e->just_synced)
        turn_on(e, e->ip);

    /* A branch whose TIP is cut off may have had a PIP, or TNT bits after it. */
    bool has_branched = !e->in_event && (e->tnt != 1 || (e->has_next_root && !e->in_psb));
    struct vt_block *block = e->state == VT_ON && has_branched ? walk(e) : NULL;

    if (block)
        run(e, block);
    if (e->state == VT_ON)
        turn_off(e, 0);
}

static void *create(struct vt_flow *flow)
{
    struct vt_fast *e = g_new0(struct vt_fast, 1);

    e->flow = flow;
    e->at = vt_packet_find_psb(flow->begin, flow->end) ?: flow->end;
    e->mode = VT_MODE_64;
    forget(e, VT_OFF);
    vt_pt_clock_init(&e->clock, &flow->book->params, flow->near_tsc);
    return e;
}

static void decode_together(struct vt_flow *const *flows, unsigned count)
{
    struct vt_fast *engines[VT_FLOW_MAX_TOGETHER];

    for (unsigned i = 0; i < count; i++) {
        engines[i] = flows[i]->engine;
        engines[i]->psb_run = flows[i]->n_runs;
    }
    vt_decode_cache_follow(flows[0]->book->cache, engines, count);
}

static bool decode(void *engine)
{
    struct vt_fast *e = engine;

    for (; e->at < e->flow->end; vt_fast_step(e))
        if (vt_flow_must_pause(e->flow))
            return true;
    finish(e);
    return false;
}

const struct vt_engine_ops vt_fast_engine = {create, decode, g_free, decode_together};
