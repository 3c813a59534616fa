#include "decoder/pt/sieve.h"

#include "decoder/pt/psb.h"
#include "decoder/pt/skim.h"
#include "decoder/pt/stream-writer.h"

/* Enough for any PSB+ to be read in one piece. */
#define CARRY_BYTES (2 * VT_PSB_PLUS_MAX_BYTES)

/* What the next FUP in the target's stream is. */
enum fup_role {
    FUP_EVENT,   /* an interrupt or an exit, whose TIP follows */
    FUP_KEPT,    /* the place of a packet that was kept */
    FUP_DROPPED, /* the place of one that was not */
};

struct vcpu {
    struct vt_stream_writer out;
    struct vt_guest_clock clock;
};

struct vt_sieve {
    struct vt_sieve_hooks hooks;
    enum vt_scope scope;
    GHashTable *vcpus;
    bool follows_thread;
    size_t chunk_limit_bytes; /* 0 if there is none */
    struct vcpu *last_vcpu;   /* that had a span */

    /* The input. */
    struct vt_cpu_state state;
    uint64_t last_ip, vmcs;
    bool non_root;
    bool enabled;  /* PacketEn; within a span, it stays false until the entry's own TIP */
    bool resuming; /* a PSB+ gave the IP, unless a TIP.PGE comes next (erratum BDM70) */
    enum fup_role next_fup;
    bool has_junk_byte;
    bool by_guest_clock; /* no TSC packet of the host's has come since a guest's set the time */

    /* Set while we look for a PSB. */
    const char *loss;
    uint64_t loss_tsc;
    bool loss_is_real;

    /* The span, while non_root is set. */
    bool owner_asked;
    enum vt_owner_kind owner;
    struct vcpu *vcpu; /* if it is the target's */
    uint64_t span_tsc;
    bool in_event; /* the output ends in a FUP that waits for its TIP */

    const uint8_t *ahead, *ahead_end; /* the input after the packet in hand */
    uint8_t carry[2 * CARRY_BYTES];
    size_t carried;
};

static void vcpu_free(void *pointer)
{
    struct vcpu *vcpu = pointer;

    g_free(vcpu->out.buffer);
    g_free(vcpu);
}

struct vt_sieve *vt_sieve_new(const struct vt_pt_params *params, enum vt_scope scope,
                              uint64_t begin_tsc, const struct vt_sieve_hooks *hooks)
{
    struct vt_sieve *sieve = g_new0(struct vt_sieve, 1);

    sieve->hooks = *hooks;
    sieve->scope = scope;
    sieve->vcpus = g_hash_table_new_full(NULL, NULL, NULL, vcpu_free);
    sieve->loss = VT_GAP_NO_SYNC;
    sieve->loss_tsc = begin_tsc;
    sieve->state.mode = VT_MODE_64;
    vt_pt_clock_init(&sieve->state.clock, params, begin_tsc);
    return sieve;
}

void vt_sieve_free(struct vt_sieve *sieve)
{
    g_hash_table_unref(sieve->vcpus);
    g_free(sieve);
}

static struct vcpu *vcpu_of(struct vt_sieve *sieve, unsigned index)
{
    struct vcpu *vcpu = g_hash_table_lookup(sieve->vcpus, GUINT_TO_POINTER(index));

    if (!vcpu) {
        vcpu = g_new0(struct vcpu, 1);
        vcpu->out = (struct vt_stream_writer){
            .chunk.vcpu = index,
            .usual_bytes = sieve->chunk_limit_bytes * 3 / 4 ?: VT_CHUNK_USUAL_BYTES,
            .most_bytes = sieve->chunk_limit_bytes * 15 / 16 ?: 2 * VT_CHUNK_USUAL_BYTES,
            .fn = sieve->hooks.chunk,
            .context = sieve->hooks.context};
        g_hash_table_insert(sieve->vcpus, GUINT_TO_POINTER(index), vcpu);
    }
    return vcpu;
}

void vt_sieve_limit_chunks(struct vt_sieve *sieve, size_t most_bytes)
{
    sieve->chunk_limit_bytes = most_bytes;
}

void vt_sieve_follow_thread(struct vt_sieve *sieve)
{
    sieve->follows_thread = true;
}

void vt_sieve_set_guest_clock(struct vt_sieve *sieve, unsigned vcpu,
                              const struct vt_guest_clock *clock)
{
    vcpu_of(sieve, vcpu)->clock = *clock;
}

struct vt_guest_clock vt_sieve_guest_clock(struct vt_sieve *sieve, unsigned vcpu)
{
    return vcpu_of(sieve, vcpu)->clock;
}

static uint64_t now(const struct vt_sieve *sieve)
{
    return sieve->state.clock.tsc;
}

uint64_t vt_sieve_reached_tsc(const struct vt_sieve *sieve)
{
    return now(sieve);
}

/* The target's stream, if tracing is on in it. */
static struct vt_stream_writer *output(const struct vt_sieve *sieve)
{
    return sieve->vcpu && sieve->vcpu->out.enabled ? &sieve->vcpu->out : NULL;
}

static void cut_all(struct vt_sieve *sieve, enum vt_chunk_joint joint)
{
    GHashTableIter iter;
    void *vcpu;

    g_hash_table_iter_init(&iter, sieve->vcpus);
    while (g_hash_table_iter_next(&iter, NULL, &vcpu))
        vt_stream_writer_cut(&((struct vcpu *)vcpu)->out, joint, now(sieve));
}

/* Frees the chunks of the vCPUs that are not running, if they take more than so much. */
static void release_others(struct vt_sieve *sieve, size_t most_bytes)
{
    GHashTableIter iter;
    size_t held_bytes = 0;
    void *vcpu;

    for (g_hash_table_iter_init(&iter, sieve->vcpus); g_hash_table_iter_next(&iter, NULL, &vcpu);)
        held_bytes += vcpu == sieve->vcpu ? 0 : ((struct vcpu *)vcpu)->out.capacity;
    if (held_bytes <= most_bytes)
        return;
    for (g_hash_table_iter_init(&iter, sieve->vcpus); g_hash_table_iter_next(&iter, NULL, &vcpu);)
        if (vcpu != sieve->vcpu)
            vt_stream_writer_release(&((struct vcpu *)vcpu)->out);
}

void vt_sieve_start_after_gap(struct vt_sieve *sieve)
{
    cut_all(sieve, VT_CHUNK_AFTER_GAP);
}

static void leave(struct vt_sieve *sieve)
{
    vt_stream_writer_leave(&sieve->vcpu->out, now(sieve));
    sieve->in_event = false;
}

/* The time is known to within an MTC period, and an MTC can be late. */
static uint64_t slack(const struct vt_sieve *sieve)
{
    return vt_pt_clock_mtc_ticks(&sieve->state.clock);
}

static void report_dropped_span(struct vt_sieve *sieve)
{
    if (!sieve->owner_asked || sieve->owner == VT_OWNER_TARGET || sieve->owner == VT_OWNER_FOREIGN)
        return;
    if (sieve->owner == VT_OWNER_UNKNOWN)
        cut_all(sieve, VT_CHUNK_AFTER_GAP);
    sieve->hooks.gap(sieve->hooks.context,
                     sieve->owner == VT_OWNER_NESTED ? VT_GAP_NESTED : VT_GAP_UNKNOWN_OWNER,
                     sieve->span_tsc, now(sieve) + slack(sieve));
}

static void end_span(struct vt_sieve *sieve)
{
    if (sieve->in_event)
        leave(sieve);
    report_dropped_span(sieve);
    sieve->owner_asked = sieve->resuming = sieve->enabled = false;
    sieve->next_fup = FUP_EVENT;
    sieve->non_root = false;
}

static void lose(struct vt_sieve *sieve, const char *cause)
{
    if (!sieve->loss || !sieve->loss_is_real) {
        sieve->loss_tsc = sieve->loss ? sieve->loss_tsc : now(sieve);
        sieve->loss = cause;
    }
    sieve->loss_is_real = true;
    end_span(sieve);
    cut_all(sieve, VT_CHUNK_AFTER_GAP);
    sieve->vcpu = NULL;
}

static struct vt_owner owner_now(const struct vt_sieve *sieve)
{
    struct vt_span span = {sieve->vmcs, now(sieve) - slack(sieve) / 2,
                           now(sieve) + slack(sieve) * 3 / 2, sieve->by_guest_clock};

    return sieve->hooks.owner(sieve->hooks.context, &span);
}

static void ask_owner(struct vt_sieve *sieve)
{
    struct vt_owner owner = owner_now(sieve);

    if (sieve->owner_asked && owner.kind == sieve->owner)
        return;
    report_dropped_span(sieve);
    sieve->owner_asked = true;
    sieve->owner = owner.kind;
    sieve->span_tsc = now(sieve);
    sieve->vcpu = owner.kind == VT_OWNER_TARGET ? vcpu_of(sieve, owner.vcpu) : NULL;
    if (sieve->vcpu && sieve->vcpu->out.chunk.turn != owner.turn) {
        vt_stream_writer_cut(&sieve->vcpu->out, VT_CHUNK_FRESH, now(sieve));
        sieve->vcpu->out.chunk.turn = owner.turn;
    }
    if (sieve->vcpu && sieve->vcpu != sieve->last_vcpu && sieve->chunk_limit_bytes) {
        release_others(sieve, sieve->chunk_limit_bytes / 2);
        sieve->last_vcpu = sieve->vcpu;
    }
}

static void announce_root(const struct vt_sieve *sieve)
{
    if (sieve->hooks.root)
        sieve->hooks.root(sieve->hooks.context, sieve->state.root, now(sieve));
}

/* The guest is at `ip`, and tracing is off in the output. A span opens only here, so an entry that
 * fails leaves nothing. */
static void enter(struct vt_sieve *sieve, uint64_t ip)
{
    if (!sieve->owner_asked || sieve->owner == VT_OWNER_UNKNOWN)
        ask_owner(sieve);
    if (sieve->vcpu && vt_scope_holds(sieve->scope, ip)) {
        vt_stream_writer_enter(&sieve->vcpu->out, &sieve->state, ip);
        announce_root(sieve);
    }
}

static void on_pip(struct vt_sieve *sieve, const struct vt_packet *packet)
{
    if (sieve->non_root != vt_packet_non_root(packet)) {
        /* An exit from traced code has a FUP, or we cannot tell where the guest stopped. */
        if (output(sieve) && !sieve->in_event) {
            lose(sieve, VT_GAP_BAD_PACKET);
            return;
        }
        end_span(sieve);
        sieve->vcpu = NULL;
    }
    sieve->non_root = vt_packet_non_root(packet);
    sieve->state.root = vt_packet_root(packet);
    if (output(sieve)) {
        vt_stream_writer_root(output(sieve), sieve->state.root);
        announce_root(sieve);
    }
}

/* A PAD takes its place, since two CYCs in a row can pass for erratum SKD007. */
static void drop_packet(const struct vt_sieve *sieve)
{
    vt_stream_writer_copy(output(sieve), &(uint8_t){0}, 1);
}

/* A TIP, TIP.PGE, TIP.PGD or FUP in a guest. Each address is checked against the scope. */
static void on_guest_ip(struct vt_sieve *sieve, const struct vt_packet *packet)
{
    struct vt_stream_writer *out = output(sieve);
    uint64_t ip = sieve->last_ip;
    bool shown = packet->ip_bytes && vt_scope_holds(sieve->scope, ip);

    /* Within a span that is being dropped, a TIP may be a deferred one: no place to start. */
    bool may_enter = sieve->vcpu || !sieve->enabled;

    if (packet->type != VT_PACKET_FUP)
        sieve->enabled = packet->type != VT_PACKET_TIP_PGD;
    if (!out) {
        if (may_enter && sieve->enabled && packet->type != VT_PACKET_FUP && packet->ip_bytes)
            enter(sieve, ip);
    } else if (packet->type == VT_PACKET_FUP && sieve->next_fup == FUP_DROPPED) {
        drop_packet(sieve);
    } else if (packet->type == VT_PACKET_TIP_PGE || (packet->type == VT_PACKET_FUP && !shown)) {
        lose(sieve, VT_GAP_BAD_PACKET);
    } else if (!shown) {
        leave(sieve);
    } else {
        vt_stream_writer_ip(out,
                            packet->type == VT_PACKET_FUP ? VT_OPCODE_FUP
                            : sieve->enabled              ? VT_OPCODE_TIP
                                                          : VT_OPCODE_TIP_PGD,
                            ip);
        sieve->in_event = packet->type == VT_PACKET_FUP && sieve->next_fup == FUP_EVENT;
        out->enabled = sieve->enabled;
        out->chunk.end_tsc = now(sieve);
    }
    sieve->next_fup = FUP_EVENT;
}

/* With Event Trace, a MODE.Exec also tells of a change of RFLAGS.IF, and then a FUP may follow it
 * instead of a TIP. A MODE.TSX has a FUP of its own, unless it is an abort. */
static void on_mode(struct vt_sieve *sieve, const struct vt_packet *packet, const uint8_t *bytes)
{
    bool is_exec = packet->type == VT_PACKET_MODE_EXEC;
    bool is_same = is_exec && sieve->state.mode == (packet->payload & 3);

    if (is_exec)
        sieve->state.mode = packet->payload & 3;
    if (!output(sieve))
        return;
    if (is_same) {
        drop_packet(sieve);
        sieve->next_fup = FUP_DROPPED;
    } else {
        vt_stream_writer_copy(output(sieve), bytes, packet->size);
        sieve->next_fup = packet->has_fup ? FUP_KEPT : FUP_EVENT;
    }
}

/* PTW, EXSTOP and CFE each have an IP bit, which makes the next FUP theirs. We never ask for such
 * packets, but an import can have them. */
static bool binds_fup(const struct vt_packet *packet)
{
    return packet->has_fup || (packet->type == VT_PACKET_CFE && packet->payload & 0x80);
}

/* A guest's TSC has its offset in it, so the clock is set by it only where it has nothing better.
 */
static bool take_guest_tsc(struct vt_sieve *sieve, const struct vcpu *vcpu, uint64_t payload)
{
    struct vt_pt_clock *clock = &sieve->state.clock;
    uint64_t tsc = 0;
    uint64_t doubt =
        vcpu ? vt_guest_clock_to_host(&vcpu->clock, payload, clock->near_tsc, &tsc) : UINT64_MAX;

    sieve->by_guest_clock |= doubt != UINT64_MAX;
    if (doubt)
        return vt_pt_clock_set_roughly(clock, tsc, doubt, sieve->ahead, sieve->ahead_end);
    vt_pt_clock_set(clock, MAX(tsc, clock->tsc));
    return true;
}

static void on_time(struct vt_sieve *sieve, const struct vt_packet *packet, const uint8_t *bytes)
{
    bool exact = packet->type == VT_PACKET_TSC || packet->type == VT_PACKET_TMA;

    if (!exact || !sieve->non_root) {
        sieve->by_guest_clock &= packet->type != VT_PACKET_TSC;
        vt_pt_clock_apply(&sieve->state.clock, packet);
        if (output(sieve))
            vt_stream_writer_copy(output(sieve), bytes, packet->size);
    } else if (packet->type == VT_PACKET_TSC) {
        /* The clock has stopped for a while, as in MWAIT, so the MTCs have lost count. */
        if (!take_guest_tsc(sieve, sieve->vcpu, packet->payload) && slack(sieve))
            lose(sieve, VT_GAP_NO_SYNC);
        else if (output(sieve))
            vt_stream_writer_time(output(sieve), &sieve->state.clock);
    }
}

/* After a loss, a guest's PSB+ can be dated only if we know whose it is without knowing when. */
static bool recover_time(struct vt_sieve *sieve, const struct vt_psb_plus *plus)
{
    struct vt_owner owner = sieve->hooks.owner(sieve->hooks.context,
                                               &(struct vt_span){sieve->vmcs, 0, UINT64_MAX, true});
    struct vcpu *vcpu = owner.kind == VT_OWNER_TARGET ? vcpu_of(sieve, owner.vcpu) : NULL;

    /* Until the host's TMA has been seen, as at the start of a ring, the MTCs mean nothing. */
    if (slack(sieve) && !sieve->state.clock.tied)
        return false;
    return (plus->tsc.type && take_guest_tsc(sieve, vcpu, plus->tsc.payload)) ||
           (!slack(sieve) && now(sieve));
}

static bool take_psb_time(struct vt_sieve *sieve, const struct vt_psb_plus *plus)
{
    struct vt_pt_clock *clock = &sieve->state.clock;

    if (!vt_packet_non_root(&plus->pip)) {
        sieve->by_guest_clock &= !plus->tsc.type;
        vt_pt_clock_apply(clock, &plus->tsc);
        vt_pt_clock_apply(clock, &plus->tma);
    } else if (sieve->loss) {
        if (!recover_time(sieve, plus))
            return false;
    } else if (sieve->vcpu && plus->tsc.type && clock->tied) {
        vt_guest_clock_learn(&sieve->vcpu->clock, plus->tsc.payload, now(sieve), slack(sieve));
        vt_pt_clock_apply(clock, &plus->mtc);
    } else if (plus->tsc.type) {
        take_guest_tsc(sieve, sieve->vcpu, plus->tsc.payload);
    }
    vt_pt_clock_apply(clock, &plus->cbr);
    return true;
}

static void on_psb(struct vt_sieve *sieve, const struct vt_psb_plus *plus)
{
    uint64_t vmcs = plus->vmcs.type ? plus->vmcs.payload << 12 : VT_NO_VMCS;
    bool non_root = vt_packet_non_root(&plus->pip);
    bool was_stale = sieve->follows_thread && sieve->vcpu && vmcs != sieve->vmcs;

    /* The state that it restates must be the one that we have followed. */
    if (!sieve->loss && non_root && (!sieve->non_root || (vmcs != sieve->vmcs && !was_stale)))
        lose(sieve, VT_GAP_BAD_PACKET);
    sieve->vmcs = vmcs;
    if (!sieve->loss && non_root && was_stale && owner_now(sieve).kind != VT_OWNER_TARGET)
        lose(sieve, VT_GAP_BAD_PACKET);
    sieve->has_junk_byte |= plus->needed_junk_byte;
    sieve->last_ip = vt_ip_expand(0, plus->fup.ip_bytes, plus->fup.payload);
    if (!take_psb_time(sieve, plus)) {
        sieve->loss_is_real = true;
        return;
    }
    if (!sieve->loss && !non_root)
        on_pip(sieve, &plus->pip);
    if (plus->mode.type)
        sieve->state.mode = plus->mode.payload;
    sieve->state.root = vt_packet_root(&plus->pip);
    sieve->non_root = non_root;

    if (sieve->loss) {
        if (sieve->loss_is_real)
            sieve->hooks.gap(sieve->hooks.context, sieve->loss, sieve->loss_tsc,
                             MAX(now(sieve) + (non_root ? slack(sieve) : 0), sieve->loss_tsc));
        sieve->loss = NULL;
        sieve->resuming = non_root && plus->fup.ip_bytes;
    } else if (!non_root || !sieve->enabled || !plus->fup.ip_bytes || sieve->in_event) {
        return;
    } else if (!output(sieve)) {
        if (sieve->owner == VT_OWNER_UNKNOWN)
            enter(sieve, sieve->last_ip);
    } else if (vt_scope_holds(sieve->scope, sieve->last_ip)) {
        vt_stream_writer_sync(output(sieve), &sieve->state, sieve->last_ip);
    }
}

static void resume_before(struct vt_sieve *sieve, const struct vt_packet *packet)
{
    enum vt_packet_type type = packet->type;

    if (type == VT_PACKET_PAD || (type >= VT_PACKET_TSC && !binds_fup(packet)))
        return;
    sieve->resuming = false;
    if (type != VT_PACKET_TIP_PGE && type != VT_PACKET_MODE_EXEC) {
        sieve->enabled = true;
        enter(sieve, sieve->last_ip);
    }
}

static void on_packet(struct vt_sieve *sieve, const struct vt_packet *packet, const uint8_t *bytes)
{
    switch (packet->type) {
    case VT_PACKET_TIP:
    case VT_PACKET_TIP_PGE:
    case VT_PACKET_TIP_PGD:
    case VT_PACKET_FUP:
        sieve->last_ip = vt_ip_expand(sieve->last_ip, packet->ip_bytes, packet->payload);
        if (sieve->non_root)
            on_guest_ip(sieve, packet);
        return;
    case VT_PACKET_MODE_EXEC:
    case VT_PACKET_MODE_TSX:
        on_mode(sieve, packet, bytes);
        return;
    case VT_PACKET_TNT_8:
    case VT_PACKET_TNT_64:
        if (output(sieve))
            vt_stream_writer_copy(output(sieve), bytes, packet->size);
        return;
    case VT_PACKET_PIP:
        on_pip(sieve, packet);
        return;
    case VT_PACKET_VMCS:
        if (sieve->non_root)
            lose(sieve, VT_GAP_BAD_PACKET);
        sieve->vmcs = packet->payload << 12;
        return;
    case VT_PACKET_TSC ... VT_PACKET_CBR:
        on_time(sieve, packet, bytes);
        return;
    case VT_PACKET_OVF:
        lose(sieve, VT_GAP_OVERFLOW);
        return;
    case VT_PACKET_BAD:
    case VT_PACKET_PSBEND:
        lose(sieve, VT_GAP_BAD_PACKET);
        return;
    default:
        if (!output(sieve))
            return;
        drop_packet(sieve);
        if (binds_fup(packet))
            sieve->next_fup = FUP_DROPPED;
    }
}

static const uint8_t *skim(struct vt_sieve *sieve, const uint8_t *at, const uint8_t *end,
                           uint64_t half_mask, uint64_t half)
{
    if ((sieve->last_ip & half_mask) != half)
        return at;
    return vt_skim(at, end, half_mask, half, &sieve->last_ip, &sieve->state.clock);
}

/* Drops or copies as much as needs no decision. */
static const uint8_t *pass(struct vt_sieve *sieve, const uint8_t *at, const uint8_t *end)
{
    const uint64_t top = UINT64_C(1) << 63;
    uint64_t mask = sieve->scope == VT_SCOPE_ALL ? 0 : top;
    uint64_t inside = sieve->scope == VT_SCOPE_KERNEL ? top : 0;
    struct vt_stream_writer *out = output(sieve);

    if (!sieve->non_root || (sieve->owner_asked && !sieve->vcpu && sieve->enabled))
        return skim(sieve, at, end, 0, 0);
    if (!out)
        return mask && sieve->vcpu && sieve->enabled ? skim(sieve, at, end, mask, inside ^ top)
                                                     : at;
    if (sieve->in_event || sieve->next_fup != FUP_EVENT || out->last_ip != sieve->last_ip)
        return at;

    const uint8_t *stop = skim(sieve, at, end, mask, inside);

    vt_stream_writer_copy(out, at, stop - at);
    out->last_ip = sieve->last_ip;
    return stop;
}

static const uint8_t *skip_pad(const uint8_t *at, const uint8_t *end)
{
    while (end - at >= 8 && !vt_load_u64(at))
        at += 8;
    if (end - at >= 8)
        return at + __builtin_ctzll(vt_load_u64(at)) / 8;
    while (at < end && !*at)
        at++;
    return at;
}

/* Erratum SKD007: an OVF can come in place of the rest of a CYC. Its first byte then ends the CYC,
 * and its second looks like another. The exit from a guest may be among what was lost. No CPU sends
 * such a pair of CYCs, so this needs no list of models. */
static struct vt_packet find_hidden_overflow(struct vt_packet cyc, const uint8_t *at,
                                             const uint8_t *end)
{
    if (at[cyc.size - 1] != 0x02)
        return cyc;
    if (at + cyc.size == end)
        return (struct vt_packet){.type = VT_PACKET_SHORT};
    return at[cyc.size] == 0xf3 ? (struct vt_packet){.type = VT_PACKET_OVF, .size = cyc.size + 1}
                                : cyc;
}

/* Returns where it stopped for want of more bytes. */
static const uint8_t *sift(struct vt_sieve *sieve, const uint8_t *at, const uint8_t *end)
{
    struct vt_psb_plus plus;

    while (at < end) {
        if (sieve->loss) {
            const uint8_t *psb = vt_packet_find_psb(at, end);
            const uint8_t *next = psb ? psb : end - MIN(end - at, VT_PSB_BYTES - 1);

            sieve->loss_is_real = sieve->loss_is_real || vt_packet_skip_time(at, next) < next;
            if (!psb || end - psb < VT_PSB_BYTES + 2)
                return next;
            at = psb;
        } else {
            at = pass(sieve, at, end);
        }
        if (!*at) {
            at = skip_pad(at, end);
            continue;
        }

        struct vt_packet packet = vt_packet_read(at, end);

        if (packet.type == VT_PACKET_CYC)
            packet = find_hidden_overflow(packet, at, end);

        size_t size = packet.size;

        if (packet.type == VT_PACKET_TMA && sieve->non_root)
            size += sieve->has_junk_byte || vt_packet_tma_is_corrupt(&packet);
        if (packet.type == VT_PACKET_SHORT || size > (size_t)(end - at))
            return at;
        if (sieve->resuming)
            resume_before(sieve, &packet);

        sieve->ahead = at + size;
        sieve->ahead_end = end;
        if (packet.type != VT_PACKET_PSB) {
            on_packet(sieve, &packet, at);
            at += MAX(size, 1);
            continue;
        }
        switch (vt_psb_plus_read(&plus, at, end)) {
        case VT_PSB_SHORT:
            return at;
        case VT_PSB_UNUSABLE:
            lose(sieve, VT_GAP_OVERFLOW);
            at += VT_PSB_BYTES;
            break;
        case VT_PSB_WHOLE:
            sieve->ahead = at += plus.size_bytes;
            on_psb(sieve, &plus);
        }
    }
    return at;
}

void vt_sieve_feed(struct vt_sieve *sieve, const uint8_t *bytes, size_t size_bytes)
{
    const uint8_t *end = bytes + size_bytes;

    while (sieve->carried && bytes < end) {
        size_t added = MIN((size_t)(end - bytes), CARRY_BYTES), total = sieve->carried + added;

        memcpy(sieve->carry + sieve->carried, bytes, added);

        size_t left = sieve->carry + total - sift(sieve, sieve->carry, sieve->carry + total);

        sieve->carried = left > added ? left : 0;
        memmove(sieve->carry, sieve->carry + total - sieve->carried, sieve->carried);
        bytes += left > added ? added : added - left;
    }
    if (bytes < end) {
        bytes = sift(sieve, bytes, end);
        sieve->carried = end - bytes;
        memcpy(sieve->carry, bytes, sieve->carried);
    }
}

void vt_sieve_break(struct vt_sieve *sieve, const char *cause)
{
    sieve->carried = 0;
    lose(sieve, cause);
}

void vt_sieve_finish(struct vt_sieve *sieve, uint64_t end_tsc)
{
    if (!sieve->loss && output(sieve))
        lose(sieve, VT_GAP_NO_SYNC);
    end_span(sieve);
    cut_all(sieve, VT_CHUNK_FRESH);
    sieve->vcpu = NULL;
    release_others(sieve, 0);
    if (sieve->loss && sieve->loss_is_real)
        sieve->hooks.gap(sieve->hooks.context, sieve->loss, sieve->loss_tsc,
                         MAX(end_tsc, sieve->loss_tsc));
}
