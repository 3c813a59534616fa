#include "host/worker/guest/code.h"

#include "decoder/flow/index.h"
#include "host/worker/guest/spaces.h"

#define MAX_PAGES (1u << 17)

/* A page of a module's file; or with no module, a frame. */
struct place {
    const struct vt_module *module;
    uint64_t offset;
    struct vt_space *space; /* NULL if it cannot be had */
    uint64_t gva;
};

static guint hash_place(const void *pointer)
{
    const struct place *place = pointer;

    return vt_hash_pair((uintptr_t)place->module, place->offset);
}

static gboolean same_place(const void *left, const void *right)
{
    const struct place *a = left, *b = right;

    return a->module == b->module && a->offset == b->offset;
}

void vt_code_init(struct vt_code *code, struct vt_modules *modules, const struct vt_census *census)
{
    *code = (struct vt_code){.modules = modules,
                             .census = census,
                             .loaded = g_hash_table_new_full(hash_place, same_place, g_free, NULL)};
    vt_headers_init(&code->headers, modules->image, modules->tables);
}

void vt_code_finish(struct vt_code *code)
{
    vt_headers_finish(&code->headers);
    g_hash_table_unref(code->loaded);
}

static bool add(struct vt_code *code, struct vt_space *space, uint64_t gva, const uint8_t *bytes,
                size_t size)
{
    if (!size || code->n_pages == MAX_PAGES)
        return false;
    code->n_pages++;
    vt_space_add_code(space, gva, bytes, size);
    return true;
}

static bool share(struct vt_space *space, uint64_t gva, const struct place *from)
{
    if (!from->space)
        return false;
    g_hash_table_remove(space->pages, (void *)gva);
    vt_space_share_page(space, gva, from->space, from->gva);
    return true;
}

static bool load_frame(struct vt_code *code, struct vt_space *space, uint64_t gva, uint64_t gpa)
{
    const struct vt_tables *tables = code->modules->tables;
    uint8_t page[VT_PAGE_BYTES];

    return tables->read(tables->context, gpa, page) && add(code, space, gva, page, sizeof page);
}

/* The frame must be the one that was noted while the log still ran, or it may be of a later map. */
static bool load_live(struct vt_code *code, struct vt_space *space, uint64_t gva,
                      const struct vt_sighting *live)
{
    struct place place = {.space = space, .gva = gva};
    void *noted;
    bool is_noted = g_hash_table_lookup_extended(live->last_frames, (void *)gva, NULL, &noted);

    if ((!is_noted && live->has_all_frames) ||
        !vt_tables_find_code_now(code->modules->tables, live->root, gva, &place.offset) ||
        (is_noted && place.offset != (uintptr_t)noted))
        return false;

    const struct place *known = g_hash_table_lookup(code->loaded, &place);

    if (known)
        return share(space, gva, known);
    return load_frame(code, space, gva, place.offset) &&
           g_hash_table_add(code->loaded, g_memdup2(&place, sizeof place));
}

static bool load_file(struct vt_code *code, struct vt_space *space, uint64_t gva,
                      const struct vt_map *map)
{
    struct place place = {map->module, gva - map->start + map->offset, space, gva};
    const struct place *known = g_hash_table_lookup(code->loaded, &place);
    uint8_t page[VT_PAGE_BYTES];

    if (known || !map->module->source)
        return known && share(space, gva, known);
    if (!add(code, space, gva, page,
             vt_agent_code(code->modules->agent, map->module->source, place.offset, page)))
        place.space = NULL;
    g_hash_table_add(code->loaded, g_memdup2(&place, sizeof place));
    return place.space;
}

static void load_noted(struct vt_code *code, struct vt_space *space, uint64_t gva)
{
    const struct vt_origin *origin = space->source;
    void *last;
    uint64_t gpa;

    if (origin->live &&
        g_hash_table_lookup_extended(origin->live->last_frames, (void *)gva, NULL, &last))
        load_frame(code, space, gva, (uintptr_t)last);
    else if (origin->noted && origin->has_one_layout &&
             vt_sighting_noted(origin->noted, gva, origin->since_tsc, origin->until_tsc, &gpa))
        load_frame(code, space, gva, gpa);
}

/* Whether the same code was still mapped there after the window. */
static bool has_lasted(const struct vt_origin *origin, const struct vt_map *map, uint64_t gva)
{
    const struct vt_map *last = origin->last_maps ? vt_maps_find(origin->last_maps, gva) : map;

    return map && last ? vt_map_is_same_code(map, last) : map == last;
}

/* The frames of a file outlast a process, but not the file. */
static bool may_have_gone(const struct vt_code *code, const struct vt_map *map)
{
    return map && map->module->path[0] == '/' &&
           !(map->module->source && vt_agent_facts(code->modules->agent)->withholds_files);
}

void vt_code_load(struct vt_code *code, struct vt_space *space, uint64_t gva)
{
    const struct vt_origin *origin = space->source;
    const struct vt_map *map = vt_space_find_map(space, gva);
    const struct vt_sighting *live = origin->live;
    bool lasted = has_lasted(origin, map, gva);

    if (map && vt_modules_is_anonymous(code->modules, map->module)) {
        const uint8_t *copy =
            live && live->late ? vt_census_steady_page(code->census, live->late->pid, gva) : NULL;

        code->n_unsteady += !copy || !add(code, space, gva, copy, VT_PAGE_BYTES);
    } else if (lasted && live && load_live(code, space, gva, live)) {
        if (!map && !origin->is_described && !vt_agent_facts(code->modules->agent)->withholds_names)
            vt_headers_find(&code->headers, space, live->table, gva);
    } else if (!(map && load_file(code, space, gva, map)) && lasted && !may_have_gone(code, map)) {
        load_noted(code, space, gva);
    }
}
