#include "host/worker/guest/kernel-names.h"

#include "decoder/image/kallsyms-text.h"
#include "decoder/image/kallsyms.h"

/* Documentation/arch/x86/x86_64/mm.rst. The kernel lies somewhere in there, at a large page. */
#define FIRST_GVA UINT64_C(0xffffffff80000000)
#define END_GVA UINT64_C(0xffffffffc0000000)
#define STEP_BYTES (2u << 20)

#define MAX_IMAGE_BYTES (128u << 20)
#define MAX_DATA_BYTES (48u << 20)
#define LOW_MEMORY_BYTES (640u << 10)

static bool has_kernel_entry(const struct vt_tables *tables)
{
    return tables->kernel_entries[VT_PAGE_ENTRIES / 2 - 1]->len;
}

/* With no trace, there is no CR3. But Linux keeps a root in low memory for starting its CPUs, which
 * has the first entry and the kernel's (setup_real_mode()). */
static void find_trampoline(struct vt_tables *tables)
{
    uint64_t page[VT_PAGE_ENTRIES];

    for (uint64_t gpa = LOW_MEMORY_BYTES; !has_kernel_entry(tables) && (gpa -= VT_PAGE_BYTES);) {
        unsigned empty = 1;

        if (!tables->read(tables->context, gpa, page))
            continue;
        while (empty < VT_PAGE_ENTRIES / 2 && !page[empty])
            empty++;
        if (empty == VT_PAGE_ENTRIES / 2 && vt_paging_entry_gpa(page[0]) &&
            vt_paging_entry_gpa(page[VT_PAGE_ENTRIES - 1]))
            vt_tables_read_root(tables, gpa);
    }
}

/* The read-only data follows the code, and what lies beyond it is not read. */
static bool read_tables(struct vt_tables *tables, struct vt_module *kernel)
{
    g_autoptr(GByteArray) data = g_byte_array_new();
    uint64_t first = FIRST_GVA, gpa;

    find_trampoline(tables);
    while (first < END_GVA && !vt_tables_find_kernel_page(tables, first, true, &gpa))
        first += STEP_BYTES;
    for (uint64_t gva = first;
         gva < MIN(END_GVA, first + MAX_IMAGE_BYTES) && data->len < MAX_DATA_BYTES;
         gva += VT_PAGE_BYTES) {
        uint8_t page[VT_PAGE_BYTES];

        if (vt_tables_find_kernel_page(tables, gva, true, &gpa) ||
            !vt_tables_find_kernel_page(tables, gva, false, &gpa))
            continue;
        if (!tables->read(tables->context, gpa, page))
            memset(page, 0, sizeof page);
        g_byte_array_append(data, page, sizeof page);
        if (data->len % (STEP_BYTES / 2) == 0 && vt_kallsyms_read(data->data, data->len, kernel))
            return true;
    }
    return data->len && vt_kallsyms_read(data->data, data->len, kernel);
}

/* The kernel moves at each boot. */
static bool agree(struct vt_module *own, struct vt_module *listed)
{
    size_t same = 0;

    vt_module_sort(own);
    for (unsigned i = 0; i < own->symbols->len; i++) {
        const struct vt_symbol *symbol = &g_array_index(own->symbols, struct vt_symbol, i);
        const struct vt_symbol *other = vt_module_find_symbol(listed, symbol->address);

        same +=
            other && other->address == symbol->address && g_str_equal(other->name, symbol->name);
    }
    return same >= own->symbols->len * 0.9;
}

const char *vt_kernel_names_find(struct vt_tables *tables, const char *listing,
                                 struct vt_module *kernel)
{
    bool found = read_tables(tables, kernel);

    if (!listing)
        return found ? NULL
                     : "the guest's kernel has no symbol tables that could be found, so its code "
                       "is not named. If it is Linux, give a copy of its /proc/kallsyms with "
                       "--kallsyms.";

    struct vt_module *listed = vt_module_new(0, VT_KERNEL_MODULE, NULL);

    vt_module_add_kallsyms(listed, listing);

    bool fits = agree(kernel, listed);

    vt_module_free(listed);
    if (fits)
        vt_module_add_kallsyms(kernel, listing);
    return fits ? NULL
                : "the file of --kallsyms is of another kernel or an earlier boot, and was not "
                  "used. Copy /proc/kallsyms again.";
}
