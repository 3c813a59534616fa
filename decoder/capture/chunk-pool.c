#include "decoder/capture/chunk-pool.h"

#include "decoder/pt/seam.h"

#include <pthread.h>
#include <zstd.h>

#define STACK_BYTES (1u << 20)
#define WAITING_PER_JOB 2

struct order {
    struct vt_packed_chunk chunk,
        next; /* the second has a frame only if the first runs on into it */
    bool has_next;
    vt_chunk_task_fn *fn;
    void *context;
    uint64_t number;
};

struct job {
    struct vt_chunk_pool *pool;
    pthread_t thread;
    GCond woken;
    struct order *order; /* NULL while it is idle */

    ZSTD_DCtx *zstd;
    uint8_t *bytes;
    size_t capacity;
};

struct vt_chunk_pool {
    struct job *jobs;
    unsigned n_threads;

    GMutex lock;
    GCond changed; /* for the thread that adds */
    GQueue waiting;
    GPtrArray *idle; /* the last is used first, since its tables are warm */
    uint64_t n_added, n_ended;
    bool is_closing;
};

static void unpack(struct job *job, GBytes *frame, struct vt_chunk_task *task)
{
    size_t packed_bytes = 0;
    const void *packed = frame ? g_bytes_get_data(frame, &packed_bytes) : NULL;
    size_t size = packed ? ZSTD_getFrameContentSize(packed, packed_bytes) : 0;

    size = size <= VT_CHUNK_MAX_BYTES ? size : 0;
    if (size + VT_SEAM_MAX_BYTES > job->capacity) {
        g_free(job->bytes);
        job->bytes = g_malloc(job->capacity = size + size / 8 + VT_SEAM_MAX_BYTES);
    }
    if (size && ZSTD_decompressDCtx(job->zstd, job->bytes, size, packed, packed_bytes) != size)
        size = 0;
    task->chunk.bytes = job->bytes;
    task->chunk.size_bytes = size;
    task->room = job->bytes + size;
}

static size_t unpack_start(struct job *job, GBytes *frame, void *bytes, size_t size_bytes)
{
    ZSTD_inBuffer in = {g_bytes_get_data(frame, NULL), g_bytes_get_size(frame), 0};
    ZSTD_outBuffer out = {bytes, size_bytes, 0};

    ZSTD_DCtx_reset(job->zstd, ZSTD_reset_session_only);
    ZSTD_decompressStream(job->zstd, &out, &in);
    ZSTD_DCtx_reset(job->zstd, ZSTD_reset_session_only);
    return out.pos;
}

static void run(struct job *job, const struct order *order)
{
    uint8_t start[VT_PSB_PLUS_MAX_BYTES];
    struct vt_chunk next = order->next.chunk;
    struct vt_chunk_task task = {job->pool, job - job->pool->jobs, order->chunk.chunk, NULL,
                                 order->has_next ? &next : NULL};

    job->zstd = job->zstd ?: ZSTD_createDCtx();
    next.bytes = start;
    next.size_bytes =
        order->next.frame ? unpack_start(job, order->next.frame, start, sizeof start) : 0;
    unpack(job, order->chunk.frame, &task);
    order->fn(order->context, &task);
}

static void order_free(struct order *order)
{
    g_clear_pointer(&order->chunk.frame, g_bytes_unref);
    g_clear_pointer(&order->next.frame, g_bytes_unref);
    g_free(order);
}

static void await_turn(struct job *job)
{
    while (job->order->number != job->pool->n_ended)
        g_cond_wait(&job->woken, &job->pool->lock);
}

static void end_turn(struct vt_chunk_pool *pool)
{
    pool->n_ended++;
    for (struct job *it = pool->jobs; it < pool->jobs + pool->n_threads; it++)
        if (it->order && it->order->number == pool->n_ended)
            g_cond_signal(&it->woken);
}

static void *work(void *pointer)
{
    struct job *job = pointer;
    struct vt_chunk_pool *pool = job->pool;

    g_mutex_lock(&pool->lock);
    for (;;) {
        job->order = g_queue_pop_head(&pool->waiting);
        if (!job->order)
            g_ptr_array_add(pool->idle, job);
        g_cond_signal(&pool->changed);
        while (!job->order && !pool->is_closing)
            g_cond_wait(&job->woken, &pool->lock);
        if (!job->order)
            break;
        g_mutex_unlock(&pool->lock);
        run(job, job->order);
        g_mutex_lock(&pool->lock);
        await_turn(job);
        order_free(g_steal_pointer(&job->order));
        end_turn(pool);
    }
    g_mutex_unlock(&pool->lock);
    return NULL;
}

struct vt_chunk_pool *vt_chunk_pool_new(unsigned n_jobs)
{
    struct vt_chunk_pool *pool = g_new0(struct vt_chunk_pool, 1);
    pthread_attr_t attributes;

    pool->jobs = g_new0(struct job, MAX(n_jobs, 1));
    pool->jobs->pool = pool;
    pool->idle = g_ptr_array_new();
    g_mutex_init(&pool->lock);
    g_cond_init(&pool->changed);

    /* GLib's threads cannot be given a smaller stack. */
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    for (; n_jobs > 1 && pool->n_threads < n_jobs; pool->n_threads++) {
        struct job *job = &pool->jobs[pool->n_threads];

        job->pool = pool;
        g_cond_init(&job->woken);
        if (pthread_create(&job->thread, &attributes, work, job))
            break;
    }
    pthread_attr_destroy(&attributes);
    vt_chunk_pool_drain(pool);
    return pool;
}

void vt_chunk_pool_free(struct vt_chunk_pool *pool)
{
    vt_chunk_pool_drain(pool);
    g_mutex_lock(&pool->lock);
    pool->is_closing = true;
    for (unsigned i = 0; i < pool->n_threads; i++)
        g_cond_signal(&pool->jobs[i].woken);
    g_mutex_unlock(&pool->lock);
    for (unsigned i = 0; i < vt_chunk_pool_jobs(pool); i++) {
        if (i < pool->n_threads) {
            pthread_join(pool->jobs[i].thread, NULL);
            g_cond_clear(&pool->jobs[i].woken);
        }
        ZSTD_freeDCtx(pool->jobs[i].zstd);
        g_free(pool->jobs[i].bytes);
    }
    g_ptr_array_unref(pool->idle);
    g_cond_clear(&pool->changed);
    g_mutex_clear(&pool->lock);
    g_free(pool->jobs);
    g_free(pool);
}

unsigned vt_chunk_pool_jobs(const struct vt_chunk_pool *pool)
{
    return MAX(pool->n_threads, 1);
}

static bool has_room(const struct vt_chunk_pool *pool)
{
    return pool->waiting.length < WAITING_PER_JOB * vt_chunk_pool_jobs(pool);
}

bool vt_chunk_pool_has_room(struct vt_chunk_pool *pool)
{
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&pool->lock);

    return has_room(pool);
}

void vt_chunk_pool_add(struct vt_chunk_pool *pool, const struct vt_packed_chunk *chunk,
                       const struct vt_packed_chunk *next, vt_chunk_task_fn *fn, void *context)
{
    struct order *order = g_new(struct order, 1);

    *order =
        (struct order){.chunk = {chunk->chunk, chunk->frame ? g_bytes_ref(chunk->frame) : NULL},
                       .has_next = next,
                       .fn = fn,
                       .context = context};
    if (next)
        order->next.chunk = next->chunk;
    if (next && next->frame && next->chunk.joint == VT_CHUNK_CONTINUES)
        order->next.frame = g_bytes_ref(next->frame);
    if (!pool->n_threads) {
        run(pool->jobs, order);
        order_free(order);
        return;
    }

    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&pool->lock);

    while (!has_room(pool))
        g_cond_wait(&pool->changed, &pool->lock);
    order->number = pool->n_added++;
    if (!pool->idle->len) {
        g_queue_push_tail(&pool->waiting, order);
        return;
    }

    struct job *job = g_ptr_array_steal_index(pool->idle, pool->idle->len - 1);

    job->order = order;
    g_cond_signal(&job->woken);
}

void vt_chunk_pool_drain(struct vt_chunk_pool *pool)
{
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&pool->lock);

    while (pool->idle->len < pool->n_threads)
        g_cond_wait(&pool->changed, &pool->lock);
}

void vt_chunk_task_await_turn(const struct vt_chunk_task *task)
{
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&task->pool->lock);

    if (task->pool->n_threads)
        await_turn(&task->pool->jobs[task->job]);
}
