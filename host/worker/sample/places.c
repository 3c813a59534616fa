#include "host/worker/sample/places.h"

#include "decoder/capture/sample-rows.h"
#include "decoder/flow/index.h"
#include "decoder/why/spin.h"
#include "host/worker/guest/spaces.h"
#include "host/worker/sample/file-tables.h"

#define MAX_KERNEL_PAGES 16384

/* An address, or the index of a map, in a space. */
struct place_key {
    const struct vt_space *space;
    uint64_t number;
};

struct vt_places {
    struct vt_modules *modules;
    struct vt_image *image;
    struct vt_file_tables *file_tables;
    uint64_t kernel_gva, kernel_end_gva; /* of its own image; 0 until that is sought */
    struct vt_orc_tables *orc;           /* may be NULL */
    bool has_listed_modules;
    GHashTable *kernel_pages; /* of code, by address; NULL for one that is not there */
    GHashTable *named;        /* the modules whose symbols are loaded */

    vt_row_fn *fn;
    void *context;
    GHashTable *stored; /* modules and symbols */
    GHashTable *stored_addresses, *stored_maps, *searched_addresses;
    GArray *unnamed_loaded; /* addresses in what the kernel has loaded */
};

static guint hash_key(const void *pointer)
{
    const struct place_key *key = pointer;

    return vt_hash_pair((uintptr_t)key->space, key->number);
}

static gboolean same_key(const void *left, const void *right)
{
    const struct place_key *a = left, *b = right;

    return a->space == b->space && a->number == b->number;
}

static bool add_key(GHashTable *set, const struct vt_space *space, uint64_t number)
{
    struct place_key key = {space, number};

    return !g_hash_table_contains(set, &key) && g_hash_table_add(set, g_memdup2(&key, sizeof key));
}

struct vt_places *vt_places_new(struct vt_modules *modules, vt_row_fn *fn, void *context)
{
    struct vt_places *places = g_new(struct vt_places, 1);

    *places = (struct vt_places){
        .modules = modules,
        .image = modules->image,
        .file_tables = vt_file_tables_new(modules),
        .kernel_pages = g_hash_table_new_full(NULL, NULL, NULL, g_free),
        .unnamed_loaded = g_array_new(false, false, sizeof(uint64_t)),
        .named = g_hash_table_new(NULL, NULL),
        .fn = fn,
        .context = context,
        .stored = g_hash_table_new(NULL, NULL),
        .stored_addresses = g_hash_table_new_full(hash_key, same_key, g_free, NULL),
        .searched_addresses = g_hash_table_new_full(hash_key, same_key, g_free, NULL),
        .stored_maps = g_hash_table_new_full(hash_key, same_key, g_free, NULL)};
    return places;
}

void vt_places_free(struct vt_places *places)
{
    vt_file_tables_free(places->file_tables);
    g_clear_pointer(&places->orc, vt_orc_tables_free);
    g_hash_table_unref(places->kernel_pages);
    g_hash_table_unref(places->named);
    g_hash_table_unref(places->stored);
    g_hash_table_unref(places->stored_addresses);
    g_hash_table_unref(places->stored_maps);
    g_array_unref(places->unnamed_loaded);
    g_hash_table_unref(places->searched_addresses);
    g_free(places);
}

static bool is_of_kernel_image(struct vt_places *places, uint64_t gva)
{
    struct vt_tables *tables = places->modules->tables;

    if (!places->kernel_end_gva) {
        places->kernel_gva = vt_tables_find_kernel(tables) ?: VT_KERNEL_FIRST_GVA;
        places->kernel_end_gva = vt_kernel_end(places->kernel_gva);
        places->orc = vt_orc_tables_find(vt_tables_read_kernel_page, tables, places->kernel_gva);
    }
    return gva >= places->kernel_gva && gva < places->kernel_end_gva;
}

/* A patch changes neither a name nor a frame, so the kernel's own code is taken as it is now. */
static size_t read_kernel_image(struct vt_places *places, uint64_t gva, uint8_t *bytes, size_t size)
{
    void *key = (void *)vt_page_floor(gva), *page = NULL;

    if (!g_hash_table_lookup_extended(places->kernel_pages, key, NULL, &page) &&
        g_hash_table_size(places->kernel_pages) < MAX_KERNEL_PAGES) {
        page = g_malloc(VT_PAGE_BYTES);
        if (!vt_tables_read_kernel_page(places->modules->tables, vt_page_floor(gva), true, page))
            g_clear_pointer(&page, g_free);
        g_hash_table_insert(places->kernel_pages, key, page);
    }
    size = page ? MIN(size, VT_PAGE_BYTES - gva % VT_PAGE_BYTES) : 0;
    if (size)
        memcpy(bytes, (const uint8_t *)page + gva % VT_PAGE_BYTES, size);
    return size;
}

/* The image has only code that is known to be the same as in the window. */
static size_t read_code(void *context, void *space, uint64_t gva, uint8_t *bytes, size_t size)
{
    struct vt_places *places = context;

    if (!space && is_of_kernel_image(places, gva))
        return read_kernel_image(places, gva, bytes, size);
    return vt_image_read(places->image, space ?: places->image->shared, gva, bytes, size);
}

static bool has_code(struct vt_places *places, struct vt_space *space, uint64_t gva)
{
    uint8_t byte;

    return read_code(places, space, gva, &byte, 1);
}

/* Without the agent, reading a page is what finds its file. */
static const struct vt_map *find_map(struct vt_places *places, struct vt_space *space, uint64_t gva)
{
    const struct vt_space *home = space ?: places->image->shared;

    if (!vt_space_find_map(home, gva))
        has_code(places, space, gva);
    return vt_space_find_map(home, gva);
}

/* The names of what a JIT or the kernel has loaded are read after the window, and other code may
 * have been there before. */
static bool may_have_changed(struct vt_places *places, struct vt_space *space,
                             const struct vt_module *module, uint64_t gva)
{
    return (module == places->modules->loaded ||
            vt_modules_is_anonymous(places->modules, module)) &&
           !has_code(places, space, gva);
}

static const struct vt_symbol *find_symbol(struct vt_places *places, struct vt_space *space,
                                           struct vt_map map, uint64_t gva)
{
    if (may_have_changed(places, space, map.module, gva))
        return NULL;
    if (g_hash_table_add(places->named, map.module))
        places->image->loader.symbols(places->image->loader.context, map.module);
    return vt_module_find_symbol(map.module, gva - map.bias);
}

static void add_kernel_modules(struct vt_places *places)
{
    g_autoptr(GArray) modules = vt_module_kallsyms_list(
        places->modules->kernel, vt_tables_read_kernel_page, places->modules->tables);

    for (unsigned i = 0; i < modules->len; i++)
        vt_orc_tables_add_module(places->orc, &g_array_index(modules, struct vt_loaded_module, i));
    places->has_listed_modules = true;
}

static bool locate_in_kernel(struct vt_places *places, uint64_t gva, struct vt_unwind_place *place)
{
    bool is_own = is_of_kernel_image(places, gva), is_code = has_code(places, NULL, gva);

    if (!is_own && is_code && places->orc && !places->has_listed_modules)
        add_kernel_modules(places);
    place->orc = places->orc;
    if (is_code || !is_own || !places->orc)
        return is_code;

    /* The first CPU's idle task was started by code that has since been freed. */
    g_autofree struct vt_frame_rule *rule = vt_orc_tables_rule(places->orc, gva);

    return rule;
}

static const uint64_t *live_root(const struct vt_space *space)
{
    const struct vt_origin *origin = space->source;

    return origin && origin->live ? origin->live->table : NULL;
}

static bool was_rewritten(const struct vt_space *space, uint64_t gva)
{
    const struct vt_origin *origin = space->source;

    return origin && origin->program &&
           vt_layouts_doubts(origin->layouts, origin->program, gva) & VT_DOUBT_REWRITTEN;
}

static bool locate(void *context, void *space, uint64_t gva, struct vt_unwind_place *place)
{
    struct vt_places *places = context;
    const struct vt_map *found = find_map(places, space, gva);
    struct vt_map map = found ? *found : (struct vt_map){0};

    if (space ? !found && !has_code(places, space, gva) : !locate_in_kernel(places, gva, place))
        return false;
    if (!found || (space && was_rewritten(space, gva)))
        return true;

    const struct vt_symbol *symbol = find_symbol(places, space, map, gva);

    if (symbol) {
        place->function = symbol->name;
        place->function_gva = symbol->address + map.bias;
        place->function_bytes = symbol->size_bytes;
    }
    if (space && !vt_modules_is_anonymous(places->modules, map.module)) {
        place->eh_frame = vt_file_tables_get(places->file_tables, &map, live_root(space));
        place->bias = map.bias;
    }
    return true;
}

struct vt_unwind_source vt_places_source(struct vt_places *places)
{
    return (struct vt_unwind_source){locate, read_code, places, false};
}

const char *vt_places_kernel_function(struct vt_places *places, uint64_t gva)
{
    const struct vt_symbol *symbol = vt_module_find_symbol(places->modules->kernel, gva);

    return symbol ? symbol->name : "";
}

static const struct vt_symbol *name_at(struct vt_places *places, struct vt_space *space,
                                       uint64_t gva, uint64_t *bias)
{
    const struct vt_map *found = find_map(places, space, gva);

    if (!found || (space && was_rewritten(space, gva)))
        return NULL;
    *bias = found->bias;
    return find_symbol(places, space, *found, gva);
}

uint64_t vt_places_function_start(struct vt_places *places, struct vt_space *space, uint64_t gva)
{
    struct vt_space *own = gva >> 63 ? NULL : space;
    uint64_t bias = 0;
    const struct vt_symbol *symbol = own || gva >> 63 ? name_at(places, own, gva, &bias) : NULL;
    uint64_t start = symbol ? symbol->address + bias : gva;

    return symbol && name_at(places, own, start, &bias) == symbol ? start : gva;
}

static void store_symbol(struct vt_places *places, const struct vt_module *module,
                         const struct vt_symbol *symbol)
{
    if (symbol && g_hash_table_add(places->stored, (void *)symbol))
        places->fn(places->context, VT_TABLE_SYMBOLS,
                   g_variant_new(VT_ROW_SYMBOLS, module->id, symbol->address, symbol->size_bytes,
                                 symbol->name));
}

void vt_places_store(struct vt_places *places, struct vt_space *space, uint64_t gva)
{
    if (gva >> 63)
        space = NULL;
    else if (!space)
        return;

    const struct vt_space *home = space ?: places->image->shared;
    const struct vt_map *found =
        add_key(places->stored_addresses, space, gva) ? find_map(places, space, gva) : NULL;

    if (!found)
        return;

    struct vt_map map = *found;

    if (g_hash_table_add(places->stored, map.module))
        places->fn(
            places->context, VT_TABLE_MODULES,
            g_variant_new(VT_ROW_MODULES, map.module->id, map.module->path, map.module->build_id));
    add_key(places->stored_maps, home, found - (const struct vt_map *)(void *)home->maps->data);
    if (space && was_rewritten(space, gva))
        return;

    const struct vt_symbol *symbol = find_symbol(places, space, map, gva);

    if (!symbol && map.module == places->modules->loaded && has_code(places, NULL, gva))
        g_array_append_val(places->unnamed_loaded, gva);
    store_symbol(places, map.module, symbol);
    store_symbol(places, map.module, vt_module_skip_padding(map.module, symbol));
}

struct code_of_space {
    struct vt_places *places;
    struct vt_space *space;
};

/* An instruction can reach into the next page. */
static size_t read_instruction(void *context, uint64_t gva, uint8_t *bytes, size_t size)
{
    const struct code_of_space *it = context;
    size_t got = read_code(it->places, it->space, gva, bytes, size);

    return got && got < size
               ? got + read_code(it->places, it->space, gva + got, bytes + got, size - got)
               : got;
}

void vt_places_store_spin(struct vt_places *places, struct vt_space *space, uint64_t gva)
{
    struct code_of_space code = {places, gva >> 63 ? NULL : space};

    if ((code.space || gva >> 63) && add_key(places->searched_addresses, code.space, gva) &&
        vt_spin_has_loop_at(gva, read_instruction, &code))
        places->fn(places->context, VT_TABLE_SHAPES,
                   g_variant_new(VT_ROW_SHAPES,
                                 code.space ? code.space->id : (int64_t)VT_SHARED_SPACE, gva,
                                 (int64_t)VT_SAMPLE_SHAPE_SPINS));
}

/* It comes last, so that nothing else is lost if the agent takes too long over it. */
static void store_agents_loaded_symbols(struct vt_places *places)
{
    struct vt_module *loaded = places->modules->loaded;

    if (!places->unnamed_loaded->len || !vt_modules_forget_loaded(places->modules))
        return;
    g_hash_table_remove_all(places->stored);
    places->image->loader.symbols(places->image->loader.context, loaded);
    for (unsigned i = 0; i < places->unnamed_loaded->len; i++)
        store_symbol(
            places, loaded,
            vt_module_find_symbol(loaded, g_array_index(places->unnamed_loaded, uint64_t, i)));
}

/* Where maps overlap the last counts, so they keep their order. */
static void store_maps(struct vt_places *places)
{
    const GPtrArray *spaces = places->image->spaces;

    for (unsigned i = 0; i < spaces->len; i++) {
        const struct vt_space *space = spaces->pdata[i];

        for (unsigned j = 0; j < space->maps->len; j++) {
            const struct vt_map *map = &g_array_index(space->maps, struct vt_map, j);

            if (g_hash_table_contains(places->stored_maps, &(struct place_key){space, j}))
                places->fn(places->context, VT_TABLE_MAPS,
                           g_variant_new(VT_ROW_MAPS, space->id, map->start, map->end, map->bias,
                                         map->module->id));
        }
    }
}

void vt_places_store_rest(struct vt_places *places)
{
    store_maps(places);
    store_agents_loaded_symbols(places);
}

const char *vt_places_trouble(const struct vt_places *places)
{
    return vt_file_tables_has_missed(places->file_tables)
               ? "some stacks end early, because the unwind tables of their programs were not in "
                 "the guest's RAM. Run the host's version of the agent in the guest, with "
                 "user-files = yes."
               : NULL;
}
