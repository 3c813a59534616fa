#include "host/recording/work.h"

#include "decoder/capture/writer.h"
#include "host/method/method.h"
#include "host/recording/plan.h"
#include "host/recording/surroundings/surroundings.h"
#include "host/recording/timeline.h"

#include <unistd.h>

#define MIB (UINT64_C(1) << 20)

/* zstd's context at level 1, and a thread. */
#define COMPRESSOR_BYTES (640u << 10)

/* A buffer of this size holds 18 ms of a busy vCPU, which keeps one compressor busy. */
#define BYTES_PER_COMPRESSOR (8 * MIB)

/* Small buffers have small chunks, and a compressor can be off its CPU for many of those. */
#define MIN_DRAINED_PLAIN_BYTES (3 * MIB)

#define MAX_RING_EVENTS 100000

static uint64_t sum_up(const struct vt_work *work, const struct vt_request *request,
                       unsigned n_vcpus)
{
    uint64_t n_events = request->fill == VT_PT_FILL_RING ? 2 * work->ring_events : 0;
    uint64_t each_vcpu = VT_WRITER_EVENT_BYTES_PER_VCPU +
                         vt_timeline_bytes(vt_plan_events_bytes(request, n_vcpus)) +
                         (n_events + VT_WORK_BATCH_EVENTS) * sizeof(struct vt_capture_event);
    uint64_t bytes = n_vcpus * each_vcpu + work->events_bytes;

    if (request->surroundings)
        bytes += vt_surroundings_monitor_bytes(n_vcpus, sysconf(_SC_NPROCESSORS_ONLN),
                                               vt_plan_surroundings_bytes(request, n_vcpus));
    if (!vt_method_of(request)->is_exclusive)
        return bytes;
    /* Buffers that are not drained in the window are sieved one by one. */
    return bytes + (work->drained_bytes ? n_vcpus : 1) * vt_work_sieve_bytes(work->chunk_bytes) +
           work->n_compressors * (COMPRESSOR_BYTES + work->chunk_bytes) + work->plain_bytes +
           work->packed_bytes;
}

struct vt_work vt_work_plan(const struct vt_request *request, unsigned n_vcpus)
{
    const struct vt_method *method = vt_method_of(request);
    bool is_drained = method->is_exclusive && request->fill == VT_PT_FILL_DRAIN;
    uint64_t each_bytes = is_drained ? method->buffer_bytes(request, n_vcpus) : 0;
    uint64_t all_bytes = each_bytes * n_vcpus, ring_bytes = vt_plan_events_bytes(request, n_vcpus);
    struct vt_work work = {
        .drained_bytes = each_bytes,
        .chunk_bytes = is_drained ? CLAMP(each_bytes / 16, VT_WORK_MIN_CHUNK_BYTES, MIB) : MIB / 2,
        .n_compressors = CLAMP(all_bytes / BYTES_PER_COMPRESSOR, 1, 2 * n_vcpus),
        .packed_bytes = MAX(MAX(all_bytes / 16, MIN(all_bytes / 2, 8 * MIB)), MIB),
        /* An event has less than half the size of its record in the ring. */
        .events_bytes = MAX(n_vcpus * ring_bytes / 2, MIB),
        .ring_events = CLAMP(ring_bytes / 16, 16384, MAX_RING_EVENTS)};

    work.plain_bytes = MAX((work.n_compressors * 5 / 4 + 3) * work.chunk_bytes,
                           is_drained ? MIN_DRAINED_PLAIN_BYTES : 0);

    uint64_t bytes = sum_up(&work, request, n_vcpus);

    work.counted_bytes = bytes - MIN(bytes, VT_WORK_UNCOUNTED_BYTES);
    return work;
}
