/* An input is a block of host events: as it is stored, and also as what its frame expands to. What
 * is read from it must come back the same from the packer. */

#include "decoder/capture/event-block.h"
#include "tests/fuzz/target.h"

#include <zstd.h>

static void keep(void *events, const struct vt_capture_event *event)
{
    g_array_append_vals(events, event, 1);
}

static void compare(void *context, const struct vt_capture_event *event)
{
    const struct vt_capture_event **next = context, *wanted = (*next)++;

    g_assert(event->tsc == wanted->tsc && event->kind == wanted->kind &&
             event->cpu == wanted->cpu && event->reason == wanted->reason &&
             event->ip == wanted->ip);
}

static void repack(struct vt_event_unpacker *unpacker, const struct vt_capture_event *events,
                   size_t count)
{
    g_autoptr(vt_event_packer) packer = vt_event_packer_new();
    size_t taken = vt_event_packer_add(packer, events, count);
    g_autoptr(GVariant) row = g_variant_ref_sink(vt_event_packer_take_row(packer, 0));
    g_autoptr(GVariant) frame = g_variant_get_child_value(row, 4);
    struct vt_event_block block = {taken, events[0].tsc, events[taken - 1].tsc,
                                   g_variant_get_data(frame), g_variant_get_size(frame)};
    const char *fault = vt_event_unpacker_run(unpacker, &block, compare, (void *)&events);

    g_assert(!fault);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    g_autoptr(vt_event_unpacker) unpacker = vt_event_unpacker_new();
    g_autoptr(GArray) events = g_array_new(false, false, sizeof(struct vt_capture_event));
    size_t capacity = ZSTD_compressBound(size);
    g_autofree void *frame = g_malloc(capacity);
    size_t frame_bytes = ZSTD_compress(frame, capacity, data, size, 1);

    vt_event_unpacker_run(unpacker, &(struct vt_event_block){1, 0, 0, data, size}, keep, events);
    vt_event_unpacker_run(unpacker, &(struct vt_event_block){1, 0, 0, frame, frame_bytes}, keep,
                          events);
    if (events->len)
        repack(unpacker, (const void *)events->data, events->len);
    return 0;
}
