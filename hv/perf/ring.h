#pragma once

/* Private to hv/: a perf event and the ring of records behind it. */

#include "hv/error.h"
#include "hv/perf/clock.h"
#include "hv/perf/pt-sink.h"

#include <linux/perf_event.h>
#include <stdint.h>
#include <sys/types.h>

struct vt_ring {
    int fd;
    struct perf_event_mmap_page *page;
    size_t size_bytes;
};

typedef void vt_ring_record_fn(void *context, const struct perf_event_header *record);

/* perf_event_open(2), close-on-exec. Sets errno. */
int vt_perf_open(struct perf_event_attr *attr, pid_t tid, int cpu);

/* Explains a failure to open `what`. Returns false. */
bool vt_perf_fail_open(GError **error, const char *what, int errnum);

/* Disabled, and on our clock. Each sample has its time and raw data. */
struct perf_event_attr vt_perf_sampling_attr(const struct vt_clock *clock, uint64_t more_fields);

/* Maps memory of an event, which a forked child does not get. NULL on failure. */
void *vt_perf_map(int fd, size_t size_bytes, off_t offset, bool writable, GError **error);

/* Maps the ring of `ring->fd`. `size_bytes` is 0, or a power of two of whole pages. */
bool vt_ring_map(struct vt_ring *ring, size_t size_bytes, GError **error);

/* Unmaps and closes whatever is there; `fd` may be -1. */
void vt_ring_close(struct vt_ring *ring);

/* Returns whether the ring was so full that the kernel may have dropped records after these. */
bool vt_ring_drain(struct vt_ring *ring, vt_ring_record_fn *fn, void *context);
