#pragma once

/* Threads that unpack chunks and work on them side by side, and then take turns in the order in
 * which the chunks came. Once it has been made, a pool needs only memory and futexes. */

#include "decoder/pt/chunk.h"

#include <glib.h>
#include <stdbool.h>

struct vt_packed_chunk {
    struct vt_chunk chunk; /* without its bytes */
    GBytes *frame;         /* as it is stored; may be NULL */
};

struct vt_chunk_task {
    struct vt_chunk_pool *pool;
    unsigned job; /* which has one task at a time */

    /* As vt_flow_new() takes them. A chunk that cannot be unpacked has no bytes, and `next` has
     * only its first ones. */
    struct vt_chunk chunk;
    uint8_t *room;
    const struct vt_chunk *next;
};

typedef void vt_chunk_task_fn(void *context, const struct vt_chunk_task *task);

typedef struct vt_chunk_pool vt_chunk_pool;

/* Returns when its threads are up. There are fewer if the system refuses some; with none, or with
 * one job, tasks run in the caller's thread. */
struct vt_chunk_pool *vt_chunk_pool_new(unsigned n_jobs);
void vt_chunk_pool_free(struct vt_chunk_pool *pool);

unsigned vt_chunk_pool_jobs(const struct vt_chunk_pool *pool);

/* Whether a chunk can be added without waiting. */
bool vt_chunk_pool_has_room(struct vt_chunk_pool *pool);

/* From one thread. `next` is NULL at the end of a stream, or if it does not matter. */
void vt_chunk_pool_add(struct vt_chunk_pool *pool, const struct vt_packed_chunk *chunk,
                       const struct vt_packed_chunk *next, vt_chunk_task_fn *fn, void *context);

/* Waits until all tasks have ended. */
void vt_chunk_pool_drain(struct vt_chunk_pool *pool);

/* Waits until all earlier tasks have ended. No later one gets past this before the task's end. */
void vt_chunk_task_await_turn(const struct vt_chunk_task *task);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(vt_chunk_pool, vt_chunk_pool_free)
