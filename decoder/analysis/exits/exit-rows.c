#include "decoder/analysis/exits/exit-rows.h"

#include "decoder/analysis/exits/exit-reasons.h"
#include "decoder/flow/index.h"

struct exit_sums {
    const char *isa;
    struct vt_exit_rows *rows;
    GHashTable *reasons, *sites;
};

static guint hash_row(const void *pointer)
{
    const struct vt_exit_row *row = pointer;

    return vt_hash_pair((uintptr_t)row->reason + row->site.pid,
                        (uintptr_t)row->site.function + row->key_ip);
}

static gboolean same_row(const void *left, const void *right)
{
    const struct vt_exit_row *a = left, *b = right;

    return a->reason == b->reason && a->key_ip == b->key_ip &&
           a->site.function == b->site.function && a->site.module == b->site.module &&
           a->site.process == b->site.process && a->site.pid == b->site.pid;
}

static struct vt_exit_row *row_like(GHashTable *found, GPtrArray *rows,
                                    const struct vt_exit_row *model)
{
    struct vt_exit_row *row = g_hash_table_lookup(found, model);

    if (!row) {
        row = g_memdup2(model, sizeof *model);
        g_hash_table_add(found, row);
        g_ptr_array_add(rows, row);
    }
    return row;
}

static void add(struct vt_exit_row *row, const struct vt_exit *exit)
{
    row->ip = !row->count || row->ip == exit->ip ? exit->ip : 0;
    row->count++;
    row->cost_ticks += exit->cost_ticks;
    row->max_cost_ticks = MAX(row->max_cost_ticks, exit->cost_ticks);
}

static void take_exit(void *context, const struct vt_exit *exit)
{
    const struct exit_sums *tally = context;
    struct vt_exit_row model = {.reason = vt_exit_reason_name(tally->isa, exit->reason)};

    add(&tally->rows->sum, exit);
    add(row_like(tally->reasons, tally->rows->reasons, &model), exit);
    model.site = exit->site;
    /* An address must do for a name; but interrupts come at any. */
    if (!exit->site.function &&
        !vt_exit_class_is_asynchronous(vt_exit_reason_class(tally->isa, exit->reason)))
        model.key_ip = exit->ip;
    add(row_like(tally->sites, tally->rows->sites, &model), exit);
}

static int compare_rows(const void *left, const void *right)
{
    const struct vt_exit_row *a = *(void *const *)left, *b = *(void *const *)right;

    if (a->cost_ticks != b->cost_ticks)
        return a->cost_ticks > b->cost_ticks ? -1 : 1;
    return a->count > b->count ? -1 : a->count < b->count;
}

struct vt_exit_rows *vt_exit_rows_read(struct vt_capture *capture,
                                       const struct vt_selection *selection,
                                       const struct vt_decoding *decoding, GError **error)
{
    g_autoptr(vt_exit_rows) rows = g_new0(struct vt_exit_rows, 1);
    g_autoptr(GHashTable) reasons = g_hash_table_new(hash_row, same_row);
    g_autoptr(GHashTable) sites = g_hash_table_new(hash_row, same_row);

    rows->reasons = g_ptr_array_new_with_free_func(g_free);
    rows->sites = g_ptr_array_new_with_free_func(g_free);
    if (!vt_exits_each(capture, selection, decoding, take_exit,
                       &(struct exit_sums){capture->info.isa, rows, reasons, sites}, error))
        return NULL;
    g_ptr_array_sort(rows->reasons, compare_rows);
    g_ptr_array_sort(rows->sites, compare_rows);
    return g_steal_pointer(&rows);
}

void vt_exit_rows_free(struct vt_exit_rows *rows)
{
    g_ptr_array_unref(rows->reasons);
    g_ptr_array_unref(rows->sites);
    g_free(rows);
}
