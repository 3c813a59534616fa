#include "decoder/pt/stream-writer.h"

#include <glib.h>

/* A decoder that meets an error loses all up to the next PSB. */
#define PSB_SPACING_BYTES 2048

#define LEAST_CAPACITY_BYTES 4096

/* It doubles, but only as far as a chunk usually gets: a PSB comes soon after `most_bytes`. */
static void grow(struct vt_stream_writer *out, size_t needed_bytes)
{
    size_t enough_bytes = out->most_bytes + out->most_bytes / 15;

    out->capacity = MAX(2 * needed_bytes, LEAST_CAPACITY_BYTES);
    if (needed_bytes <= enough_bytes)
        out->capacity = MIN(out->capacity, enough_bytes);
    out->buffer = g_realloc(out->buffer, out->capacity);
}

/* Where the next `size` bytes go. */
static inline uint8_t *room_for(struct vt_stream_writer *out, size_t size)
{
    if (G_UNLIKELY(out->chunk.size_bytes + size > out->capacity))
        grow(out, out->chunk.size_bytes + size);
    return out->buffer + out->chunk.size_bytes;
}

void vt_stream_writer_copy(struct vt_stream_writer *out, const uint8_t *bytes, size_t size)
{
    memcpy(room_for(out, size), bytes, size);
    out->chunk.size_bytes += size;
}

/* An opcode of one or two bytes, and its payload. */
static inline void put(struct vt_stream_writer *out, unsigned opcode, uint64_t payload, size_t size)
{
    uint8_t *at = room_for(out, 2 + sizeof payload);
    size_t opcode_bytes = opcode > 0xff ? 2 : 1;

    at[0] = opcode >> 8;
    at[opcode_bytes - 1] = opcode;
    memcpy(at + opcode_bytes, &payload, sizeof payload);
    out->chunk.size_bytes += opcode_bytes + size;
}

/* Never against the last IP, so that no decoder needs one from before a seam. */
void vt_stream_writer_ip(struct vt_stream_writer *out, unsigned opcode, uint64_t ip)
{
    unsigned ip_bytes = vt_ip_expand(0, 3, ip) == ip ? 3 : 6;

    put(out, opcode | ip_bytes << 5, ip, vt_ip_packet_size(ip_bytes) - 1);
    out->last_ip = ip;
}

void vt_stream_writer_time(struct vt_stream_writer *out, const struct vt_pt_clock *clock)
{
    put(out, 0x19, clock->tsc, 7);
    if (clock->tied)
        put(out, 0x0273, vt_pt_clock_tma(clock), 5);
    if (clock->bus_ratio != out->bus_ratio)
        put(out, 0x0203, clock->bus_ratio, 2);
    out->bus_ratio = clock->bus_ratio;
}

void vt_stream_writer_root(struct vt_stream_writer *out, uint64_t root)
{
    put(out, 0x0243, root >> 5 << 1 | 1, 6);
}

static void put_state(struct vt_stream_writer *out, const struct vt_cpu_state *state)
{
    vt_stream_writer_time(out, &state->clock);
    vt_stream_writer_root(out, state->root);
    put(out, 0x99, state->mode, 1);
}

static void put_psb(struct vt_stream_writer *out, uint64_t tsc)
{
    if (!out->chunk.size_bytes)
        out->chunk.begin_tsc = tsc;
    out->psb_offset = out->chunk.size_bytes;
    out->bus_ratio = 0;
    vt_stream_writer_copy(out, vt_psb, VT_PSB_BYTES);
}

static void hand_over(struct vt_stream_writer *out, enum vt_chunk_joint joint)
{
    if (out->chunk.size_bytes) {
        out->chunk.bytes = out->buffer;
        out->fn(out->context, &out->chunk);
        out->chunk.size_bytes = 0;
        out->chunk.joint = joint;
    } else if (joint == VT_CHUNK_AFTER_GAP) {
        out->chunk.joint = joint;
    }
}

void vt_stream_writer_enter(struct vt_stream_writer *out, const struct vt_cpu_state *state,
                            uint64_t ip)
{
    if (out->chunk.size_bytes >= out->usual_bytes)
        hand_over(out, VT_CHUNK_FRESH);
    /* A process whose code is missing must not cost the next one its flow. Under PAE paging two
     * processes can differ in bits 11:5 alone, so all bits count. */
    if (!out->chunk.size_bytes || out->chunk.size_bytes - out->psb_offset >= PSB_SPACING_BYTES ||
        state->root != out->entered_root) {
        put_psb(out, state->clock.tsc);
        vt_stream_writer_time(out, &state->clock);
        put(out, 0x0223, 0, 0);
    }
    put_state(out, state);
    vt_stream_writer_ip(out, VT_OPCODE_TIP_PGE, ip);
    out->entered_root = state->root;
    out->enabled = true;
}

void vt_stream_writer_leave(struct vt_stream_writer *out, uint64_t tsc)
{
    put(out, VT_OPCODE_TIP_PGD, 0, 0);
    out->chunk.end_tsc = tsc;
    out->enabled = false;
}

void vt_stream_writer_sync(struct vt_stream_writer *out, const struct vt_cpu_state *state,
                           uint64_t ip)
{
    out->chunk.end_tsc = state->clock.tsc;
    if (out->chunk.size_bytes >= out->most_bytes)
        hand_over(out, VT_CHUNK_CONTINUES);
    put_psb(out, state->clock.tsc);
    put_state(out, state);
    vt_stream_writer_ip(out, VT_OPCODE_FUP, ip);
    put(out, 0x0223, 0, 0);
}

void vt_stream_writer_cut(struct vt_stream_writer *out, enum vt_chunk_joint joint, uint64_t tsc)
{
    if (out->enabled) {
        put(out, 0x02f3, 0, 0);
        /* libipt reports an OVF only once it has seen what follows. */
        put_psb(out, tsc);
        put(out, 0x0223, 0, 0);
        out->chunk.end_tsc = tsc;
        out->enabled = false;
    }
    hand_over(out, joint);
}

void vt_stream_writer_release(struct vt_stream_writer *out)
{
    if (out->enabled)
        return;
    hand_over(out, VT_CHUNK_FRESH);
    g_clear_pointer(&out->buffer, g_free);
    out->capacity = 0;
}
