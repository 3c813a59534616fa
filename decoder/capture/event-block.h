#pragma once

/* The packed form of host events: a row of `event_blocks`. docs/capture-format.md describes it. */

#include "decoder/capture/format.h"

/* What a block's frame may expand to, and so what a packer holds. */
#define VT_EVENT_BLOCK_MAX_BYTES (64u << 10)

/* Of one event, before it is compressed. */
#define VT_EVENT_MAX_BYTES 36

struct vt_event_block {
    uint64_t n_events;
    uint64_t begin_tsc, end_tsc; /* of the first event, and of the last */
    const void *frame;
    size_t frame_bytes;
};

typedef struct vt_event_packer vt_event_packer;

struct vt_event_packer *vt_event_packer_new(void);
void vt_event_packer_free(struct vt_event_packer *packer);

/* Returns how many of them it took, which is fewer than all once the block is full. */
size_t vt_event_packer_add(struct vt_event_packer *packer, const struct vt_capture_event *events,
                           size_t count);

/* What the block holds so far, before it is compressed. */
size_t vt_event_packer_bytes(const struct vt_event_packer *packer);

/* Compresses the block, which must not be empty, and begins another. Returns a floating row. */
GVariant *vt_event_packer_take_row(struct vt_event_packer *packer, unsigned vcpu);

typedef struct vt_event_unpacker vt_event_unpacker;

struct vt_event_unpacker *vt_event_unpacker_new(void);
void vt_event_unpacker_free(struct vt_event_unpacker *unpacker);

/* The block is untrusted. Returns NULL, or what is wrong with it, which can follow some events. */
const char *vt_event_unpacker_run(struct vt_event_unpacker *unpacker,
                                  const struct vt_event_block *block, vt_capture_event_fn *fn,
                                  void *context);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(vt_event_packer, vt_event_packer_free)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(vt_event_unpacker, vt_event_unpacker_free)
