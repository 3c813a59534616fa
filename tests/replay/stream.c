#include "tests/replay/stream.h"

#include <string.h>

#define PSB_SPACING_BYTES 4096
#define HOST_CR3 0x7000
#define HOST_IP UINT64_C(0xffffffffc0de0000)
#define HOST_PIECE_BYTES 64
#define BUS_RATIO 30

enum {
    TIP_PGD = 0x01,
    TIP = 0x0d,
    TIP_PGE = 0x11,
    FUP = 0x1d,
    SIGN_EXTENDED = 3 << 5
};

static void put(struct stream *stream, const void *bytes, size_t size)
{
    size_t offset = stream->head & (stream->size_bytes - 1);
    size_t kept = MIN(size, stream->limit - stream->head);
    size_t first = MIN(kept, stream->size_bytes - offset);

    memcpy(stream->buffer + offset, bytes, first);
    if (first < kept)
        memcpy(stream->buffer, (const uint8_t *)bytes + first, kept - first);
    stream->head += kept;
}

/* An opcode of one or two bytes, and its payload. */
static void put_packet(struct stream *stream, unsigned opcode, uint64_t payload, size_t size)
{
    uint8_t bytes[10] = {opcode >> 8, opcode};
    bool is_short = opcode <= 0xff;

    memcpy(bytes + 2, &payload, sizeof payload);
    put(stream, bytes + is_short, 2 - is_short + size);
}

static void put_ip(struct stream *stream, unsigned opcode, uint64_t ip)
{
    put_packet(stream, opcode | SIGN_EXTENDED, ip, 6);
}

static void put_pip(struct stream *stream, bool in_guest)
{
    put_packet(stream, 0x0243, (in_guest ? GUEST_CR3 : HOST_CR3) >> 5 << 1 | in_guest, 6);
}

static void put_time(struct stream *stream, bool in_guest)
{
    uint64_t crystal = stream->tsc / TICKS_PER_CRYSTAL, rest = stream->tsc % TICKS_PER_CRYSTAL;

    put_packet(stream, 0x19, stream->tsc + (in_guest ? stream->vcpu->tsc_offset : 0), 7);
    if (stream->mtc_ticks)
        put_packet(stream, 0x0273, (crystal & 0xffff) | rest << 24, 5);
    put_packet(stream, 0x0203, BUS_RATIO, 2);
}

static uint64_t guest_ip(const struct stream *stream)
{
    return host.flow.pieces[stream->piece].ip;
}

static void put_psb(struct stream *stream, bool in_guest, bool is_on)
{
    stream->psb_head = stream->head;
    put(stream, "\2\x82\2\x82\2\x82\2\x82\2\x82\2\x82\2\x82\2\x82", 16);
    put_time(stream, in_guest);
    put_pip(stream, in_guest);
    put_packet(stream, 0x02c8, stream->vcpu ? 0x1000 + stream->vcpu->index : UINT64_MAX, 5);
    if (is_on) {
        put_packet(stream, 0x99, 1, 1);
        put_ip(stream, FUP, in_guest ? guest_ip(stream) : HOST_IP);
    }
    put_packet(stream, 0x0223, 0, 0);
}

static void put_entry(struct stream *stream)
{
    put_pip(stream, true);
    put_ip(stream, TIP, guest_ip(stream));
}

static void put_exit(struct stream *stream)
{
    put_ip(stream, FUP, guest_ip(stream));
    put_pip(stream, false);
    put_ip(stream, TIP, HOST_IP);
}

static void put_switch_in(struct stream *stream)
{
    put_time(stream, false);
    put_ip(stream, TIP_PGE, HOST_IP);
    stream->base_tsc = stream->tsc;
    stream->flow_tsc = 0;
    stream->next_mtc_tsc =
        stream->mtc_ticks ? (stream->tsc / stream->mtc_ticks + 1) * stream->mtc_ticks : UINT64_MAX;
}

static double ticks_per_byte(const struct stream *stream)
{
    const struct vcpu *vcpu = stream->vcpu;

    return host.tsc_hz /
           MAX(stream->tsc < stream->later_tsc ? vcpu->bytes_per_s : vcpu->later_bytes_per_s, 1);
}

/* A TNT and a TIP of 16 bits, again and again. */
static size_t put_host_piece(struct stream *stream)
{
    uint32_t pairs[HOST_PIECE_BYTES / 4];

    for (size_t i = 0; i < G_N_ELEMENTS(pairs); i++)
        pairs[i] = ((uint32_t)(stream->head + i) * 2654435761u & 0xffff007e) | 0x2d80;
    put(stream, pairs, sizeof pairs);
    return sizeof pairs;
}

/* As far as the next PSB at most. The flow's end leads to its start as an interrupt would. */
static size_t put_guest_pieces(struct stream *stream, double wanted_bytes)
{
    const struct piece *pieces = host.flow.pieces;
    uint64_t begin = pieces[stream->piece].offset;
    uint64_t most = MIN(wanted_bytes, stream->psb_head + PSB_SPACING_BYTES - stream->head);

    do
        stream->piece++;
    while (stream->piece < host.flow.n_pieces && pieces[stream->piece].offset - begin < most);

    size_t size = pieces[stream->piece].offset - begin;

    put(stream, host.flow.bytes + begin, size);
    if (stream->piece == host.flow.n_pieces) {
        put_ip(stream, FUP, guest_ip(stream));
        stream->piece = 0;
        put_ip(stream, TIP, guest_ip(stream));
    }
    return size;
}

static void put_flow(struct stream *stream, uint64_t until_tsc)
{
    bool in_guest = step_finds_guest(&stream->step);
    double until = until_tsc - stream->base_tsc, ticks = ticks_per_byte(stream);

    while (stream->head < stream->limit) {
        if (stream->head - stream->psb_head >= PSB_SPACING_BYTES)
            put_psb(stream, in_guest, true);
        if (stream->flow_tsc >= until)
            break;
        stream->flow_tsc +=
            ticks * (in_guest ? put_guest_pieces(stream, (until - stream->flow_tsc) / ticks)
                              : put_host_piece(stream));
    }
}

/* The kernel turns tracing on and off in an interrupt, so in the host. */
void stream_start(struct stream *stream, uint64_t tsc)
{
    stream->tsc = tsc;
    stream->step = step_after(stream->vcpu, tsc);
    if (!stream->has_started) {
        stream->piece = stream->vcpu ? host.flow.n_pieces * stream->vcpu->index / host.n_vcpus : 0;
        put_psb(stream, false, false);
    }
    stream->has_started = true;
    if (step_finds_running(&stream->step))
        put_switch_in(stream);
    if (step_finds_guest(&stream->step))
        put_entry(stream);
}

void stream_stop(struct stream *stream)
{
    if (step_finds_guest(&stream->step))
        put_exit(stream);
    if (step_finds_running(&stream->step))
        put_packet(stream, TIP_PGD, 0, 0);
}

static void put_step(struct stream *stream, enum step_kind kind)
{
    switch (kind) {
    case STEP_SWITCH_IN:
        put_switch_in(stream);
        break;
    case STEP_ENTRY:
        put_entry(stream);
        break;
    case STEP_EXIT:
        put_exit(stream);
        break;
    case STEP_SWITCH_OUT:
        put_packet(stream, TIP_PGD, 0, 0);
    }
}

bool stream_run(struct stream *stream, uint64_t until_tsc)
{
    while (stream->tsc < until_tsc && stream->head < stream->limit) {
        bool is_running = step_finds_running(&stream->step);
        uint64_t tsc = MIN(stream->step.tsc, until_tsc);

        if (is_running) {
            tsc = MIN(tsc, stream->next_mtc_tsc);
            put_flow(stream, tsc);
        }
        if (stream->head == stream->limit)
            break;
        stream->tsc = tsc;
        if (is_running && tsc == stream->next_mtc_tsc) {
            put_packet(stream, 0x59, tsc / stream->mtc_ticks, 1);
            stream->next_mtc_tsc += stream->mtc_ticks;
        }
        if (tsc == stream->step.tsc) {
            enum step_kind kind = stream->step.kind;

            put_step(stream, kind);
            step_advance(&stream->step);
            if (kind == STEP_SWITCH_OUT)
                return true;
        }
    }
    return false;
}

uint64_t stream_ticks_for(const struct stream *stream, uint64_t size_bytes)
{
    if (!stream->vcpu)
        return host.tsc_hz;

    double mtc_bytes = stream->mtc_ticks ? 2.0 / stream->mtc_ticks : 0;

    return size_bytes / (1 / ticks_per_byte(stream) + mtc_bytes);
}
