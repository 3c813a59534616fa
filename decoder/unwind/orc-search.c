#include "decoder/unwind/orc-search.h"

#include "decoder/image/kernel-pages.h"
#include "decoder/image/paging.h"
#include "decoder/unwind/orc.h"

#include <string.h>

#define MAX_PAGES 32768
#define ADDRESS_BYTES UINT64_C(4)
#define MIN_DISTANCE_BYTES (UINT64_C(32) << 10)

/* The addresses of the smallest kernel take several times this. */
#define PROBE_STEP_BYTES (64u << 10)
#define PROBE_ENTRIES 1024

/* No struct module is larger. */
#define MAX_STRUCT_BYTES 3072
#define MAX_MODULE_ENTRIES (1u << 22)

struct table {
    uint64_t addresses, entries, count;
};

struct module {
    struct vt_loaded_module where;
    bool was_sought;
    struct table table;
};

/* Within struct module. */
struct mod_arch_specific {
    uint32_t count, padding;
    uint64_t addresses, entries;
};

struct vt_orc_tables {
    struct vt_kernel_pages pages;
    uint64_t first_gva, end_gva;
    enum vt_orc_layout layout;
    struct table kernel;
    GArray *modules;
};

/* 0 if it cannot be read. */
static uint64_t address_at(struct vt_orc_tables *it, uint64_t gva)
{
    int32_t distance;

    return vt_kernel_pages_copy(&it->pages, gva, &distance, sizeof distance) ? gva + distance : 0;
}

/* Zeros, and other small numbers, point to themselves and not to code. */
static uint64_t far_address_at(struct vt_orc_tables *it, uint64_t gva)
{
    uint64_t address = address_at(it, gva);

    return address - (gva - MIN_DISTANCE_BYTES) < 2 * MIN_DISTANCE_BYTES ? 0 : address;
}

/* Whether the address at `gva` and the next are the kernel's, and in order. */
static bool are_in_order(struct vt_orc_tables *it, uint64_t gva)
{
    uint64_t one = far_address_at(it, gva), next = far_address_at(it, gva + ADDRESS_BYTES);

    return it->first_gva <= one && one <= next && next < it->end_gva;
}

static bool may_be_in_table(struct vt_orc_tables *it, uint64_t gva)
{
    if (it->pages.read(it->pages.context, gva, true, NULL) ||
        !it->pages.read(it->pages.context, gva, false, NULL))
        return false;
    for (unsigned i = 0; i < PROBE_ENTRIES - 1; i++)
        if (!are_in_order(it, gva + i * ADDRESS_BYTES))
            return false;
    return true;
}

/* The entries follow the addresses directly (ORC_UNWIND_TABLE in vmlinux.lds.h). If the count were
 * off by one, each address would get its neighbour's entry. So both ends are checked: the first
 * address is where the code begins, and the last entry says that nothing follows. */
static bool take_table(struct vt_orc_tables *it, uint64_t first, uint64_t end)
{
    static const uint8_t nothing[VT_ORC_ENTRY_BYTES];
    uint8_t entries[PROBE_ENTRIES * VT_ORC_ENTRY_BYTES], last[VT_ORC_ENTRY_BYTES];
    struct table table = {first, end, (end - first) / ADDRESS_BYTES};

    if (address_at(it, first) - it->first_gva >= VT_PAGE_BYTES ||
        !vt_kernel_pages_copy(&it->pages, end + (table.count - 1) * sizeof last, last,
                              sizeof last) ||
        memcmp(last, nothing, sizeof last) != 0 ||
        !vt_kernel_pages_copy(&it->pages, end + (table.count - PROBE_ENTRIES) / 2 * sizeof last,
                              entries, sizeof entries))
        return false;
    it->layout = vt_orc_guess_layout(entries, PROBE_ENTRIES);
    it->kernel = table;
    return it->layout != VT_ORC_UNKNOWN_LAYOUT;
}

struct vt_orc_tables *vt_orc_tables_find(vt_kernel_read_fn *read, void *context, uint64_t first_gva)
{
    g_autoptr(vt_orc_tables) it = g_new(struct vt_orc_tables, 1);

    *it = (struct vt_orc_tables){
        .pages = {read, context, g_hash_table_new_full(NULL, NULL, NULL, g_free), MAX_PAGES},
        .first_gva = vt_page_floor(first_gva),
        .end_gva = vt_kernel_end(first_gva),
        .modules = g_array_new(false, false, sizeof(struct module))};
    for (uint64_t gva = it->first_gva; gva >= VT_KERNEL_FIRST_GVA && gva < it->end_gva;
         gva += PROBE_STEP_BYTES) {
        if (!may_be_in_table(it, gva))
            continue;

        uint64_t first = gva, last = gva;

        while (are_in_order(it, first - ADDRESS_BYTES))
            first -= ADDRESS_BYTES;
        while (are_in_order(it, last))
            last += ADDRESS_BYTES;
        if (take_table(it, first, last + ADDRESS_BYTES))
            return g_steal_pointer(&it);
        gva = vt_page_floor(last);
    }
    return NULL;
}

void vt_orc_tables_free(struct vt_orc_tables *tables)
{
    g_hash_table_unref(tables->pages.by_gva);
    g_array_unref(tables->modules);
    g_free(tables);
}

void vt_orc_tables_add_module(struct vt_orc_tables *tables, const struct vt_loaded_module *module)
{
    g_array_append_vals(tables->modules, &(struct module){.where = *module}, 1);
}

/* How many of a table's addresses are `gva` or less; 0 if it cannot be read. */
static uint64_t count_up_to(struct vt_orc_tables *it, const struct table *table, uint64_t gva)
{
    uint64_t low = 0;

    for (uint64_t high = table->count; low < high;) {
        uint64_t middle = (low + high) / 2;
        uint64_t address = address_at(it, table->addresses + middle * ADDRESS_BYTES);

        if (!address)
            return 0;
        if (address > gva)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

static bool is_loaded(const struct vt_orc_tables *it, uint64_t gva)
{
    return gva >= it->end_gva && gva < VT_KERNEL_LOADED_END_GVA;
}

static bool is_table_of(struct vt_orc_tables *it, const struct table *table,
                        const struct vt_loaded_module *module)
{
    uint8_t entries[PROBE_ENTRIES * VT_ORC_ENTRY_BYTES];
    size_t count = MIN(table->count, PROBE_ENTRIES);

    if (!table->count || table->count > MAX_MODULE_ENTRIES || !is_loaded(it, table->addresses) ||
        !is_loaded(it, table->entries))
        return false;

    uint64_t index = count_up_to(it, table, module->end_gva - 1);

    return index &&
           address_at(it, table->addresses + (index - 1) * ADDRESS_BYTES) >= module->first_gva &&
           vt_kernel_pages_copy(&it->pages, table->entries, entries, count * VT_ORC_ENTRY_BYTES) &&
           vt_orc_guess_layout(entries, count) == it->layout;
}

static struct table find_table_of(struct vt_orc_tables *it, const struct vt_loaded_module *module)
{
    for (int distance = -MAX_STRUCT_BYTES; distance < MAX_STRUCT_BYTES; distance += 8) {
        struct mod_arch_specific arch;

        if (!vt_kernel_pages_copy(&it->pages, module->list_gva + distance, &arch, sizeof arch))
            continue;

        struct table table = {arch.addresses, arch.entries, arch.count};

        if (is_table_of(it, &table, module))
            return table;
    }
    return (struct table){0};
}

/* A module's table also has the code that was freed after loading, where another may lie now. */
static const struct table *table_at(struct vt_orc_tables *it, uint64_t gva)
{
    if (gva >= it->first_gva && gva < it->end_gva)
        return &it->kernel;
    for (unsigned i = 0; i < it->modules->len; i++) {
        struct module *module = &g_array_index(it->modules, struct module, i);

        if (gva < module->where.first_gva || gva >= module->where.end_gva)
            continue;
        if (!module->was_sought)
            module->table = find_table_of(it, &module->where);
        module->was_sought = true;
        return &module->table;
    }
    return NULL;
}

bool vt_orc_tables_cover(struct vt_orc_tables *tables, uint64_t gva)
{
    const struct table *table = table_at(tables, gva);

    return table && table->count;
}

struct vt_frame_rule *vt_orc_tables_rule(struct vt_orc_tables *tables, uint64_t gva)
{
    const struct table *table = table_at(tables, gva);
    uint64_t count = table ? count_up_to(tables, table, gva) : 0;
    uint8_t entry[VT_ORC_ENTRY_BYTES];

    return count &&
                   vt_kernel_pages_copy(&tables->pages, table->entries + (count - 1) * sizeof entry,
                                        entry, sizeof entry)
               ? vt_orc_rule(tables->layout, entry)
               : NULL;
}
