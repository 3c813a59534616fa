#pragma once

/* The memory that a recording works in, beside the kernel's buffers. Pure. */

#include "host/recording/request.h"

/* So much of it is part of what any recording takes, as its program is, and is not counted. */
#define VT_WORK_UNCOUNTED_BYTES (8u << 20)

#define VT_WORK_MIN_CHUNK_BYTES (64u << 10)

/* Of a vCPU's events on their way to the spool. */
#define VT_WORK_BATCH_EVENTS 2048

struct vt_work {
    uint64_t drained_bytes; /* each vCPU's PT buffer, if that is drained in the window; or 0 */
    size_t chunk_bytes;     /* the most that a sieve gathers for such a buffer */
    unsigned n_compressors;
    size_t plain_bytes;     /* for chunks that wait to be compressed */
    size_t packed_bytes;    /* for those that wait to be written */
    size_t events_bytes;    /* for host events that do */
    size_t ring_events;     /* a watch keeps between this many for each vCPU, and twice as many */
    uint64_t counted_bytes; /* all of it that counts against `memory` */
};

struct vt_work vt_work_plan(const struct vt_request *request, unsigned n_vcpus);

/* What a sieve with chunks of that size holds, and its thread. */
static inline uint64_t vt_work_sieve_bytes(size_t chunk_bytes)
{
    return chunk_bytes * 3 / 2 + (64u << 10);
}
