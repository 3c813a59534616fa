#include "host/worker/guest/tables.h"

#define HALF (VT_PAGE_ENTRIES / 2)
#define MAX_CANDIDATES 16
#define MAX_CACHED (1u << 17)

/* A root may be a dead process's, and hold anything; or, under page-table isolation, map only a
 * little of the kernel. So each kernel entry is put to the vote, and the losers are tried too. */
struct candidate {
    uint64_t entry;
    unsigned votes;
};

static const uint64_t *read_table(void *context, uint64_t gpa)
{
    struct vt_tables *tables = context;
    void *table = NULL;

    if (g_hash_table_lookup_extended(tables->cache, (void *)gpa, NULL, &table))
        return table;
    if (g_hash_table_size(tables->cache) >= MAX_CACHED)
        return NULL;
    table = g_malloc(VT_PAGE_BYTES);
    if (!tables->read(tables->context, gpa, table))
        g_clear_pointer(&table, g_free);
    g_hash_table_insert(tables->cache, (void *)gpa, table);
    return table;
}

void vt_tables_init(struct vt_tables *tables, unsigned levels, vt_read_page_fn *read, void *context)
{
    *tables = (struct vt_tables){{levels, read_table, tables},
                                 read,
                                 context,
                                 g_hash_table_new_full(NULL, NULL, NULL, g_free),
                                 {0}};
    for (int i = 0; i < HALF; i++)
        tables->kernel_entries[i] = g_array_new(false, false, sizeof(struct candidate));
}

void vt_tables_finish(struct vt_tables *tables)
{
    g_hash_table_unref(tables->cache);
    for (int i = 0; i < HALF; i++)
        g_array_unref(tables->kernel_entries[i]);
}

void vt_tables_refresh(struct vt_tables *tables)
{
    g_hash_table_remove_all(tables->cache);
}

static void vote(GArray *candidates, uint64_t entry)
{
    struct candidate *all = (void *)candidates->data, chosen = {entry, 1};
    unsigned i = 0;

    while (i < candidates->len && vt_paging_entry_gpa(all[i].entry) != vt_paging_entry_gpa(entry))
        i++;
    if (i == candidates->len) {
        g_array_set_size(candidates, MIN(i, MAX_CANDIDATES - 1));
        g_array_append_val(candidates, chosen);
        return;
    }
    chosen.votes += all[i].votes;
    for (; i && all[i - 1].votes < chosen.votes; i--)
        all[i] = all[i - 1];
    all[i] = chosen;
}

const uint64_t *vt_tables_read_root(struct vt_tables *tables, uint64_t root)
{
    const uint64_t *table = read_table(tables, vt_page_floor(root));

    if (table && !tables->paging.levels)
        tables->paging.levels = vt_paging_guess_levels(&tables->paging, table);
    for (int i = 0; table && i < HALF; i++)
        if (vt_paging_entry_gpa(table[HALF + i]))
            vote(tables->kernel_entries[i], table[HALF + i]);
    return table;
}

bool vt_tables_same_space(const uint64_t *root, const uint64_t *other)
{
    for (int i = 0; i < HALF; i++)
        if (vt_paging_entry_gpa(root[i]) &&
            vt_paging_entry_gpa(root[i]) == vt_paging_entry_gpa(other[i]))
            return true;
    return false;
}

struct fresh_walk {
    const struct vt_tables *tables;
    uint64_t table[VT_PAGE_ENTRIES];
};

/* A translation is done with each table before it asks for the next. */
static const uint64_t *read_anew(void *context, uint64_t gpa)
{
    struct fresh_walk *walk = context;

    return walk->tables->read(walk->tables->context, gpa, walk->table) ? walk->table : NULL;
}

bool vt_tables_find_code_now(struct vt_tables *tables, uint64_t root, uint64_t gva, uint64_t *gpa)
{
    struct fresh_walk walk = {.tables = tables};
    struct vt_paging paging = {tables->paging.levels, read_anew, &walk};

    return vt_paging_translate(&paging, read_anew(&walk, vt_page_floor(root)), gva, true, gpa);
}

bool vt_tables_find_kernel_page(struct vt_tables *tables, uint64_t gva, bool code, uint64_t *gpa)
{
    unsigned index = tables->paging.levels ? vt_paging_root_index(&tables->paging, gva) : 0;
    uint64_t root[VT_PAGE_ENTRIES] = {0};

    for (unsigned i = 0; index >= HALF && i < tables->kernel_entries[index - HALF]->len; i++) {
        root[index] =
            g_array_index(tables->kernel_entries[index - HALF], struct candidate, i).entry;
        if (vt_paging_translate(&tables->paging, root, gva, code, gpa))
            return true;
    }
    return false;
}
