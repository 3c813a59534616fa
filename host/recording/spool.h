#pragma once

/* One vCPU's way to the capture, through the threads and the bounded memory that all vCPUs of a
 * recording share. All that is added is copied. */

#include "host/recording/compressors.h"

struct vt_spool {
    struct vt_compressors *compressors;
    struct vt_write_queue *queue;
    unsigned vcpu;
};

/* Waits while the backlog is too large. */
static inline void vt_spool_add_chunk(struct vt_spool *spool, const struct vt_chunk *chunk)
{
    vt_compressors_add(spool->compressors, chunk);
}

/* Never waits while a window is open: with too large a backlog, events then become a gap. */
static inline void vt_spool_add_events(struct vt_spool *spool,
                                       const struct vt_capture_event *events, size_t count)
{
    vt_write_queue_add_events(spool->queue, spool->vcpu, events, count);
}

/* Never waits. `cause` must be static. */
static inline void vt_spool_add_gap(struct vt_spool *spool, const char *cause, uint64_t begin_tsc,
                                    uint64_t end_tsc)
{
    vt_write_queue_add_gap(spool->queue, spool->vcpu, cause, begin_tsc, end_tsc);
}
