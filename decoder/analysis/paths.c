#include "decoder/analysis/paths.h"

struct symbol {
    struct vt_function function; /* only its address matters */
    const struct vt_entry *entry;
};

struct addition {
    struct vt_paths *paths;
    GHashTable *builds, *known;
    double scale, time_scale;
};

struct vt_paths *vt_paths_new(void)
{
    struct vt_paths *paths = g_new(struct vt_paths, 1);

    *paths = (struct vt_paths){vt_tree_new(), vt_side_new(),
                               g_hash_table_new_full(NULL, NULL, NULL, g_free)};
    return paths;
}

void vt_paths_free(struct vt_paths *paths)
{
    g_hash_table_unref(paths->functions);
    vt_side_free(paths->symbols);
    vt_tree_free(paths->tree);
    g_free(paths);
}

const struct vt_entry *vt_paths_entry(const struct vt_node *node)
{
    return ((const struct symbol *)node->function)->entry;
}

static const struct vt_function *symbol_of(const struct addition *it,
                                           const struct vt_function *function)
{
    struct symbol *symbol = g_hash_table_lookup(it->known, function);

    if (symbol)
        return &symbol->function;

    struct vt_entry *entry = vt_side_entry(it->paths->symbols, function, it->builds);

    symbol = g_hash_table_lookup(it->paths->functions, entry);
    if (!symbol) {
        symbol = g_new0(struct symbol, 1);
        symbol->entry = entry;
        g_hash_table_insert(it->paths->functions, entry, symbol);
    }
    g_hash_table_insert(it->known, (void *)function, symbol);
    return &symbol->function;
}

static uint64_t scaled(uint64_t cost, double scale)
{
    return MIN(cost * scale + 0.5, 0x1p62);
}

static struct vt_node *add_node(void *context, struct vt_node *parent, const struct vt_node *from)
{
    const struct addition *it = context;
    const struct vt_function *symbol = symbol_of(it, from->function);
    /* A part of a function stays in its frame; a recursion does not. */
    bool is_part = symbol == parent->function && from->function != from->parent->function;
    struct vt_node *node = is_part ? parent : vt_tree_child(it->paths->tree, parent, symbol);

    node->own.calls += scaled(from->own.calls, it->scale);
    node->own.instructions += scaled(from->own.instructions, it->scale);
    node->own.self_fine += scaled(from->own.self_fine, it->time_scale);
    return node;
}

void vt_paths_add(struct vt_paths *paths, const struct vt_capture *capture,
                  const struct vt_calls *calls, double scale)
{
    g_autoptr(GHashTable) builds = vt_side_builds(capture);
    g_autoptr(GHashTable) known = g_hash_table_new(NULL, NULL);
    uint64_t tsc_hz = capture->info.tsc_hz;
    struct addition it = {paths, builds, known, scale, tsc_hz ? scale * VT_PATHS_HZ / tsc_hz : 0};

    for (unsigned i = 0; i < calls->threads.all->len; i++)
        vt_tree_map(((const struct vt_thread *)calls->threads.all->pdata[i])->tree,
                    &paths->tree->root, add_node, &it);
}
