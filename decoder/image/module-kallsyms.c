/* The head of the list of modules is among the addresses in the code that walks the list. Each
 * entry lies within a struct module, and so does this (kernel/module/kallsyms.c, layout_symtab()):
 *
 *     struct mod_kallsyms { Elf64_Sym *symtab; unsigned num_symtab; char *strtab; }
 *
 * It is known by its shape. The strings directly follow the symbols, in the same order and with
 * nothing between them.
 */

#include "decoder/image/module-kallsyms.h"

#include "decoder/image/kernel-pages.h"
#include "decoder/image/paging.h"

#include <elf.h>
#include <string.h>

#define MAX_MODULES 4096
#define MAX_PAGES 16384
#define MAX_SYMBOLS (1u << 20)
#define MAX_NAME_BYTES 512
#define MAX_WALKER_BYTES 512

/* No struct module is larger. */
#define MAX_STRUCT_BYTES 3072

static const char *const walkers[] = {"print_modules", "module_get_kallsym", "find_module_all"};

struct reader {
    struct vt_kernel_pages pages;
    uint64_t kernel_first, kernel_end;
    uint64_t symbols_left;
    GArray *modules; /* struct vt_loaded_module; may be NULL */
};

struct list_head {
    uint64_t next, prev;
};

struct mod_kallsyms {
    uint64_t symtab;
    uint32_t count, padding;
    uint64_t strtab;
};

struct function {
    uint64_t address, size_bytes;
    bool is_local;
    const char *name;
};

static bool is_loaded(const struct reader *r, uint64_t gva)
{
    return gva >= r->kernel_end && gva < VT_KERNEL_LOADED_END_GVA;
}

static bool read_header(struct reader *r, uint64_t gva, struct mod_kallsyms *header)
{
    return vt_kernel_pages_copy(&r->pages, gva, header, sizeof *header) &&
           is_loaded(r, header->symtab) && header->count && header->count <= MAX_SYMBOLS &&
           header->strtab == header->symtab + header->count * sizeof(Elf64_Sym);
}

/* How far from an entry of the list its module's struct mod_kallsyms lies; 0 if there is none. */
static int find_header(struct reader *r, uint64_t entry)
{
    struct mod_kallsyms header;

    for (int distance = 8; distance < MAX_STRUCT_BYTES; distance += 8) {
        if (read_header(r, entry + distance, &header))
            return distance;
        if (read_header(r, entry - distance, &header))
            return -distance;
    }
    return 0;
}

/* The head of a list whose last entry is a module. The first may be one that is still loading. */
static bool is_head(struct reader *r, uint64_t gva)
{
    struct list_head head, last;

    return gva % 8 == 0 && gva >= r->kernel_first && gva < r->kernel_end &&
           !r->pages.read(r->pages.context, vt_page_floor(gva), true, NULL) &&
           vt_kernel_pages_copy(&r->pages, gva, &head, sizeof head) && is_loaded(r, head.next) &&
           is_loaded(r, head.prev) &&
           vt_kernel_pages_copy(&r->pages, head.prev, &last, sizeof last) && last.next == gva &&
           find_header(r, head.prev);
}

/* Any four bytes may be the address, or its distance from the instruction's end. */
static uint64_t find_head_in(struct reader *r, const struct vt_symbol *walker)
{
    int32_t number;

    for (uint64_t at = 0;
         at + sizeof number <= MIN(walker->size_bytes, MAX_WALKER_BYTES) &&
         vt_kernel_pages_copy(&r->pages, walker->address + at, &number, sizeof number);
         at++) {
        uint64_t absolute = (int64_t)number;
        uint64_t relative = walker->address + at + sizeof number + absolute;

        if (is_head(r, absolute))
            return absolute;
        if (is_head(r, relative))
            return relative;
    }
    return 0;
}

static uint64_t find_head(struct reader *r, const struct vt_module *kernel)
{
    for (size_t i = 0; i < G_N_ELEMENTS(walkers); i++) {
        const struct vt_symbol *walker = NULL;

        for (unsigned j = 0; !walker && j < kernel->symbols->len; j++)
            if (g_str_equal(g_array_index(kernel->symbols, struct vt_symbol, j).name, walkers[i]))
                walker = &g_array_index(kernel->symbols, struct vt_symbol, j);

        uint64_t head = walker ? find_head_in(r, walker) : 0;

        if (head)
            return head;
    }
    return 0;
}

/* Returns its size with the NUL; 0 if it has no end. */
static size_t copy_name(struct reader *r, uint64_t gva, char name[MAX_NAME_BYTES + 1])
{
    for (size_t size = 0;
         size <= MAX_NAME_BYTES && vt_kernel_pages_copy(&r->pages, gva + size, name + size, 1);)
        if (!name[size++])
            return size;
    return 0;
}

/* Linux 5.0 and 5.1 put a symbol's type in place of its size, and earlier ones in place of its
 * st_info. So a function is whatever lies in executable memory. */
static bool read_functions(struct reader *r, const struct mod_kallsyms *header, GArray *functions,
                           GStringChunk *names)
{
    bool has_sizes = true;

    if (header->count > r->symbols_left)
        return false;
    r->symbols_left -= header->count;
    for (uint64_t i = 0, name_at = 0, size; i < header->count; i++, name_at += size) {
        char name[MAX_NAME_BYTES + 1];
        Elf64_Sym symbol;

        if (!vt_kernel_pages_copy(&r->pages, header->symtab + i * sizeof symbol, &symbol,
                                  sizeof symbol) ||
            symbol.st_name != name_at || !(size = copy_name(r, header->strtab + name_at, name)))
            return false;
        if (!i)
            has_sizes = !symbol.st_size;
        /* A live patch keeps all its symbols, also those of code that was freed after loading. */
        else if (symbol.st_shndx == SHN_UNDEF)
            return false;
        if (!name[0] || name[0] == '.' || !is_loaded(r, symbol.st_value) ||
            !r->pages.read(r->pages.context, vt_page_floor(symbol.st_value), true, NULL))
            continue;

        struct function function = {symbol.st_value, has_sizes ? symbol.st_size : 0,
                                    ELF64_ST_BIND(symbol.st_info) != STB_GLOBAL,
                                    g_string_chunk_insert(names, name)};

        g_array_append_val(functions, function);
    }
    return true;
}

/* Among aliases, the one that the agent chooses comes first. */
static int compare_functions(const void *left, const void *right)
{
    const struct function *a = left, *b = right;

    if (a->address != b->address)
        return a->address < b->address ? -1 : 1;
    if (a->is_local != b->is_local)
        return a->is_local - b->is_local;

    int underscores = (int)strspn(a->name, "_") - (int)strspn(b->name, "_");
    int length = (int)strlen(a->name) - (int)strlen(b->name);

    return underscores ?: length ?: strcmp(a->name, b->name);
}

/* A module's code is in one piece, and takes whole pages. So a label with no size reaches the next
 * symbol, and the last one the end of its page. */
static void add_functions(GArray *functions, struct vt_module *loaded)
{
    const struct function *all = (const void *)functions->data;

    g_array_sort(functions, compare_functions);
    for (unsigned i = 0, next = 0; i < functions->len; i = next) {
        uint64_t address = all[i].address, size = 0;

        for (; next < functions->len && all[next].address == address; next++)
            size = MAX(size, all[next].size_bytes);

        uint64_t limit = next < functions->len ? all[next].address : VT_KERNEL_LOADED_END_GVA;

        if (!size && next == functions->len)
            size = VT_PAGE_BYTES - address % VT_PAGE_BYTES;
        vt_module_add_symbol(loaded, address, MIN(size ?: UINT64_MAX, limit - address),
                             all[i].name);
    }
}

/* A module that was unloaded while we read has left its place, or has another table. */
static bool read_module(struct reader *r, uint64_t header_gva, struct vt_module *loaded)
{
    g_autoptr(GArray) functions = g_array_new(false, false, sizeof(struct function));
    g_autoptr(GStringChunk) names = g_string_chunk_new(VT_PAGE_BYTES);
    struct mod_kallsyms header, again;

    if (!read_header(r, header_gva, &header) || !read_functions(r, &header, functions, names))
        return false;
    g_hash_table_remove_all(r->pages.by_gva);
    if (!read_header(r, header_gva, &again) || again.symtab != header.symtab ||
        again.count != header.count)
        return false;
    add_functions(functions, loaded);
    return true;
}

static void note_module(struct reader *r, uint64_t entry, const GArray *symbols, unsigned first)
{
    const struct vt_symbol *all = (const void *)symbols->data, *last = &all[symbols->len - 1];
    struct vt_loaded_module module = {entry, all[first].address, last->address + last->size_bytes};

    g_array_append_val(r->modules, module);
}

/* Each entry must point back to the last, which also rules out a cycle that avoids the head. */
static enum vt_module_list read_list(struct reader *r, uint64_t head, struct vt_module *loaded)
{
    struct list_head links = {0};
    bool whole = vt_kernel_pages_copy(&r->pages, head, &links, sizeof links);
    int distance = find_header(r, links.prev);
    uint64_t last = head;

    for (unsigned count = 0; links.next != head; count++) {
        uint64_t entry = links.next;

        if (count == MAX_MODULES || !is_loaded(r, entry) ||
            !vt_kernel_pages_copy(&r->pages, entry, &links, sizeof links) || links.prev != last)
            return VT_MODULE_LIST_PARTIAL;

        unsigned known = loaded->symbols->len;

        whole &= read_module(r, entry + distance, loaded);
        if (r->modules && loaded->symbols->len > known)
            note_module(r, entry, loaded->symbols, known);
        last = entry;
    }
    return whole ? VT_MODULE_LIST_WHOLE : VT_MODULE_LIST_PARTIAL;
}

static enum vt_module_list read_all(const struct vt_module *kernel, vt_kernel_read_fn *read,
                                    void *context, struct vt_module *loaded, GArray *modules)
{
    g_autoptr(GHashTable) pages = g_hash_table_new_full(NULL, NULL, NULL, g_free);
    uint64_t first =
        kernel->symbols->len ? g_array_index(kernel->symbols, struct vt_symbol, 0).address : 0;
    struct reader r = {
        {read, context, pages, MAX_PAGES}, first, vt_kernel_end(first), MAX_SYMBOLS, modules};
    uint64_t head = find_head(&r, kernel);

    return head ? read_list(&r, head, loaded) : VT_MODULE_LIST_NONE;
}

enum vt_module_list vt_module_kallsyms_read(const struct vt_module *kernel, vt_kernel_read_fn *read,
                                            void *context, struct vt_module *loaded)
{
    return read_all(kernel, read, context, loaded, NULL);
}

GArray *vt_module_kallsyms_list(const struct vt_module *kernel, vt_kernel_read_fn *read,
                                void *context)
{
    GArray *modules = g_array_new(false, false, sizeof(struct vt_loaded_module));
    struct vt_module *loaded = vt_module_new(0, VT_KERNEL_MODULE, NULL);

    read_all(kernel, read, context, loaded, modules);
    vt_module_free(loaded);
    return modules;
}
