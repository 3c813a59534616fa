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
static bool read_candidate(struct vt_tables *tables, const uint64_t *root, uint64_t gva, void *page,
                           int64_t *steps_left)
{
    uint64_t gpa, ignored;

    --*steps_left;
    if (!vt_paging_translate(&tables->paging, root, gva, false, &gpa) ||
        (vt_paging_translate(&tables->paging, root, gva, true, &ignored) &&
         vt_paging_translate(&tables->paging, root, gva - VT_PAGE_BYTES, true, &ignored)))
        return false;
    *steps_left -= STEPS_TO_READ;
    return tables->read(tables->context, gpa, page);
}

static uint64_t seek(struct vt_tables *tables, const uint64_t *root, uint64_t lowest_gva,
                     uint64_t gva, int64_t *steps_left, uint8_t *page)
{
    for (uint64_t at = gva;
         at && at >= lowest_gva && gva - at<MAX_DISTANCE_BYTES && * steps_left> 0;
         at -= VT_PAGE_BYTES)
        if (read_candidate(tables, root, at, page, steps_left) && !memcmp(page, ELFMAG, SELFMAG))
            return at;
    return 0;
}

uint64_t vt_headers_seek(struct vt_tables *tables, const uint64_t *root, uint64_t lowest_gva,
                         uint64_t gva, int64_t *steps_left)
{
    uint8_t page[VT_PAGE_BYTES];

    return seek(tables, root, lowest_gva, gva, steps_left, page);
}

void vt_headers_add(struct vt_headers *headers, struct vt_space *space, const uint8_t *header,
                    uint64_t header_gva, uint64_t gva)
{
    uint64_t page[VT_PAGE_ENTRIES];
    Elf *elf = elf_memory(memcpy(page, header, sizeof page), sizeof page);
    struct vt_map map = {0};

    if (find_segment(elf, header_gva, gva, &map) && (map.module = module_of(headers, elf)))
        g_array_append_val(space->maps, map);
    elf_end(elf);
}

void vt_headers_find(struct vt_headers *headers, struct vt_space *space, const uint64_t *root,
                     uint64_t gva)
{
    uint8_t page[VT_PAGE_BYTES];
    uint64_t header_gva = seek(headers->tables, root, 0, gva, &headers->steps_left, page);

    if (header_gva)
        vt_headers_add(headers, space, page, header_gva, gva);
}
