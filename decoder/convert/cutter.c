#include "decoder/convert/cutter.h"

#include "decoder/pt/clock.h"

struct cutter {
    const struct vt_foreign_recording *recording;
    vt_chunk_fn *fn;
    void *context;

    GByteArray *pending;
    struct vt_chunk chunk;
    struct vt_cut cut;
    bool has_lost;       /* since the last chunk */
    bool ends_in_packet; /* that chunk does */
};

static void read_packets(struct cutter *cutter)
{
    struct vt_chunk *chunk = &cutter->chunk;
    const uint8_t *at = chunk->bytes, *end = at + chunk->size_bytes;
    struct vt_pt_clock clock;

    vt_pt_clock_init(&clock, &cutter->recording->info->params, cutter->recording->near_tsc);
    chunk->begin_tsc = 0;
    while (at && at < end) {
        struct vt_packet packet = vt_packet_read(at, end);

        vt_pt_clock_apply(&clock, &packet);
        chunk->begin_tsc = chunk->begin_tsc ?: clock.tsc;
        cutter->cut.has_flow |= packet.ip_bytes != 0;
        cutter->ends_in_packet = packet.type == VT_PACKET_SHORT;
        at = packet.size ? at + packet.size : vt_packet_find_psb(at + 1, end);
    }
    chunk->end_tsc = MAX(clock.tsc, chunk->begin_tsc);
}

static void hand_over(struct cutter *cutter, const uint8_t *bytes, size_t size)
{
    struct vt_chunk *chunk = &cutter->chunk;
    struct vt_cut *cut = &cutter->cut;

    chunk->bytes = bytes;
    chunk->size_bytes = size;
    read_packets(cutter);
    cutter->fn(cutter->context, chunk);
    if (!cut->has_chunks) {
        cut->lacks_start = cutter->has_lost;
        cut->begin_tsc = chunk->begin_tsc;
    }
    cut->has_chunks = true;
    cut->end_tsc = MAX(cut->end_tsc, chunk->end_tsc);
    cutter->has_lost = false;
}

/* Returns where it stopped, which is before `to` if a packet may go on in bytes that are to come.
 */
static const uint8_t *skip(struct cutter *cutter, const uint8_t *from, const uint8_t *to,
                           bool is_more_to_come)
{
    const uint8_t *rest = vt_packet_skip_time(from, to);

    if (rest == to || (is_more_to_come && vt_packet_read(rest, to).type == VT_PACKET_SHORT))
        return rest;
    cutter->cut.skipped_bytes += to - from;
    cutter->has_lost = true;
    return to;
}

/* Hands over the pending bytes; all of them, or all whole chunks. */
static void cut_pending(struct cutter *cutter, bool all)
{
    if (!cutter->pending->len)
        return;

    const uint8_t *at = cutter->pending->data, *end = at + cutter->pending->len;

    for (const uint8_t *psb; at < end;) {
        /* The last bytes may be the start of one. */
        if (!(psb = vt_packet_find_psb(at, end))) {
            at = skip(cutter, at, all ? end : end - MIN(end - at, VT_PSB_BYTES), !all);
            break;
        }
        at = skip(cutter, at, psb, false);

        const uint8_t *next = end - at > VT_CHUNK_USUAL_BYTES
                                  ? vt_packet_find_psb(at + VT_CHUNK_USUAL_BYTES, end)
                                  : NULL;
        size_t size = MIN((next ?: end) - at, VT_CHUNK_MAX_BYTES);

        if (!next && !all && size < VT_CHUNK_MAX_BYTES)
            break;
        hand_over(cutter, at, size);
        at += size;
        cutter->chunk.joint = at == next ? VT_CHUNK_CONTINUES : VT_CHUNK_AFTER_GAP;
    }
    g_byte_array_remove_range(cutter->pending, 0, at - cutter->pending->data);
}

struct vt_cut vt_stream_cut(const struct vt_foreign_recording *recording,
                            const struct vt_recorded_stream *stream, vt_chunk_fn *fn, void *context)
{
    g_autoptr(GByteArray) pending = g_byte_array_new();
    struct cutter cutter = {recording, fn, context, pending, .chunk.vcpu = stream->vcpu};

    for (unsigned i = 0; i < stream->segments->len; i++) {
        const struct vt_import_segment *segment =
            &g_array_index(stream->segments, struct vt_import_segment, i);

        if (segment->after_loss) {
            cut_pending(&cutter, true);
            cutter.has_lost = true;
        }
        for (size_t at = 0, size; at < segment->size_bytes; at += size) {
            size = MIN(segment->size_bytes - at, 8 * VT_CHUNK_USUAL_BYTES);
            g_byte_array_append(pending, segment->bytes + at, size);
            cut_pending(&cutter, false);
        }
    }
    cut_pending(&cutter, true);
    cutter.cut.lacks_end = cutter.has_lost || cutter.ends_in_packet || stream->ends_in_loss;
    return cutter.cut;
}
