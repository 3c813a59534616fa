#include "host/recording/write-queue.h"

/* Its events or its waits, if it has any, follow it. */
struct item {
    GList link;
    size_t size_bytes;
    struct vt_chunk chunk; /* without its bytes; of a gap, the vCPU and the times */
    enum vt_table table;
    GVariant *row;
    const char *cause;
    size_t count;
};

struct backlog {
    GQueue items;
    _Atomic size_t bytes;
    size_t limit_bytes;
};

struct vt_write_queue {
    struct vt_writer *writer;
    GThread *thread;
    _Atomic bool is_window_open;

    GMutex lock;
    GCond grown, shrunk;
    struct backlog events, rows, chunks; /* gaps are among the events */
    bool is_ending;
};

static void write_item(struct vt_writer *writer, const struct item *item)
{
    const struct vt_chunk *chunk = &item->chunk;
    const void *array = item + 1;

    if (item->table == VT_TABLE_CHUNKS)
        vt_writer_add_packed_chunk(writer, chunk, item->row);
    else if (item->table == VT_TABLE_GAPS)
        vt_writer_add_gap(writer, chunk->vcpu, item->cause, chunk->begin_tsc, chunk->end_tsc);
    else if (item->table == VT_TABLE_HOST_EVENTS)
        vt_writer_add_events(writer, chunk->vcpu, array, item->count);
    else if (item->table == VT_TABLE_WAITS)
        vt_writer_add_waits(writer, chunk->vcpu, array, item->count);
    else
        vt_writer_add_row(writer, item->table, item->row);
}

/* Events go first, since they are lost if they wait too long. Trace has the most room to wait in.
 */
static struct backlog *most_urgent(struct vt_write_queue *queue)
{
    if (queue->events.items.length)
        return &queue->events;
    return queue->rows.items.length ? &queue->rows : &queue->chunks;
}

static void *keep_writing(void *context)
{
    struct vt_write_queue *queue = context;
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&queue->lock);

    for (;;) {
        struct backlog *backlog = most_urgent(queue);
        GList *link = g_queue_pop_head_link(&backlog->items);

        if (!link && queue->is_ending)
            return NULL;
        if (!link) {
            g_cond_wait(&queue->grown, &queue->lock);
            continue;
        }

        size_t size_bytes = ((struct item *)link->data)->size_bytes;

        g_mutex_unlock(&queue->lock);
        write_item(queue->writer, link->data);
        g_free(link->data);
        g_mutex_lock(&queue->lock);
        backlog->bytes -= size_bytes;
        if (backlog->bytes <= backlog->limit_bytes / 2)
            g_cond_broadcast(&queue->shrunk);
    }
}

struct vt_write_queue *vt_write_queue_new(struct vt_writer *writer, const struct vt_work *work)
{
    struct vt_write_queue *queue = g_new0(struct vt_write_queue, 1);

    queue->writer = writer;
    queue->events.limit_bytes = work->events_bytes;
    queue->rows.limit_bytes = VT_WRITE_QUEUE_ROWS_BYTES;
    queue->chunks.limit_bytes = work->packed_bytes;
    g_mutex_init(&queue->lock);
    g_cond_init(&queue->grown);
    g_cond_init(&queue->shrunk);
    queue->thread = g_thread_new("vt-write", keep_writing, queue);
    return queue;
}

void vt_write_queue_free(struct vt_write_queue *queue)
{
    g_mutex_lock(&queue->lock);
    queue->is_ending = true;
    g_cond_signal(&queue->grown);
    g_mutex_unlock(&queue->lock);
    g_thread_join(queue->thread);
    g_mutex_clear(&queue->lock);
    g_cond_clear(&queue->grown);
    g_cond_clear(&queue->shrunk);
    g_free(queue);
}

void vt_write_queue_set_window(struct vt_write_queue *queue, bool is_open)
{
    queue->is_window_open = is_open;
}

static void wait_until_within(struct vt_write_queue *queue, const struct backlog *backlog,
                              size_t most_bytes)
{
    if (backlog->bytes <= most_bytes)
        return;

    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&queue->lock);

    while (backlog->bytes > most_bytes)
        g_cond_wait(&queue->shrunk, &queue->lock);
}

static void push(struct vt_write_queue *queue, struct backlog *backlog, struct item model,
                 const void *array, size_t array_bytes)
{
    struct item *item = g_malloc(sizeof *item + array_bytes);

    *item = model;
    item->link.data = item;
    item->size_bytes += sizeof *item + array_bytes;
    if (array_bytes)
        memcpy(item + 1, array, array_bytes);
    g_mutex_lock(&queue->lock);
    backlog->bytes += item->size_bytes;
    g_queue_push_tail_link(&backlog->items, &item->link);
    g_mutex_unlock(&queue->lock);
    g_cond_signal(&queue->grown);
}

void vt_write_queue_add_events(struct vt_write_queue *queue, unsigned vcpu,
                               const struct vt_capture_event *events, size_t count)
{
    struct backlog *backlog = &queue->events;

    for (size_t batch; count; events += batch, count -= batch) {
        batch = MIN(count, VT_WORK_BATCH_EVENTS);
        if (!queue->is_window_open) {
            wait_until_within(queue, backlog, backlog->limit_bytes);
        } else if (backlog->bytes > backlog->limit_bytes) {
            vt_write_queue_add_gap(queue, vcpu, VT_GAP_HOST_EVENTS, events[0].tsc,
                                   events[count - 1].tsc);
            return;
        }
        push(queue, backlog,
             (struct item){.chunk.vcpu = vcpu, .table = VT_TABLE_HOST_EVENTS, .count = batch},
             events, batch * sizeof *events);
    }
}

void vt_write_queue_add_gap(struct vt_write_queue *queue, unsigned vcpu, const char *cause,
                            uint64_t begin_tsc, uint64_t end_tsc)
{
    push(queue, &queue->events,
         (struct item){.chunk = {.vcpu = vcpu, .begin_tsc = begin_tsc, .end_tsc = end_tsc},
                       .table = VT_TABLE_GAPS,
                       .cause = cause},
         NULL, 0);
}

void vt_write_queue_add_waits(struct vt_write_queue *queue, unsigned vcpu,
                              const struct vt_capture_wait *waits, size_t count)
{
    wait_until_within(queue, &queue->rows, queue->rows.limit_bytes);
    push(queue, &queue->rows,
         (struct item){.chunk.vcpu = vcpu, .table = VT_TABLE_WAITS, .count = count}, waits,
         count * sizeof *waits);
}

void vt_write_queue_add_row(struct vt_write_queue *queue, enum vt_table table, GVariant *row)
{
    wait_until_within(queue, &queue->rows, queue->rows.limit_bytes);
    push(queue, &queue->rows,
         (struct item){.size_bytes = g_variant_get_size(row), .table = table, .row = row}, NULL, 0);
}

void vt_write_queue_flush_rows(struct vt_write_queue *queue)
{
    wait_until_within(queue, &queue->rows, 0);
}

void vt_write_queue_add_chunk(struct vt_write_queue *queue, const struct vt_chunk *chunk,
                              GVariant *row)
{
    struct item item = {.size_bytes = g_variant_get_size(row),
                        .chunk = *chunk,
                        .table = VT_TABLE_CHUNKS,
                        .row = row};

    item.chunk.bytes = NULL;
    wait_until_within(queue, &queue->chunks, queue->chunks.limit_bytes);
    push(queue, &queue->chunks, item, NULL, 0);
}

void vt_write_queue_yield(struct vt_write_queue *queue)
{
    wait_until_within(queue, &queue->events, queue->events.limit_bytes / 2);
}
