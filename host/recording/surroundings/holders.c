#include "host/recording/surroundings/holders.h"

#include "hv/tasks.h"

#include <unistd.h>

/* Past the first, a process is looked up only once it needs an id. Past the second, new processes
 * count as one that has no name. */
#define MAX_LOOKED_UP 12000
#define MAX_HOLDERS 24000
#define OTHERS_PID G_MAXINT

struct holder {
    struct vt_host_process process;
    int id;        /* 0 unless it was in the VM's way */
    bool names_vm; /* its row was new, and has the name of another VM */
};

struct vt_holders {
    const struct vt_vm *vm;
    const GArray *traceable_pids;
    struct vt_writer *writer;
    GHashTable *by_pid;
    GPtrArray *by_id; /* 0 is nobody's */
};

static void holder_free(void *pointer)
{
    vt_host_process_clear(&((struct holder *)pointer)->process);
    g_free(pointer);
}

struct vt_holders *vt_holders_new(const struct vt_vm *vm, const GArray *traceable_pids,
                                  struct vt_writer *writer)
{
    struct vt_holders *holders = g_new(struct vt_holders, 1);

    *holders = (struct vt_holders){vm, traceable_pids, writer,
                                   g_hash_table_new_full(NULL, NULL, NULL, holder_free),
                                   g_ptr_array_new()};
    g_ptr_array_add(holders->by_id, NULL);
    return holders;
}

void vt_holders_free(struct vt_holders *holders)
{
    g_hash_table_unref(holders->by_pid);
    g_ptr_array_unref(holders->by_id);
    g_free(holders);
}

static struct holder *find_or_add(struct vt_holders *holders, pid_t pid)
{
    struct holder *holder = g_hash_table_lookup(holders->by_pid, GINT_TO_POINTER(pid));

    if (holder)
        return holder;
    holder = g_new0(struct holder, 1);
    if (pid)
        vt_host_process_glimpse("", pid, &holder->process);
    g_hash_table_insert(holders->by_pid, GINT_TO_POINTER(pid), holder);
    return holder;
}

void vt_holders_look_up(struct vt_holders *holders, pid_t pid)
{
    if (pid >= 0 && g_hash_table_size(holders->by_pid) < MAX_LOOKED_UP)
        find_or_add(holders, pid);
}

int vt_holders_id(struct vt_holders *holders, pid_t pid)
{
    if (pid < 0)
        return -1;

    bool is_left_out = pid && g_hash_table_size(holders->by_pid) >= MAX_HOLDERS &&
                       !g_hash_table_contains(holders->by_pid, GINT_TO_POINTER(pid));
    struct holder *holder = find_or_add(holders, is_left_out ? OTHERS_PID : pid);

    if (!holder->id) {
        holder->id = holders->by_id->len;
        g_ptr_array_add(holders->by_id, holder);
    }
    return holder->id;
}

static const char *type_of(const struct vt_holders *holders, const struct vt_host_process *process)
{
    if (!process->pid)
        return VT_HOLDER_IDLE;
    if (process->pid == holders->vm->pid)
        return VT_HOLDER_SELF;
    if (process->pid == getpid() || process->parent == getpid())
        return VT_HOLDER_TRACER;
    return process->is_vm ? VT_HOLDER_VM : VT_HOLDER_PROCESS;
}

static char *valid_copy(const char *text)
{
    return text ? g_utf8_make_valid(text, -1) : NULL;
}

/* Returns the id of its row. `ids` has those so far, by what they say. */
static int store_one(struct vt_holders *holders, struct holder *holder, GHashTable *ids)
{
    if (holder->process.pid)
        vt_host_process_identify("", &holder->process);

    const char *type = type_of(holders, &holder->process);
    bool is_named = g_str_equal(type, VT_HOLDER_VM)
                        ? !holders->traceable_pids ||
                              vt_pid_is_among(holders->traceable_pids, holder->process.pid)
                        : !g_str_equal(type, VT_HOLDER_TRACER);
    g_autofree char *name = valid_copy(is_named ? holder->process.name : NULL);
    g_autofree char *uuid = valid_copy(is_named ? holder->process.uuid : NULL);
    g_autofree char *key = g_strdup_printf(
        "%s %d %s", type, holder->process.is_vm ? holder->process.pid : 0, name ?: "");

    if (g_hash_table_contains(ids, key))
        return GPOINTER_TO_INT(g_hash_table_lookup(ids, key));
    holder->names_vm = is_named && g_str_equal(type, VT_HOLDER_VM);
    g_hash_table_insert(ids, g_steal_pointer(&key), GINT_TO_POINTER(holder->id));
    vt_writer_add_row(holders->writer, VT_TABLE_HOLDERS,
                      g_variant_new(VT_ROW_HOLDERS, (int64_t)holder->id, type, name, uuid));
    return holder->id;
}

void vt_holders_store(struct vt_holders *holders)
{
    g_autoptr(GHashTable) ids = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    g_autofree int *row_ids = g_new0(int, holders->by_id->len);

    for (unsigned id = 1; id < holders->by_id->len; id++)
        row_ids[id] = store_one(holders, holders->by_id->pdata[id], ids);
    vt_writer_merge_holders(holders->writer, row_ids);
}

void vt_holders_list_named(const struct vt_holders *holders, vt_neighbour_fn *fn, void *context)
{
    GHashTableIter iter;
    void *pointer;

    for (g_hash_table_iter_init(&iter, holders->by_pid);
         g_hash_table_iter_next(&iter, NULL, &pointer);) {
        const struct holder *holder = pointer;

        if (holder->names_vm)
            fn(context, holder->process.pid, holder->process.name, holder->process.uuid);
    }
}
