#include "host/recording/surroundings/contention-rows.h"

/* Of a vCPU, before they are stored. */
#define MAX_WAITS 256
#define MAX_SHARERS 240

struct pending {
    struct vt_capture_wait waits[MAX_WAITS];
    unsigned n_waits;
    GHashTable *shared_ticks; /* by holder */
};

struct vt_contention_rows {
    const struct vt_vm *vm;
    struct vt_holders *holders;
    struct vt_write_queue *queue;
    struct pending *vcpus;
};

struct vt_contention_rows *vt_contention_rows_new(const struct vt_vm *vm,
                                                  struct vt_holders *holders,
                                                  struct vt_write_queue *queue)
{
    struct vt_contention_rows *rows = g_new(struct vt_contention_rows, 1);

    *rows = (struct vt_contention_rows){vm, holders, queue, g_new0(struct pending, vm->n_vcpus)};
    for (unsigned i = 0; i < vm->n_vcpus; i++)
        rows->vcpus[i].shared_ticks = g_hash_table_new(NULL, NULL);
    return rows;
}

static void store_waits(struct vt_contention_rows *rows, unsigned index)
{
    struct pending *pending = &rows->vcpus[index];

    vt_write_queue_add_waits(rows->queue, rows->vm->vcpus[index].index, pending->waits,
                             pending->n_waits);
    pending->n_waits = 0;
}

static void store_sharers(struct vt_contention_rows *rows, unsigned index)
{
    GHashTableIter iter;
    void *holder, *ticks;

    for (g_hash_table_iter_init(&iter, rows->vcpus[index].shared_ticks);
         g_hash_table_iter_next(&iter, &holder, &ticks);)
        vt_write_queue_add_row(rows->queue, VT_TABLE_SIBLINGS,
                               g_variant_new(VT_ROW_SIBLINGS, (int64_t)rows->vm->vcpus[index].index,
                                             (int64_t)(intptr_t)holder,
                                             (uint64_t)(uintptr_t)ticks));
    g_hash_table_remove_all(rows->vcpus[index].shared_ticks);
}

static void add_wait(void *context, unsigned index, int cpu, pid_t pid, uint64_t begin_tsc,
                     uint64_t end_tsc)
{
    struct vt_contention_rows *rows = context;
    struct pending *pending = &rows->vcpus[index];

    pending->waits[pending->n_waits++] =
        (struct vt_capture_wait){begin_tsc, end_tsc, cpu, vt_holders_id(rows->holders, pid)};
    if (pending->n_waits == MAX_WAITS)
        store_waits(rows, index);
}

static void add_sharing(void *context, unsigned index, G_GNUC_UNUSED int cpu, pid_t pid,
                        uint64_t begin_tsc, uint64_t end_tsc)
{
    struct vt_contention_rows *rows = context;
    GHashTable *shared_ticks = rows->vcpus[index].shared_ticks;
    void *holder = GINT_TO_POINTER(vt_holders_id(rows->holders, pid));
    uintptr_t ticks = (uintptr_t)g_hash_table_lookup(shared_ticks, holder);

    if (!ticks && g_hash_table_size(shared_ticks) == MAX_SHARERS)
        store_sharers(rows, index);
    g_hash_table_insert(shared_ticks, holder, (void *)(ticks + end_tsc - begin_tsc));
}

struct vt_contention_listener vt_contention_rows_listener(struct vt_contention_rows *rows)
{
    return (struct vt_contention_listener){add_wait, add_sharing, rows};
}

void vt_contention_rows_close(struct vt_contention_rows *rows)
{
    for (unsigned i = 0; i < rows->vm->n_vcpus; i++) {
        store_waits(rows, i);
        store_sharers(rows, i);
        g_hash_table_unref(rows->vcpus[i].shared_ticks);
    }
    vt_write_queue_flush_rows(rows->queue);
    g_free(rows->vcpus);
    g_free(rows);
}
