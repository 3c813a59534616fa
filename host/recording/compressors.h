#pragma once

/* Threads that compress the chunks of all vCPUs, and pass them on in the order in which they came.
 * Any thread takes any chunk, so one vCPU can write faster than one core compresses. */

#include "host/recording/placement.h"
#include "host/recording/write-queue.h"

typedef struct vt_compressors vt_compressors;

/* A thread is started only when all the others are busy. `is_behind` is kept up to date with
 * whether chunks are piling up before them. */
struct vt_compressors *vt_compressors_new(struct vt_write_queue *queue,
                                          struct vt_placement *placement,
                                          const struct vt_work *work, _Atomic bool *is_behind);

/* Waits until all has reached the queue. */
void vt_compressors_free(struct vt_compressors *compressors);

/* Copies the chunk, once there is room for it. */
void vt_compressors_add(struct vt_compressors *compressors, const struct vt_chunk *chunk);
