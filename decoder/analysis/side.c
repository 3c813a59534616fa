#include "decoder/analysis/side.h"

static guint hash_entry(const void *pointer)
{
    const struct vt_entry *entry = pointer;

    return g_str_hash(entry->name ?: "") + g_direct_hash(entry->module);
}

static gboolean same_entry(const void *left, const void *right)
{
    const struct vt_entry *a = left, *b = right;

    return a->module == b->module && a->build_id == b->build_id && !g_strcmp0(a->name, b->name);
}

static void entry_free(void *pointer)
{
    struct vt_entry *entry = pointer;

    g_free(entry->name);
    g_array_unref(entry->samples);
    g_free(entry);
}

struct vt_side *vt_side_new(void)
{
    struct vt_side *side = g_new0(struct vt_side, 1);

    side->entries = g_ptr_array_new_with_free_func(entry_free);
    side->modules = g_hash_table_new(NULL, NULL);
    side->builds = g_hash_table_new(NULL, NULL);
    side->found = g_hash_table_new(hash_entry, same_entry);
    return side;
}

void vt_side_free(struct vt_side *side)
{
    g_hash_table_unref(side->found);
    g_hash_table_unref(side->builds);
    g_hash_table_unref(side->modules);
    g_ptr_array_unref(side->entries);
    g_free(side);
}

/* Without what GCC and LLVM append, which differs from build to build. */
static char *stem_of(const char *name)
{
    static const char *const suffixes[] = {".cold.", ".constprop.", ".isra.",  ".llvm.",
                                           ".part.", ".lto_priv.",  " [clone "};
    size_t length = strlen(name) - (g_str_has_suffix(name, ".cold") ? strlen(".cold") : 0);

    for (size_t i = 0; i < G_N_ELEMENTS(suffixes); i++) {
        const char *at = strstr(name, suffixes[i]);

        if (at && (*at == ' ' || g_ascii_isdigit(at[strlen(suffixes[i])])))
            length = MIN(length, (size_t)(at - name));
    }
    return g_strndup(name, length);
}

GHashTable *vt_side_builds(const struct vt_capture *capture)
{
    GHashTable *builds = g_hash_table_new(g_int64_hash, g_int64_equal);

    for (unsigned i = 0; i < capture->image->modules->len; i++) {
        struct vt_module *module = capture->image->modules->pdata[i];

        g_hash_table_insert(builds, &module->id, (void *)g_intern_string(module->build_id));
    }
    return builds;
}

struct vt_entry *vt_side_entry(struct vt_side *side, const struct vt_function *function,
                               GHashTable *builds)
{
    const char *build_id = g_hash_table_lookup(builds, &function->module_id);
    g_autofree char *stem = function->name ? stem_of(function->name) : NULL;
    struct vt_entry model = {stem, function->module,
                             function->name && !*function->symbol ? build_id : NULL, NULL};
    struct vt_entry *entry = g_hash_table_lookup(side->found, &model);

    g_hash_table_add(side->modules, (void *)function->module);
    g_hash_table_add(side->builds, (void *)build_id);
    if (entry)
        return entry;
    entry = g_memdup2(&model, sizeof model);
    entry->name = g_steal_pointer(&stem);
    entry->samples = g_array_new(false, false, sizeof(struct vt_sample));
    g_hash_table_add(side->found, entry);
    g_ptr_array_add(side->entries, entry);
    return entry;
}

static int compare_functions(const void *left, const void *right)
{
    return vt_function_compare(*(void *const *)left, *(void *const *)right);
}

void vt_side_add(struct vt_side *side, const struct vt_capture *capture,
                 const struct vt_slices *slices, double scale)
{
    g_autoptr(GHashTable) builds = vt_side_builds(capture);
    double tick_ns = capture->info.tsc_hz ? 1e9 / capture->info.tsc_hz : 0;
    unsigned count;
    g_autofree void **functions = g_hash_table_get_keys_as_array(slices->costs, &count);

    /* Sums of real numbers depend on their order. */
    qsort(functions, count, sizeof *functions, compare_functions);
    for (unsigned i = 0; i < count; i++) {
        const struct vt_function *function = functions[i];
        const struct vt_slice_costs *costs = g_hash_table_lookup(slices->costs, function);
        struct vt_entry *entry = NULL;

        for (unsigned j = 0; j < slices->count; j++) {
            struct vt_sample sample = {side->n_slices + j,
                                       costs[j].calls,
                                       scale * costs[j].calls,
                                       {scale * costs[j].instructions,
                                        scale * tick_ns * vt_fine_ticks(costs[j].self_fine)}};

            if (!costs[j].instructions && !costs[j].calls)
                continue;
            entry = entry ?: vt_side_entry(side, function, builds);
            g_array_append_val(entry->samples, sample);
        }
    }
    side->n_slices += slices->count;
}
