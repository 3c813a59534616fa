#include "decoder/convert/snapshots.h"

#include "decoder/pt/packet.h"

#define HASH_FACTOR UINT64_C(0x9e3779b97f4a7c15)

struct overlap {
    size_t size_bytes; /* at the start of the new snapshot; 0 if there is none */
    bool is_certain;
};

/* perf pads a snapshot with zeros, which cannot be told from the trace's own. */
static size_t unpadded_size(const uint8_t *bytes, size_t size)
{
    while (size && !bytes[size - 1])
        size--;
    return size;
}

/* How much of a PSB+ it takes to tell it from the others: up to its TSC, or else all of it. The
 * zeros at the end of a TSC are left out, as they are from the last snapshot. */
static size_t telling_size(struct vt_bytes from_psb)
{
    const uint8_t *at = from_psb.data, *end = at + from_psb.size;

    while (at < end) {
        struct vt_packet packet = vt_packet_read(at, end);

        if (!packet.size)
            break;
        at += packet.size;
        if (packet.type == VT_PACKET_TSC || packet.type == VT_PACKET_PSBEND)
            return unpadded_size(from_psb.data, at - from_psb.data);
    }
    return SIZE_MAX;
}

/* The longest end of `last` with which `next` starts. A trace without times can repeat itself, and
 * then several fit. Two rolling hashes keep the search linear. */
static struct overlap find_common_end(struct vt_bytes last, struct vt_bytes next)
{
    size_t least = telling_size(next), longest = 0, n_fitting = 0;
    uint64_t start_hash = 0, end_hash = 0, power = 1;

    for (size_t size = 1; size <= MIN(last.size, next.size); size++) {
        start_hash = start_hash * HASH_FACTOR + next.data[size - 1];
        end_hash += last.data[last.size - size] * power;
        power *= HASH_FACTOR;
        if (start_hash == end_hash && size >= least) {
            longest = size;
            n_fitting++;
        }
    }
    if (memcmp(last.data + last.size - longest, next.data, longest) != 0)
        return (struct overlap){0};
    return (struct overlap){longest, n_fitting == 1};
}

static struct vt_bytes from_first_psb(struct vt_bytes bytes)
{
    const uint8_t *psb = vt_packet_find_psb(bytes.data, bytes.data + bytes.size);

    return vt_bytes_slice(bytes, psb ? (size_t)(psb - bytes.data) : bytes.size, SIZE_MAX);
}

/* Until the ring first wraps, a snapshot has only what is new. So the first whole ring can start
 * before the snapshot that precedes it. */
static struct overlap find_within(struct vt_bytes last, struct vt_bytes next)
{
    const uint8_t *found =
        telling_size(last) <= last.size ? memmem(next.data, next.size, last.data, last.size) : NULL;

    return (struct overlap){found ? found + last.size - next.data : 0, found};
}

void vt_stream_add_snapshot(struct vt_recorded_stream *stream, struct vt_bytes snapshot)
{
    if (!unpadded_size(snapshot.data, snapshot.size))
        return;

    GArray *segments = stream->segments;
    struct vt_bytes last = {stream->snapshot.data,
                            unpadded_size(stream->snapshot.data, stream->snapshot.size)};
    struct vt_bytes next = from_first_psb(snapshot), news = snapshot;
    struct overlap overlap = {0};

    if (segments->len)
        overlap = find_common_end(last, next);
    if (segments->len && !overlap.size_bytes)
        overlap = find_within(from_first_psb(last), next);
    if (overlap.size_bytes)
        news = vt_bytes_slice(next, overlap.size_bytes, SIZE_MAX);
    if (overlap.is_certain) {
        struct vt_import_segment *before =
            &g_array_index(segments, struct vt_import_segment, segments->len - 1);

        before->size_bytes = unpadded_size(before->bytes, before->size_bytes);
    }

    struct vt_import_segment segment = {news.data, news.size, segments->len && !overlap.is_certain};

    g_array_append_val(segments, segment);
    stream->snapshot = snapshot;
}
