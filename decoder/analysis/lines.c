#include "decoder/analysis/lines.h"

#include "decoder/flow/index.h"

static void count_step(void *blocks, struct vt_block *step, G_GNUC_UNUSED uint64_t tsc)
{
    uintptr_t times = (uintptr_t)step->note;

    if (!times)
        g_ptr_array_add(blocks, step);
    atomic_store_explicit(&step->note, (void *)(times + 1), memory_order_relaxed);
}

static guint hash_row(const void *pointer)
{
    const struct vt_line_row *row = pointer;

    return vt_hash_pair((uintptr_t)row->place.symbol + (uintptr_t)row->place.module,
                        (uintptr_t)row->line.file + row->line.number);
}

static gboolean same_row(const void *left, const void *right)
{
    const struct vt_line_row *a = left, *b = right;

    return a->place.module == b->place.module && a->place.symbol == b->place.symbol &&
           a->line.file == b->line.file && a->line.number == b->line.number;
}

/* The sort is stable, and rows are made in the order of the flow. */
static int compare_rows(const void *left, const void *right)
{
    const struct vt_line_row *a = *(void *const *)left, *b = *(void *const *)right;

    return a->instructions > b->instructions ? -1 : a->instructions < b->instructions;
}

static void add_block(GHashTable *found, GPtrArray *rows, struct vt_image *image,
                      struct vt_debug_files *files, const struct vt_block *block)
{
    uint64_t ip = block->ip;

    for (unsigned i = 0; i < block->n_instructions; ip += block->lengths[i++]) {
        struct vt_line_row model = {.place = vt_image_locate(image, block->space, ip)};

        model.line = vt_debug_files_line(files, &model.place);

        struct vt_line_row *row = g_hash_table_lookup(found, &model);

        if (!row) {
            row = g_memdup2(&model, sizeof model);
            g_hash_table_add(found, row);
            g_ptr_array_add(rows, row);
        }
        row->instructions += (uintptr_t)block->note;
    }
}

GPtrArray *vt_lines_count(struct vt_capture *capture, const struct vt_selection *selection,
                          const struct vt_decoding *decoding, struct vt_debug_files *files,
                          GError **error)
{
    g_autoptr(vt_codebook) book = vt_codebook_new(capture->image, &capture->info.params);
    g_autoptr(GPtrArray) blocks = g_ptr_array_new();
    g_autoptr(GHashTable) found = g_hash_table_new(hash_row, same_row);

    for (unsigned i = 0; i < selection->vcpus->len; i++)
        if (!vt_steps_each(capture, book, g_array_index(selection->vcpus, unsigned, i), selection,
                           decoding, count_step, blocks, error))
            return NULL;

    GPtrArray *rows = g_ptr_array_new_with_free_func(g_free);

    for (unsigned i = 0; i < blocks->len; i++)
        add_block(found, rows, capture->image, files, blocks->pdata[i]);
    g_ptr_array_sort(rows, compare_rows);
    return rows;
}
