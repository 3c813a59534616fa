/* Times are nearly random and all else repeats, so they lie apart, where zstd finds the repeats:
 *
 *   size of the details | each event's head, CPU, reason and address | each event's time
 */

#include "decoder/capture/event-block.h"

#include "decoder/varint.h"

#include <stdbool.h>
#include <zstd.h>

/* An event's head. */
enum {
    KIND_MASK = 0x07,
    HAS_CPU = 0x08,
    HAS_REASON = 0x10,
    HAS_IP = 0x20,
    RESERVED = 0xc0,
};

#define PART_BYTES ((VT_EVENT_BLOCK_MAX_BYTES - VT_VARINT_MAX_BYTES) / 2)

struct vt_event_packer {
    struct vt_event_block block;
    size_t details_bytes, times_bytes;
    uint32_t cpu;
    uint64_t ip; /* the last that was not 0 */
    uint8_t *details, *times;
};

struct vt_event_unpacker {
    ZSTD_DCtx *zstd;
    uint8_t content[VT_EVENT_BLOCK_MAX_BYTES];
};

struct input {
    const uint8_t *at, *end;
};

G_DEFINE_AUTOPTR_CLEANUP_FUNC(ZSTD_CCtx, ZSTD_freeCCtx)

struct vt_event_packer *vt_event_packer_new(void)
{
    struct vt_event_packer *packer = g_new(struct vt_event_packer, 1);

    *packer =
        (struct vt_event_packer){.details = g_malloc(PART_BYTES), .times = g_malloc(PART_BYTES)};
    return packer;
}

void vt_event_packer_free(struct vt_event_packer *packer)
{
    g_free(packer->details);
    g_free(packer->times);
    g_free(packer);
}

static uint8_t *put_details(struct vt_event_packer *packer, uint8_t *at,
                            const struct vt_capture_event *event)
{
    uint8_t *head = at++;

    *head = event->kind;
    if ((uint32_t)event->cpu != packer->cpu) {
        *head |= HAS_CPU;
        packer->cpu = event->cpu;
        at = vt_varint_put(at, packer->cpu);
    }
    if (event->reason >= 0) {
        *head |= HAS_REASON;
        at = vt_varint_put(at, event->reason);
    }
    if (event->ip) {
        *head |= HAS_IP;
        at = vt_varint_put(at, event->ip ^ packer->ip);
        packer->ip = event->ip;
    }
    return at;
}

size_t vt_event_packer_add(struct vt_event_packer *packer, const struct vt_capture_event *events,
                           size_t count)
{
    struct vt_event_block *block = &packer->block;
    uint8_t *details = packer->details + packer->details_bytes;
    uint8_t *times = packer->times + packer->times_bytes;
    const uint8_t *last_details = packer->details + PART_BYTES - VT_EVENT_MAX_BYTES;
    const uint8_t *last_time = packer->times + PART_BYTES - VT_VARINT_MAX_BYTES;
    size_t taken = 0;

    if (count && !block->n_events)
        block->begin_tsc = block->end_tsc = events->tsc;
    for (; taken < count && details <= last_details && times <= last_time; taken++) {
        details = put_details(packer, details, &events[taken]);
        times = vt_varint_put(times, events[taken].tsc - block->end_tsc);
        block->end_tsc = events[taken].tsc;
    }
    block->n_events += taken;
    packer->details_bytes = details - packer->details;
    packer->times_bytes = times - packer->times;
    return taken;
}

size_t vt_event_packer_bytes(const struct vt_event_packer *packer)
{
    return packer->details_bytes + packer->times_bytes;
}

static GVariant *compress(const void *content, size_t content_bytes)
{
    g_autoptr(ZSTD_CCtx) zstd = ZSTD_createCCtx();
    size_t capacity = ZSTD_compressBound(content_bytes);
    void *frame = g_malloc(capacity);

    ZSTD_CCtx_setParameter(zstd, ZSTD_c_compressionLevel, 1);
    ZSTD_CCtx_setParameter(zstd, ZSTD_c_checksumFlag, 1);

    size_t size = ZSTD_compress2(zstd, frame, capacity, content, content_bytes);

    g_assert(!ZSTD_isError(size));
    return g_variant_new_from_data(G_VARIANT_TYPE_BYTESTRING, frame, size, true, g_free, frame);
}

GVariant *vt_event_packer_take_row(struct vt_event_packer *packer, unsigned vcpu)
{
    const struct vt_event_block block = packer->block;
    g_autofree uint8_t *content = g_malloc(VT_VARINT_MAX_BYTES + vt_event_packer_bytes(packer));
    uint8_t *at = vt_varint_put(content, packer->details_bytes);

    at = mempcpy(at, packer->details, packer->details_bytes);
    at = mempcpy(at, packer->times, packer->times_bytes);
    *packer = (struct vt_event_packer){.details = packer->details, .times = packer->times};
    return g_variant_new("(xttt@ay)", (int64_t)vcpu, block.n_events, block.begin_tsc, block.end_tsc,
                         compress(content, at - content));
}

struct vt_event_unpacker *vt_event_unpacker_new(void)
{
    struct vt_event_unpacker *unpacker = g_new(struct vt_event_unpacker, 1);

    unpacker->zstd = ZSTD_createDCtx();
    return unpacker;
}

void vt_event_unpacker_free(struct vt_event_unpacker *unpacker)
{
    ZSTD_freeDCtx(unpacker->zstd);
    g_free(unpacker);
}

/* False if it is cut short, or has more than 64 bits. */
static inline bool take_number(struct input *input, uint64_t *number)
{
    *number = 0;
    for (unsigned shift = 0; input->at < input->end && shift < 64; shift += 7) {
        uint8_t byte = *input->at++;

        *number |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80)
            return shift < 63 || byte <= 1;
    }
    return false;
}

/* `event` comes with the CPU of the one before. */
static inline bool take_details(struct input *details, struct vt_capture_event *event,
                                uint64_t *last_ip)
{
    uint8_t head = *details->at++;
    uint64_t cpu = (uint32_t)event->cpu, reason = 0, changed_bits = 0;

    if (head & RESERVED || (head & KIND_MASK) >= VT_EVENT_UNKNOWN ||
        (head & HAS_CPU && !take_number(details, &cpu)) ||
        (head & HAS_REASON && !take_number(details, &reason)) ||
        (head & HAS_IP && !take_number(details, &changed_bits)))
        return false;
    *last_ip ^= changed_bits;
    event->kind = head & KIND_MASK;
    event->cpu = (int32_t)cpu;
    event->reason = head & HAS_REASON ? (int64_t)reason : -1;
    event->ip = head & HAS_IP ? *last_ip : 0;
    return cpu <= UINT32_MAX && reason <= INT64_MAX;
}

static bool parse(struct input content, const struct vt_event_block *block, vt_capture_event_fn *fn,
                  void *context)
{
    struct vt_capture_event event = {.tsc = block->begin_tsc};
    uint64_t details_bytes, n_events = 0, last_ip = 0, ticks;

    if (!take_number(&content, &details_bytes) ||
        details_bytes > (size_t)(content.end - content.at))
        return false;

    struct input details = {content.at, content.at + details_bytes};
    struct input times = {details.end, content.end};

    for (; details.at < details.end; n_events++) {
        if (!take_details(&details, &event, &last_ip) || !take_number(&times, &ticks))
            return false;
        event.tsc += ticks;
        fn(context, &event);
    }
    return times.at == times.end && n_events == block->n_events && event.tsc == block->end_tsc;
}

const char *vt_event_unpacker_run(struct vt_event_unpacker *unpacker,
                                  const struct vt_event_block *block, vt_capture_event_fn *fn,
                                  void *context)
{
    uint8_t *content = unpacker->content;
    unsigned long long size = ZSTD_getFrameContentSize(block->frame, block->frame_bytes);

    if (size == ZSTD_CONTENTSIZE_ERROR)
        return "a block of host events has no valid header";
    if (size > VT_EVENT_BLOCK_MAX_BYTES)
        return "a block of host events does not keep to the limit of 64 KiB";
    if (ZSTD_decompressDCtx(unpacker->zstd, content, size, block->frame, block->frame_bytes) !=
        size)
        return "a block of host events fails its checksum";
    return parse((struct input){content, content + size}, block, fn, context)
               ? NULL
               : "a block of host events is invalid";
}
