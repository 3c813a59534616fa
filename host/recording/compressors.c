/* The chunks that wait lie in one block of memory, which is used as a ring. malloc() would keep
 * what each thread had once needed, and nothing would bound the sum of that. */

#include "host/recording/compressors.h"

struct item {
    struct vt_chunk chunk;
    size_t offset, size_bytes; /* in the block */
    uint8_t *own_bytes;        /* of a chunk that is larger than the block */
    bool is_copied;
    GVariant *row; /* once it is compressed */
};

struct vt_compressors {
    struct vt_write_queue *queue;
    struct vt_placement *placement;
    _Atomic bool *is_behind;
    uint8_t *block;
    size_t block_bytes;
    unsigned max_threads;
    bool hurries; /* trace is lost if they fall behind */

    GMutex lock;
    GCond copied, freed;
    GQueue items; /* oldest first */
    GList *next;  /* the first that no thread has taken */
    GPtrArray *threads;
    unsigned n_idle;
    bool is_passing_on, is_ending;
};

struct vt_compressors *vt_compressors_new(struct vt_write_queue *queue,
                                          struct vt_placement *placement,
                                          const struct vt_work *work, _Atomic bool *is_behind)
{
    struct vt_compressors *compressors = g_new(struct vt_compressors, 1);

    *compressors = (struct vt_compressors){
        .queue = queue,
        .placement = placement,
        .is_behind = is_behind,
        .block = g_malloc(work->plain_bytes),
        .block_bytes = work->plain_bytes,
        .max_threads = MIN(work->n_compressors, g_get_num_processors()),
        .hurries = work->drained_bytes,
        .threads = g_ptr_array_new_with_free_func((GDestroyNotify)(void (*)(void))g_thread_join)};
    g_mutex_init(&compressors->lock);
    g_cond_init(&compressors->copied);
    g_cond_init(&compressors->freed);
    return compressors;
}

void vt_compressors_free(struct vt_compressors *compressors)
{
    g_mutex_lock(&compressors->lock);
    compressors->is_ending = true;
    g_cond_broadcast(&compressors->copied);
    g_mutex_unlock(&compressors->lock);
    g_ptr_array_unref(compressors->threads);
    g_mutex_clear(&compressors->lock);
    g_cond_clear(&compressors->copied);
    g_cond_clear(&compressors->freed);
    g_free(compressors->block);
    g_free(compressors);
}

static void note_backlog(const struct vt_compressors *compressors)
{
    *compressors->is_behind = compressors->items.length > compressors->max_threads + 1;
}

/* One thread at a time does so, for whichever have finished. It lets go of the lock meanwhile. */
static void pass_on(struct vt_compressors *compressors)
{
    struct item *item;

    if (compressors->is_passing_on)
        return;
    compressors->is_passing_on = true;
    while ((item = g_queue_peek_head(&compressors->items)) && item->row) {
        g_mutex_unlock(&compressors->lock);
        vt_write_queue_add_chunk(compressors->queue, &item->chunk, item->row);
        g_free(item->own_bytes);
        g_mutex_lock(&compressors->lock);
        g_free(g_queue_pop_head(&compressors->items));
        note_backlog(compressors);
        g_cond_signal(&compressors->freed);
    }
    compressors->is_passing_on = false;
}

static struct item *next_ready(const struct vt_compressors *compressors)
{
    struct item *item = compressors->next ? compressors->next->data : NULL;

    return item && item->is_copied ? item : NULL;
}

/* NULL at the end. */
static struct item *take(struct vt_compressors *compressors)
{
    struct item *item;

    while (!(item = next_ready(compressors))) {
        if (compressors->is_ending)
            return NULL;
        compressors->n_idle++;
        g_cond_wait(&compressors->copied, &compressors->lock);
        compressors->n_idle--;
    }
    compressors->next = compressors->next->next;
    if (next_ready(compressors))
        g_cond_signal(&compressors->copied);
    return item;
}

static void *keep_compressing(void *context)
{
    struct vt_compressors *compressors = context;
    g_autoptr(vt_chunk_packer) packer = vt_chunk_packer_new(compressors->hurries);

    vt_placement_add_background(compressors->placement);
    g_mutex_lock(&compressors->lock);
    for (struct item *item; (item = take(compressors));) {
        g_mutex_unlock(&compressors->lock);

        GVariant *row = vt_chunk_packer_pack(packer, &item->chunk);

        g_mutex_lock(&compressors->lock);
        item->row = row;
        pass_on(compressors);
    }
    g_mutex_unlock(&compressors->lock);
    vt_placement_remove_background(compressors->placement);
    return NULL;
}

/* It goes back to the block's start whenever it can, since those pages are in the cache. */
static bool find_room(struct vt_compressors *compressors, struct item *item)
{
    const struct item *oldest = g_queue_peek_head(&compressors->items);
    const struct item *newest = g_queue_peek_tail(&compressors->items);

    item->offset = 0;
    if (!oldest)
        return true;

    size_t end = newest->offset + newest->size_bytes;
    bool has_wrapped = newest->offset < oldest->offset;

    if (!has_wrapped && item->size_bytes <= oldest->offset &&
        (oldest->offset >= compressors->block_bytes / 2 ||
         end + item->size_bytes > compressors->block_bytes))
        return true;
    item->offset = end;
    return end + item->size_bytes <= (has_wrapped ? oldest->offset : compressors->block_bytes);
}

void vt_compressors_add(struct vt_compressors *compressors, const struct vt_chunk *chunk)
{
    struct item *item = g_new(struct item, 1);

    *item = (struct item){.chunk = *chunk,
                          .size_bytes = CLAMP(chunk->size_bytes, 1, compressors->block_bytes)};
    g_mutex_lock(&compressors->lock);
    while (!find_room(compressors, item))
        g_cond_wait(&compressors->freed, &compressors->lock);
    g_queue_push_tail(&compressors->items, item);
    note_backlog(compressors);
    compressors->next = compressors->next ?: compressors->items.tail;
    if (!compressors->n_idle && compressors->threads->len < compressors->max_threads)
        g_ptr_array_add(compressors->threads,
                        g_thread_new("vt-compress", keep_compressing, compressors));
    /* There may be room for another that waits. */
    g_cond_signal(&compressors->freed);
    g_mutex_unlock(&compressors->lock);

    if (chunk->size_bytes > compressors->block_bytes)
        item->own_bytes = g_malloc(chunk->size_bytes);
    item->chunk.bytes = memcpy(item->own_bytes ?: compressors->block + item->offset, chunk->bytes,
                               chunk->size_bytes);

    g_mutex_lock(&compressors->lock);
    item->is_copied = true;
    g_mutex_unlock(&compressors->lock);
    g_cond_signal(&compressors->copied);
}
