#include "host/worker/sample/file-tables.h"

#include <elf.h>
#include <string.h>

#define AGENT_BLOCK_BYTES (16u << 10)
#define MAX_HELD_BYTES (256u << 20)
#define MAX_VIEWS 16

/* A file, as one process maps it. */
struct view {
    const uint64_t *root;
    uint64_t bias;
};

struct file {
    struct vt_file_tables *tables;
    const char *key; /* the agent's, if that has the table; or NULL */
    struct vt_eh_frame_extents extents;
    struct vt_eh_frame *eh_frame;
    GHashTable *blocks; /* GBytes, by the file's own address */
    struct view views[MAX_VIEWS];
    unsigned n_views;
};

struct vt_file_tables {
    struct vt_modules *modules;
    GHashTable *files; /* by module */
    size_t held_bytes;
    bool has_missed;
};

static void file_free(void *pointer)
{
    struct file *file = pointer;

    g_clear_pointer(&file->eh_frame, vt_eh_frame_free);
    g_hash_table_unref(file->blocks);
    g_free(file);
}

struct vt_file_tables *vt_file_tables_new(struct vt_modules *modules)
{
    struct vt_file_tables *tables = g_new0(struct vt_file_tables, 1);

    tables->modules = modules;
    tables->files = g_hash_table_new_full(NULL, NULL, NULL, file_free);
    return tables;
}

void vt_file_tables_free(struct vt_file_tables *tables)
{
    g_hash_table_unref(tables->files);
    g_free(tables);
}

bool vt_file_tables_has_missed(const struct vt_file_tables *tables)
{
    return tables->has_missed;
}

static bool read_page(const struct file *file, const uint64_t *root, uint64_t gva, void *page)
{
    const struct vt_tables *tables = file->tables->modules->tables;
    uint64_t gpa;

    return !(gva >> 63) && vt_paging_translate(&tables->paging, root, gva, false, &gpa) &&
           tables->read(tables->context, gpa, page);
}

/* NULL if it is missing, since a later view may have it. */
static GBytes *fetch_from_ram(struct file *file, uint64_t address)
{
    uint8_t page[VT_PAGE_BYTES];

    for (unsigned i = 0; i < MIN(file->n_views, MAX_VIEWS); i++)
        if (read_page(file, file->views[i].root, address + file->views[i].bias, page))
            return g_bytes_new(page, sizeof page);
    file->tables->has_missed = true;
    return NULL;
}

/* The agent gives each section by itself. */
static uint64_t start_of_block(const struct file *file, uint64_t address)
{
    const struct vt_eh_frame_extents *it = &file->extents;
    uint64_t section = address - it->index < it->index_bytes ? it->index : it->table;

    return file->key ? address - (address - section) % AGENT_BLOCK_BYTES : vt_page_floor(address);
}

static GBytes *block_at(struct file *file, uint64_t start)
{
    GBytes *block = g_hash_table_lookup(file->blocks, (void *)start);

    if (block || file->tables->held_bytes > MAX_HELD_BYTES)
        return block;
    block = file->key ? vt_agent_unwind_table(file->tables->modules->agent, file->key, start,
                                              AGENT_BLOCK_BYTES)
                      : fetch_from_ram(file, start);
    if (block) {
        file->tables->held_bytes += MAX(g_bytes_get_size(block), VT_PAGE_BYTES);
        g_hash_table_insert(file->blocks, (void *)start, block);
    }
    return block;
}

static bool read_table(void *context, uint64_t address, void *bytes, size_t size_bytes)
{
    struct file *file = context;

    for (size_t done = 0, part; done < size_bytes; done += part) {
        uint64_t start = start_of_block(file, address + done), offset = address + done - start;
        GBytes *block = block_at(file, start);
        size_t size = 0;
        const uint8_t *data = block ? g_bytes_get_data(block, &size) : NULL;

        if (offset >= size)
            return false;
        part = MIN(size_bytes - done, size - offset);
        memcpy((uint8_t *)bytes + done, data + offset, part);
    }
    return true;
}

/* Returns whether the page at `gva` is the header of the file that has that bias. */
static bool read_header(struct file *file, const struct view *view, uint64_t gva)
{
    uint8_t page[VT_PAGE_BYTES];
    Elf64_Ehdr header;
    Elf64_Phdr segment;
    struct vt_eh_frame_extents extents = {0};
    bool is_placed = false;

    if (!read_page(file, view->root, gva, page) || memcmp(page, ELFMAG, SELFMAG) != 0)
        return false;
    memcpy(&header, page, sizeof header);
    for (uint64_t i = 0, at = header.e_phoff;
         i < header.e_phnum && at <= sizeof page - sizeof segment; i++, at += sizeof segment) {
        memcpy(&segment, page + at, sizeof segment);
        is_placed |=
            segment.p_type == PT_LOAD && !segment.p_offset && segment.p_vaddr + view->bias == gva;
        if (segment.p_type == PT_GNU_EH_FRAME)
            extents = (struct vt_eh_frame_extents){segment.p_vaddr, segment.p_memsz, 0, 0};
    }
    if (is_placed)
        file->extents = extents;
    return is_placed;
}

static void add_view(struct file *file, const struct vt_map *map, const uint64_t *root)
{
    struct view view = {root, map->bias};

    for (unsigned i = 0; i < MIN(file->n_views, MAX_VIEWS); i++)
        if (file->views[i].root == root && file->views[i].bias == map->bias)
            return;
    file->views[file->n_views++ % MAX_VIEWS] = view;
    if (!file->extents.index_bytes && !read_header(file, &view, map->start - map->offset))
        read_header(file, &view, map->bias);
}

static struct file *file_of(struct vt_file_tables *tables, const struct vt_module *module)
{
    struct file *file = g_hash_table_lookup(tables->files, module);

    if (file)
        return file;
    file = g_new0(struct file, 1);
    file->tables = tables;
    file->blocks = g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_bytes_unref);
    if (module->source &&
        vt_agent_unwind_extents(tables->modules->agent, module->source, &file->extents) &&
        file->extents.table_bytes)
        file->key = module->source;
    else
        file->extents = (struct vt_eh_frame_extents){0};
    g_hash_table_insert(tables->files, (void *)module, file);
    return file;
}

struct vt_eh_frame *vt_file_tables_get(struct vt_file_tables *tables, const struct vt_map *map,
                                       const uint64_t *root)
{
    struct file *file = file_of(tables, map->module);

    if (!file->key && root)
        add_view(file, map, root);
    if (!file->eh_frame && (file->key || file->extents.index_bytes))
        file->eh_frame = vt_eh_frame_new(&file->extents, read_table, file);
    return file->eh_frame;
}
