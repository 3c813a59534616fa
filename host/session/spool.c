#include "host/session/spool.h"

#define MAX_BACKLOG_BYTES (32u << 20)

struct item {
    enum vt_table table;
    GPtrArray *rows;
    struct vt_chunk chunk;
};

struct vt_spool {
    struct vt_writer *writer;
    GThreadPool *thread;
    GMutex lock;
    GCond shrunk;
    size_t backlog_bytes;
};

static void write_item(void *pointer, void *context)
{
    struct vt_spool *spool = context;
    g_autofree struct item *item = pointer;
    g_autoptr(GPtrArray) rows = item->rows;

    for (unsigned i = 0; rows && i < rows->len; i++)
        vt_writer_add_row(spool->writer, item->table, rows->pdata[i]);
    if (rows)
        return;
    vt_writer_add_chunk(spool->writer, &item->chunk);
    g_mutex_lock(&spool->lock);
    spool->backlog_bytes -= item->chunk.size_bytes;
    g_cond_broadcast(&spool->shrunk);
    g_mutex_unlock(&spool->lock);
}

struct vt_spool *vt_spool_new(struct vt_writer *writer)
{
    struct vt_spool *spool = g_new0(struct vt_spool, 1);

    spool->writer = writer;
    g_mutex_init(&spool->lock);
    g_cond_init(&spool->shrunk);
    spool->thread = g_thread_pool_new(write_item, spool, 1, true, NULL);
    return spool;
}

void vt_spool_free(struct vt_spool *spool)
{
    g_thread_pool_free(spool->thread, false, true);
    g_mutex_clear(&spool->lock);
    g_cond_clear(&spool->shrunk);
    g_free(spool);
}

void vt_spool_add_chunk(struct vt_spool *spool, const struct vt_chunk *chunk)
{
    struct item *item = g_malloc(sizeof *item + chunk->size_bytes);

    *item = (struct item){.chunk = *chunk};
    item->chunk.bytes = memcpy(item + 1, chunk->bytes, chunk->size_bytes);
    g_mutex_lock(&spool->lock);
    while (spool->backlog_bytes > MAX_BACKLOG_BYTES)
        g_cond_wait(&spool->shrunk, &spool->lock);
    spool->backlog_bytes += chunk->size_bytes;
    g_mutex_unlock(&spool->lock);
    g_thread_pool_push(spool->thread, item, NULL);
}

void vt_spool_add_rows(struct vt_spool *spool, enum vt_table table, GPtrArray *rows)
{
    struct item item = {.table = table, .rows = rows};

    g_thread_pool_push(spool->thread, g_memdup2(&item, sizeof item), NULL);
}
