#include "host/worker/guest/headers.h"

#include "decoder/image/elf.h"

#include <gelf.h>

#define MAX_DISTANCE_BYTES (512u << 20)
#define MAX_BUILD_ID_DIGITS 64

/* For all processes together. A translation is one step. */
#define MAX_STEPS (64u << 20)
#define STEPS_TO_READ 1024

void vt_headers_init(struct vt_headers *headers, struct vt_image *image, struct vt_tables *tables)
{
    elf_version(EV_CURRENT);
    *headers =
        (struct vt_headers){image, tables, g_hash_table_new(g_str_hash, g_str_equal), MAX_STEPS};
}

void vt_headers_finish(struct vt_headers *headers)
{
    g_hash_table_unref(headers->modules);
}

static struct vt_module *module_of(struct vt_headers *headers, Elf *elf)
{
    g_autofree char *build_id = vt_elf_build_id(elf);

    if (!build_id || strlen(build_id) > MAX_BUILD_ID_DIGITS)
        return NULL;

    struct vt_module *module = g_hash_table_lookup(headers->modules, build_id);

    if (!module) {
        module = vt_image_add_module(headers->image, build_id, build_id);
        g_hash_table_insert(headers->modules, module->build_id, module);
    }
    return module;
}

/* The executable segment that has `gva`, if the file's first page is at `header_gva`. */
static bool find_segment(Elf *elf, uint64_t header_gva, uint64_t gva, struct vt_map *map)
{
    GElf_Phdr segment;
    bool is_placed = false;

    for (int i = 0; gelf_getphdr(elf, i, &segment); i++) {
        if (segment.p_type != PT_LOAD)
            continue;
        if (!is_placed)
            map->bias = header_gva - (segment.p_vaddr - segment.p_offset);
        is_placed = true;
        map->start = vt_page_floor(segment.p_vaddr + map->bias);
        map->end = segment.p_vaddr + segment.p_memsz + map->bias;
        map->offset = vt_page_floor(segment.p_offset);
        if (segment.p_flags & PF_X && map->start <= gva && gva < map->end)
            return true;
    }
    return false;
}

/* A header starts a mapping, so it does not follow code of its own kind. */
static bool read_candidate(struct vt_headers *headers, const uint64_t *root, uint64_t gva,
                           void *page)
{
    struct vt_tables *tables = headers->tables;
    uint64_t gpa, ignored;

    headers->steps_left--;
    if (!vt_paging_translate(&tables->paging, root, gva, false, &gpa) ||
        (vt_paging_translate(&tables->paging, root, gva, true, &ignored) &&
         vt_paging_translate(&tables->paging, root, gva - VT_PAGE_BYTES, true, &ignored)))
        return false;
    headers->steps_left -= STEPS_TO_READ;
    return tables->read(tables->context, gpa, page);
}

void vt_headers_find(struct vt_headers *headers, struct vt_space *space, const uint64_t *root,
                     uint64_t gva)
{
    uint64_t page[VT_PAGE_ENTRIES];

    for (uint64_t at = gva; at && gva - at < MAX_DISTANCE_BYTES && headers->steps_left > 0;
         at -= VT_PAGE_BYTES) {
        if (!read_candidate(headers, root, at, page) || memcmp(page, ELFMAG, SELFMAG) != 0)
            continue;

        Elf *elf = elf_memory((char *)page, sizeof page);
        struct vt_map map = {0};

        if (find_segment(elf, at, gva, &map) && (map.module = module_of(headers, elf)))
            g_array_append_val(space->maps, map);
        elf_end(elf);
        return;
    }
}
