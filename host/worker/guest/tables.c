#include "host/worker/guest/tables.h"

#include "decoder/image/kernel-layout.h"

#define HALF (VT_PAGE_ENTRIES / 2)
#define MAX_CANDIDATES 16
#define MAX_CACHED (1u << 17)
#define LOW_MEMORY_BYTES (640u << 10)

/* Of tables, on the way to the kernel's first page. */
#define MAX_STEPS_TO_CODE 64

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
    *tables = (struct vt_tables){.paging = {levels, read_table, tables},
                                 .read = read,
                                 .context = context,
                                 .cache = g_hash_table_new_full(NULL, NULL, NULL, g_free)};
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

bool vt_tables_is_root(const struct vt_tables *tables, const uint64_t *table)
{
    const GArray *candidates = tables->kernel_entries[HALF - 1];
    const struct candidate *all = (const void *)candidates->data;

    for (unsigned i = 0; i < candidates->len && (!i || all[i].votes > 1); i++)
        if (vt_paging_entry_gpa(all[i].entry) == vt_paging_entry_gpa(table[VT_PAGE_ENTRIES - 1]))
            return true;
    return false;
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

bool vt_tables_is_kernel_code_writable(struct vt_tables *tables, uint64_t gva)
{
    const GArray *candidates = tables->kernel_entries[HALF - 1];
    uint64_t root[VT_PAGE_ENTRIES] = {0};

    if (candidates->len)
        root[VT_PAGE_ENTRIES - 1] = g_array_index(candidates, struct candidate, 0).entry;
    return vt_paging_is_writable(&tables->paging, root, gva);
}

bool vt_tables_read_kernel_page(void *pointer, uint64_t gva, bool code, uint8_t *page)
{
    struct vt_tables *tables = pointer;
    uint64_t gpa;

    return vt_tables_find_kernel_page(tables, gva, code, &gpa) &&
           (!page || tables->read(tables->context, gpa, page));
}

void vt_tables_visit_kernel_code(struct vt_tables *tables, uint64_t first_gva, uint64_t last_gva,
                                 uint64_t budget, vt_paging_visit_fn *fn, void *context)
{
    const GArray *candidates = tables->kernel_entries[HALF - 1];
    uint64_t root[VT_PAGE_ENTRIES] = {0};

    for (unsigned i = 0; i < candidates->len; i++) {
        root[VT_PAGE_ENTRIES - 1] = g_array_index(candidates, struct candidate, i).entry;
        vt_paging_visit_code(&tables->paging, root, first_gva, last_gva, &budget, fn, context);
    }
}

static bool note_lowest(void *context, uint64_t gva, G_GNUC_UNUSED uint64_t gpa)
{
    uint64_t *lowest = context;

    *lowest = MIN(*lowest ?: gva, gva);
    return false;
}

/* Linux keeps a root in low memory for starting its CPUs, which has the first entry and the
 * kernel's (setup_real_mode()). */
static bool is_trampoline(const struct vt_tables *tables, const uint64_t *page)
{
    struct vt_paging paging = tables->paging;
    uint64_t budget = MAX_STEPS_TO_CODE, first = 0;

    for (int i = 1; i < HALF; i++)
        if (page[i])
            return false;
    if (!vt_paging_entry_gpa(page[0]))
        return false;
    paging.levels = paging.levels ?: vt_paging_guess_levels(&paging, page);
    vt_paging_visit_code(&paging, page, VT_KERNEL_FIRST_GVA, VT_KERNEL_END_GVA - 1, &budget,
                         note_lowest, &first);
    return first;
}

static void read_trampoline(struct vt_tables *tables)
{
    uint64_t page[VT_PAGE_ENTRIES];

    for (uint64_t gpa = LOW_MEMORY_BYTES; gpa -= VT_PAGE_BYTES;) {
        if (tables->read(tables->context, gpa, page) && is_trampoline(tables, page)) {
            vt_tables_read_root(tables, gpa);
            tables->trampoline_gpa = gpa;
            return;
        }
    }
}

void vt_tables_seek_kernel_again(struct vt_tables *tables)
{
    vt_tables_refresh(tables);
    tables->has_sought_trampoline = tables->trampoline_gpa;
}

uint64_t vt_tables_find_kernel(struct vt_tables *tables)
{
    uint64_t first = 0;

    if (!tables->has_sought_trampoline)
        read_trampoline(tables);
    tables->has_sought_trampoline = true;
    vt_tables_visit_kernel_code(tables, VT_KERNEL_FIRST_GVA, VT_KERNEL_END_GVA - 1,
                                (uint64_t)MAX_CANDIDATES * MAX_STEPS_TO_CODE, note_lowest, &first);
    return first;
}
