#pragma once

#include <stddef.h>
#include <stdint.h>

/* How a chunk follows the one before it in its stream. These numbers are stored. */
enum vt_chunk_joint {
    VT_CHUNK_FRESH = 0,     /* the other ended with tracing off, and nothing is missing */
    VT_CHUNK_CONTINUES = 1, /* the flow runs on from the other to this one's PSB */
    VT_CHUNK_AFTER_GAP = 2,
};

/* Whole PT packets of one vCPU, from a PSB on. */
struct vt_chunk {
    unsigned vcpu;
    uint64_t turn; /* orders the chunks of a vCPU that moved between traced CPUs */
    enum vt_chunk_joint joint;
    uint64_t begin_tsc, end_tsc;
    const uint8_t *bytes;
    size_t size_bytes;
};

typedef void vt_chunk_fn(void *context, const struct vt_chunk *chunk);

#define VT_CHUNK_USUAL_BYTES (1u << 20)
#define VT_CHUNK_MAX_BYTES (64u << 20)
