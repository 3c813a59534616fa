#include "host/worker/guest/code.h"

#include "decoder/flow/index.h"
#include "host/worker/guest/spaces.h"

#define MAX_PAGES (1u << 17)

/* A page of a module's file; or with no module, a frame, or at an odd offset a look's copy. */
struct place {
    const struct vt_module *module;
    uint64_t offset;
    struct vt_space *space; /* NULL if it cannot be had */
    uint64_t gva;
    uint32_t checksum; /* of a frame */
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

void vt_code_init(struct vt_code *code, struct vt_modules *modules,
                  const struct vt_process_table *process_table)
{
    *code = (struct vt_code){.modules = modules,
                             .process_table = process_table,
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

/* What is known of one page of a space. */
struct page {
    struct vt_space *space;
    uint64_t gva;
    const struct vt_origin *origin;
    const struct vt_map *map;       /* may be NULL */
    unsigned doubts;                /* enum vt_layout_doubt */
    struct vt_page_history history; /* within the window */

    /* After the window, if the process and this map have lasted. */
    const struct vt_sighting *live;
    const struct vt_agent_map *late_map; /* may be NULL */
    bool has_last_frame;
    struct vt_frame_note last_frame;
};

/* `checksum` is what the bytes must have, unless it is NULL. */
static bool load_frame(struct vt_code *code, const struct page *page, uint64_t gpa,
                       const uint32_t *checksum)
{
    const struct vt_tables *tables = code->modules->tables;
    struct place place = {NULL, gpa, page->space, page->gva, 0};
    const struct place *known = g_hash_table_lookup(code->loaded, &place);
    uint8_t bytes[VT_PAGE_BYTES];

    if (known)
        return (!checksum || known->checksum == *checksum) && share(page->space, page->gva, known);
    if (!tables->read(tables->context, gpa, bytes))
        return false;
    place.checksum = vt_page_checksum(bytes);
    return (!checksum || place.checksum == *checksum) &&
           add(code, page->space, page->gva, bytes, sizeof bytes) &&
           g_hash_table_add(code->loaded, g_memdup2(&place, sizeof place));
}

static bool load_first_frame(struct vt_code *code, const struct page *page)
{
    const struct vt_frame_note *first = &page->history.first;

    return load_frame(code, page, first->gpa, first->has_checksum ? &first->checksum : NULL);
}

static bool has_moved(const struct page *page)
{
    return page->history.has_moved || (page->history.is_noted && page->has_last_frame &&
                                       page->history.first.gpa != page->last_frame.gpa);
}

/* The frame must be the one that was noted while the log still ran, or it may be of a later map. */
static bool load_live(struct vt_code *code, const struct page *page)
{
    uint64_t gpa;

    if (!page->live ||
        (page->has_last_frame ? page->last_frame.is_written : page->live->has_all_frames) ||
        !vt_tables_find_code_now(code->modules->tables, page->live->root, page->gva, &gpa) ||
        (page->has_last_frame && gpa != page->last_frame.gpa) || has_moved(page))
        return false;
    return page->history.is_noted ? gpa == page->history.first.gpa && load_first_frame(code, page)
                                  : load_frame(code, page, gpa, NULL);
}

/* Only the log can say that the map was there when the code ran. */
static bool load_file(struct vt_code *code, const struct page *page)
{
    const struct vt_map *map = page->map;

    if (!map || !page->origin->program)
        return false;

    struct place place = {map->module, page->gva - map->start + map->offset, page->space, page->gva,
                          0};
    const struct place *known = g_hash_table_lookup(code->loaded, &place);
    uint8_t bytes[VT_PAGE_BYTES];

    if (known || !map->module->source)
        return known && share(page->space, page->gva, known);
    if (!add(code, page->space, page->gva, bytes,
             vt_agent_code(code->modules->agent, map->module->source, place.offset, bytes)))
        place.space = NULL;
    g_hash_table_add(code->loaded, g_memdup2(&place, sizeof place));
    return place.space;
}

/* A frame may have been freed since it was noted, unless it is the vDSO's. */
static bool load_noted(struct vt_code *code, const struct page *page)
{
    bool is_vdso = page->map && g_str_equal(page->map->module->path, "[vdso]");

    return page->history.is_noted && (page->history.first.has_checksum || is_vdso) &&
           !has_moved(page) && !(page->doubts & VT_DOUBT_REPLACED) && load_first_frame(code, page);
}

static bool is_anonymous(const struct vt_code *code, const struct page *page)
{
    return page->map && vt_modules_is_anonymous(code->modules, page->map->module);
}

/* Without the log, the kernel's flow shows only that the process has called mprotect(). That does
 * not matter to a page that was writable anyway. */
static bool may_have_been_unprotected(const struct vt_code *code, const struct page *page,
                                      uint64_t since_tsc)
{
    if (page->origin->program)
        return page->doubts & VT_DOUBT_WRITABLE;
    return !page->history.first.is_writable &&
           vt_kernel_events_has_mprotect(code->events, page->space->root, since_tsc, UINT64_MAX);
}

/* A page that no file vouches for must be the same after the window as before its code ran, and
 * nothing may have had the chance to change it and change it back. */
static bool load_steady(struct vt_code *code, const struct page *page)
{
    const struct vt_sighting *live = page->live;
    const struct vt_page_history *history = &page->history;
    uint64_t copied_tsc =
        live && live->late ? vt_process_table_copied_tsc(code->process_table, live->late->pid) : 0;
    uint64_t since_tsc = copied_tsc ?: history->read_tsc;

    if (!live || since_tsc > page->origin->first_tsc ||
        may_have_been_unprotected(code, page, since_tsc) ||
        vt_kernel_events_has_write(code->events, since_tsc, UINT64_MAX) ||
        (page->map && !is_anonymous(code, page) && !vt_kernel_events_are_known(code->events)))
        return false;
    if (!copied_tsc)
        return history->first.has_checksum && page->has_last_frame && !has_moved(page) &&
               load_first_frame(code, page);

    const uint8_t *copy =
        vt_process_table_steady_page(code->process_table, live->late->pid, page->gva);

    return copy && add(code, page->space, page->gva, copy, VT_PAGE_BYTES);
}

/* Whether the same code was still mapped there after the window. */
static bool has_lasted(const struct vt_origin *origin, const struct vt_map *map, uint64_t gva)
{
    const struct vt_map *last = origin->last_maps ? vt_maps_find(origin->last_maps, gva) : map;

    return map && last ? vt_map_is_same_code(map, last) : map == last;
}

static const struct vt_agent_map *find_late_map(const struct vt_sighting *live, uint64_t gva)
{
    for (unsigned i = 0; live && live->late && i < live->late->maps->len; i++) {
        const struct vt_agent_map *map = &g_array_index(live->late->maps, struct vt_agent_map, i);

        if (map->start <= gva && gva < map->end)
            return map;
    }
    return NULL;
}

static struct page find_out(struct vt_space *space, uint64_t gva)
{
    const struct vt_origin *origin = space->source;
    struct page page = {.space = space, .gva = gva, .origin = origin};

    page.map = vt_space_find_map(space, gva);
    if (origin->program)
        page.doubts = vt_layouts_doubts(origin->layouts, origin->program, gva);
    if (origin->noted)
        page.history =
            vt_frames_history(&origin->noted->frames, gva, origin->since_tsc, origin->until_tsc);
    page.live = has_lasted(origin, page.map, gva) ? origin->live : NULL;
    page.late_map = find_late_map(page.live, gva);
    page.has_last_frame = page.live && vt_sighting_last_frame(page.live, gva, &page.last_frame);
    return page;
}

/* mremap() moves code, and the log does not show that. */
static bool was_moved_over(const struct vt_code *code, const struct page *page)
{
    const struct vt_agent_map *late = page->late_map;
    const struct vt_map *map = page->map;

    if (!late || !map || page->doubts & VT_DOUBT_REPLACED)
        return false;
    if (late->anonymous || is_anonymous(code, page))
        return late->anonymous != is_anonymous(code, page);
    return late->start - late->offset != map->start - map->offset ||
           (late->build_id && map->module->build_id &&
            !g_str_equal(late->build_id, map->module->build_id));
}

/* A process keeps its own copy of a page for as long as the map lasts. So one that has none after
 * the window has run the file's bytes. */
static bool is_known_clean(const struct vt_code *code, const struct page *page)
{
    return page->origin->program && page->late_map && !page->late_map->anonymous &&
           !page->late_map->has_private_pages && !(page->doubts & VT_DOUBT_REPLACED) &&
           vt_agent_facts(code->modules->agent)->tells_private_pages;
}

/* Mapping a file again, or MADV_DONTNEED, takes a process's own copy of a page away. */
static bool may_have_lost_patch(const struct vt_code *code, const struct page *page)
{
    if (!page->has_last_frame || page->last_frame.is_written)
        return false;
    return (page->history.was_written && has_moved(page)) ||
           (page->doubts & VT_DOUBT_WRITABLE &&
            vt_kernel_events_has_write(code->events, page->origin->exec_tsc, UINT64_MAX));
}

static bool is_private(const struct vt_code *code, const struct page *page)
{
    const struct vt_agent_map *late = page->late_map;

    if (is_anonymous(code, page) || (late && late->anonymous) ||
        (late && late->has_private_pages &&
         vt_process_table_is_private(code->process_table, page->live->late->pid, page->gva)))
        return true;
    return !is_known_clean(code, page) &&
           (page->history.was_written || (page->has_last_frame && page->last_frame.is_written));
}

/* For a page that could not be looked at after the window. Without the log, nothing says which
 * pages an mprotect() made writable, and the write may have come after the last look. */
static bool may_have_been_patched(const struct vt_code *code, const struct page *page)
{
    const struct vt_origin *origin = page->origin;

    if (!origin->program && page->history.is_noted &&
        vt_kernel_events_has_mprotect(code->events, page->space->root, origin->since_tsc,
                                      origin->until_tsc))
        return true;
    return !is_known_clean(code, page) &&
           (page->doubts & (VT_DOUBT_PRIVATE | VT_DOUBT_WRITABLE) ||
            vt_kernel_events_has_write(code->events,
                                       origin->program ? origin->exec_tsc : origin->since_tsc,
                                       origin->until_tsc));
}

static bool wants_module(const struct vt_code *code, const struct page *page)
{
    return !page->map && !page->origin->is_described &&
           !vt_agent_facts(code->modules->agent)->withholds_names;
}

static void find_module(struct vt_code *code, const struct page *page)
{
    if (wants_module(code, page))
        vt_headers_find(&code->headers, page->space, page->live->table, page->gva);
}

/* For a process that has ended, once the page has been loaded. */
static void find_copied_module(struct vt_code *code, const struct page *page)
{
    const struct vt_page *loaded = vt_space_page(page->space, page->gva);
    uint64_t header_gva = 0;
    const uint8_t *header =
        loaded && !page->origin->live && wants_module(code, page)
            ? vt_copy_rules_header(&page->origin->copied, page->gva, loaded->bytes, &header_gva)
            : NULL;

    if (header)
        vt_headers_add(&code->headers, page->space, header, header_gva, page->gva);
}

/* Returns false if the page has or may have changed. */
static bool load_clean(struct vt_code *code, const struct page *page)
{
    /* Where maps came and went, the last look may have met another than the log's last. */
    bool prefers_file = page->doubts & VT_DOUBT_REPLACED;

    if (prefers_file && !may_have_been_patched(code, page) && load_file(code, page))
        return true;
    if (load_live(code, page)) {
        find_module(code, page);
        return true;
    }
    if (may_have_been_patched(code, page))
        return false;
    return load_file(code, page) || load_noted(code, page) ||
           !(has_moved(page) || page->history.first.has_checksum);
}

/* Only the agent can tell. A page table cannot: a JIT makes its pages read-only once it has written
 * them, and swapping or merging a page makes it clean. */
static bool is_of_file(const struct vt_code *code, const struct page *page)
{
    const struct vt_module *module = page->map ? page->map->module : NULL;

    if (!module || !module->source || vt_module_is_transient(module) || is_private(code, page) ||
        page->doubts & VT_DOUBT_WRITABLE || (page->late_map && page->late_map->is_writable))
        return false;
    return is_known_clean(code, page) ||
           (!page->live && page->origin->program && !may_have_been_patched(code, page));
}

static enum vt_copy_kind kind_of(const struct vt_code *code, const struct page *page)
{
    if (!page->origin->program)
        return is_private(code, page) ? VT_COPY_PRIVATE : VT_COPY_UNKNOWN;
    if (is_anonymous(code, page))
        return VT_COPY_ANONYMOUS;
    if (!page->map || !vt_space_map_is_fixed(page->space, page->map) ||
        vt_module_is_transient(page->map->module) || is_private(code, page) ||
        may_have_been_patched(code, page))
        return VT_COPY_PRIVATE;
    return VT_COPY_OF_FILE;
}

/* What a process that lives has after the window says more than the looks before that. */
static bool load_copy(struct vt_code *code, const struct page *page)
{
    enum vt_copy_kind kind = kind_of(code, page);

    if ((page->origin->live && kind != VT_COPY_OF_FILE) || has_moved(page) ||
        page->doubts & (VT_DOUBT_WRITABLE | VT_DOUBT_REPLACED))
        return false;

    const uint8_t *bytes = vt_copy_rules_page(&page->origin->copied, page->gva, kind);
    struct place place = {NULL, (uintptr_t)bytes | 1, page->space, page->gva, 0};
    const struct place *known = g_hash_table_lookup(code->loaded, &place);

    if (known)
        return share(page->space, page->gva, known);
    return bytes && add(code, page->space, page->gva, bytes, VT_PAGE_BYTES) &&
           g_hash_table_add(code->loaded, g_memdup2(&place, sizeof place));
}

/* From what is left after the window. Returns false if the page has or may have changed. */
static bool load_lasting(struct vt_code *code, const struct page *page)
{
    if (!is_private(code, page))
        return load_clean(code, page);
    if (!load_steady(code, page))
        return false;
    find_module(code, page);
    return true;
}

void vt_code_load(struct vt_code *code, struct vt_space *space, uint64_t gva)
{
    struct page page = find_out(space, gva);

    if (vt_kernel_events_has_probe(code->events, space->root, gva) ||
        page.doubts & VT_DOUBT_REWRITTEN || was_moved_over(code, &page) ||
        (is_known_clean(code, &page) && may_have_lost_patch(code, &page)) ||
        (!(page.doubts & VT_DOUBT_REPLACED) &&
         vt_copy_rules_saw_rewrite(&page.origin->copied, gva))) {
        code->n_patched++;
        return;
    }

    bool is_trusted = load_lasting(code, &page);
    bool is_copy = !vt_space_page(space, gva) && load_copy(code, &page);

    if (!is_trusted && !is_copy)
        ++*(is_anonymous(code, &page) ? &code->n_unsteady : &code->n_patched);
    find_copied_module(code, &page);
    vt_space_add_origin(space, gva, VT_PAGE_BYTES,
                        !is_copy && is_of_file(code, &page) ? VT_PAGE_OF_FILE : VT_PAGE_OF_MEMORY);
}
