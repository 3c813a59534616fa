#include "decoder/image/image.h"

#include <string.h>

/* Only a forged stream has more; they all get the shared space. */
#define MAX_STRAYS 65536

/* GLib's own takes only the low 32 bits. */
static unsigned hash_address(const void *key)
{
    return (uintptr_t)key ^ (uintptr_t)key >> 32;
}

static void page_clear(void *page)
{
    g_free(((struct vt_page *)page)->known);
    g_free(((struct vt_page *)page)->withheld);
}

static void page_free(void *page)
{
    if (page)
        g_rc_box_release_full(page, page_clear);
}

static void space_free(void *pointer)
{
    struct vt_space *space = pointer;

    g_free(space->name);
    g_free(space->cgroup);
    g_hash_table_unref(space->pages);
    g_clear_pointer(&space->shapes, g_hash_table_unref);
    g_array_unref(space->maps);
    g_free(space);
}

static struct vt_space *new_space(struct vt_image *image)
{
    struct vt_space *space = g_new0(struct vt_space, 1);

    space->id = image->spaces->len;
    space->pid = -1;
    space->pages = g_hash_table_new_full(hash_address, NULL, NULL, page_free);
    space->maps = g_array_new(false, false, sizeof(struct vt_map));
    g_ptr_array_add(image->spaces, space);
    return space;
}

struct vt_image *vt_image_new(void)
{
    struct vt_image *image = g_new0(struct vt_image, 1);

    image->spaces = g_ptr_array_new_with_free_func(space_free);
    image->modules = g_ptr_array_new_with_free_func((GDestroyNotify)vt_module_free);
    image->roots =
        g_hash_table_new_full(hash_address, NULL, NULL, (GDestroyNotify)g_ptr_array_unref);
    image->strays = g_hash_table_new(hash_address, NULL);
    g_mutex_init(&image->strays_lock);
    g_rw_lock_init(&image->pages_lock);
    image->shared = new_space(image);
    return image;
}

void vt_image_free(struct vt_image *image)
{
    g_hash_table_unref(image->roots);
    g_hash_table_unref(image->strays);
    g_mutex_clear(&image->strays_lock);
    g_rw_lock_clear(&image->pages_lock);
    g_ptr_array_unref(image->spaces);
    g_ptr_array_unref(image->modules);
    g_free(image);
}

/* A PIP has bits 11:5 of CR3, where a guest keeps a part of its PCID. */
static uint64_t root_of(uint64_t cr3)
{
    return cr3 == VT_PATCHES_ROOT ? cr3 : vt_page_floor(cr3);
}

struct vt_space *vt_image_add_space(struct vt_image *image, uint64_t root, uint64_t begin_tsc)
{
    root = root_of(root);

    GPtrArray *uses = g_hash_table_lookup(image->roots, (void *)root);
    struct vt_space *space = new_space(image);

    if (!uses) {
        uses = g_ptr_array_new();
        g_hash_table_insert(image->roots, (void *)root, uses);
    }
    if (uses->len)
        ((struct vt_space *)uses->pdata[uses->len - 1])->next = space;
    else if (root == VT_PATCHES_ROOT)
        image->first_patches = space;
    space->root = root;
    space->begin_tsc = begin_tsc;
    g_ptr_array_add(uses, space);
    return space;
}

struct vt_module *vt_image_add_module(struct vt_image *image, const char *path,
                                      const char *build_id)
{
    struct vt_module *module = vt_module_new(image->modules->len, path, build_id);

    g_ptr_array_add(image->modules, module);
    return module;
}

struct vt_module *vt_image_add_kernel(struct vt_image *image)
{
    struct vt_map map = {.start = UINT64_C(1) << 63,
                         .end = UINT64_MAX,
                         .module = vt_image_add_module(image, VT_KERNEL_MODULE, NULL)};

    g_array_append_val(image->shared->maps, map);
    return map.module;
}

static struct vt_space *stray_space(struct vt_image *image, uint64_t root)
{
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&image->strays_lock);
    struct vt_space *space = g_hash_table_lookup(image->strays, (void *)root);

    if (!space && g_hash_table_size(image->strays) < MAX_STRAYS) {
        space = new_space(image);
        space->root = root;
        g_hash_table_insert(image->strays, (void *)root, space);
    }
    return space ?: image->shared;
}

struct vt_space *vt_image_space_at(struct vt_image *image, uint64_t root, uint64_t tsc)
{
    root = root_of(root);

    GPtrArray *uses = g_hash_table_lookup(image->roots, (void *)root);

    if (!uses)
        return stray_space(image, root);

    unsigned low = 0;

    for (unsigned high = uses->len; high - low > 1;) {
        unsigned middle = (low + high) / 2;

        *(((struct vt_space *)uses->pdata[middle])->begin_tsc > tsc ? &high : &low) = middle;
    }
    return uses->pdata[low];
}

size_t vt_page_next_filled_run(const struct vt_page *page, size_t *offset)
{
    size_t size = 0;

    if (!page->withheld)
        return vt_page_next_run(page, offset);
    while (*offset + size < VT_PAGE_BYTES) {
        if (page->known[*offset + size] || vt_bit_is_set(page->withheld, *offset + size))
            size++;
        else if (size)
            break;
        else
            ++*offset;
    }
    return size;
}

size_t vt_space_add_code(struct vt_space *space, uint64_t gva, const uint8_t *bytes,
                         size_t size_bytes)
{
    size_t taken_bytes = 0;

    space->has_code = true;
    while (size_bytes) {
        void *key = (void *)vt_page_floor(gva);
        struct vt_page *page = g_hash_table_lookup(space->pages, key);
        size_t offset = gva % VT_PAGE_BYTES, size = MIN(size_bytes, VT_PAGE_BYTES - offset);

        if (!page) {
            page = g_rc_box_new0(struct vt_page);
            page->known = size < VT_PAGE_BYTES ? g_malloc0(VT_PAGE_BYTES) : NULL;
            g_hash_table_insert(space->pages, key, page);
            taken_bytes += page->known ? 2 * VT_PAGE_BYTES : VT_PAGE_BYTES;
        }
        memcpy(page->bytes + offset, bytes, size);
        if (page->known)
            memset(page->known + offset, 1, size);
        gva += size;
        bytes += size;
        size_bytes -= size;
    }
    return taken_bytes;
}

void vt_space_add_origin(struct vt_space *space, uint64_t gva, size_t size_bytes,
                         enum vt_page_origin origin)
{
    for (size_t at = 0; at < size_bytes; at += VT_PAGE_BYTES - (gva + at) % VT_PAGE_BYTES) {
        struct vt_page *page = vt_space_page(space, gva + at);

        if (page)
            page->origins |= origin;
    }
}

size_t vt_space_mask_code(struct vt_space *space, uint64_t gva, const uint8_t *mask,
                          size_t size_bytes)
{
    struct vt_page *page = NULL;
    size_t taken_bytes = 0;

    for (size_t i = 0; i < size_bytes; i++) {
        size_t offset = (gva + i) % VT_PAGE_BYTES;

        if (!page || !offset)
            page = vt_space_page(space, gva + i);
        if (vt_bit_is_set(mask, i))
            continue;
        if (!page->known) {
            page->known = memset(g_malloc(VT_PAGE_BYTES), 1, VT_PAGE_BYTES);
            taken_bytes += VT_PAGE_BYTES;
        }
        if (!page->withheld) {
            page->withheld = g_malloc0(VT_PAGE_BYTES / 8);
            taken_bytes += VT_PAGE_BYTES / 8;
        }
        page->known[offset] = 0;
        vt_bit_set(page->withheld, offset);
    }
    return taken_bytes;
}

bool vt_space_add_shape(struct vt_space *space, uint64_t gva, uint8_t flags)
{
    space->shapes = space->shapes ?: g_hash_table_new(hash_address, NULL);
    return vt_space_find_shape(space, gva) < 0 &&
           g_hash_table_insert(space->shapes, (void *)gva, GINT_TO_POINTER(flags + 1));
}

int vt_space_find_shape(const struct vt_space *space, uint64_t gva)
{
    return space->shapes ? GPOINTER_TO_INT(g_hash_table_lookup(space->shapes, (void *)gva)) - 1
                         : -1;
}

void vt_space_share_page(struct vt_space *space, uint64_t gva, const struct vt_space *from,
                         uint64_t from_gva)
{
    struct vt_page *page = g_hash_table_lookup(from->pages, (void *)from_gva);

    if (!page || g_hash_table_contains(space->pages, (void *)gva))
        return;
    page->is_shared = space->has_code = true;
    g_hash_table_insert(space->pages, (void *)gva, g_rc_box_acquire(page));
}

/* Returns whether the page is there, or was wanted in vain. One that is there no longer changes. */
static bool look_up(struct vt_image *image, const struct vt_space *space, uint64_t gva, void **page)
{
    G_GNUC_UNUSED g_autoptr(GRWLockReaderLocker) locker =
        image->loader.page ? g_rw_lock_reader_locker_new(&image->pages_lock) : NULL;

    *page = NULL;
    return g_hash_table_lookup_extended(space->pages, (void *)vt_page_floor(gva), NULL, page);
}

static struct vt_page *load(struct vt_image *image, struct vt_space *space, uint64_t gva)
{
    G_GNUC_UNUSED g_autoptr(GRWLockWriterLocker) locker =
        g_rw_lock_writer_locker_new(&image->pages_lock);

    if (!g_hash_table_contains(space->pages, (void *)gva)) {
        g_hash_table_insert(space->pages, (void *)gva, NULL);
        image->loader.page(image->loader.context, space, gva);
    }
    return vt_space_page(space, gva);
}

const struct vt_page *vt_image_shared_page(struct vt_image *image, const struct vt_space *space,
                                           uint64_t gva)
{
    void *page;

    look_up(image, space, gva, &page);
    return page && ((struct vt_page *)page)->is_shared ? page : NULL;
}

size_t vt_image_read(struct vt_image *image, struct vt_space *space, uint64_t gva, uint8_t *buffer,
                     size_t size_bytes)
{
    struct vt_space *home = vt_image_home(image, space, gva);
    void *found;
    struct vt_page *page = look_up(image, home, gva, &found) || !image->loader.page
                               ? found
                               : load(image, home, vt_page_floor(gva));

    if (!page)
        return 0;

    size_t offset = gva % VT_PAGE_BYTES, size = MIN(size_bytes, vt_page_known_bytes(page, offset));

    memcpy(buffer, page->bytes + offset, size);
    if (!page->was_read)
        page->was_read = true;
    return size;
}

bool vt_image_is_withheld(const struct vt_image *image, struct vt_space *space, uint64_t gva)
{
    const struct vt_space *home = vt_image_home(image, space, gva);
    /* Nothing is withheld from an image that is still being made. */
    const struct vt_page *page = image->loader.page ? NULL : vt_space_page(home, gva);

    return page && page->withheld && vt_bit_is_set(page->withheld, gva % VT_PAGE_BYTES) &&
           !vt_space_has_unknown_instruction(home, gva);
}

const struct vt_map *vt_maps_find(const GArray *maps, uint64_t gva)
{
    for (unsigned i = maps->len; i-- > 0;) {
        const struct vt_map *map = &g_array_index(maps, struct vt_map, i);

        if (gva >= map->start && gva < map->end)
            return map;
    }
    return NULL;
}

const struct vt_map *vt_image_find_map(const struct vt_image *image, struct vt_space *space,
                                       uint64_t gva)
{
    return vt_space_find_map(gva >> 63 ? image->shared : vt_image_home(image, space, gva), gva);
}

struct vt_place vt_image_locate(const struct vt_image *image, struct vt_space *space, uint64_t gva)
{
    const struct vt_map *map = vt_image_find_map(image, space, gva);

    if (!map)
        return (struct vt_place){.address = gva};

    /* A function's padding is its own, so the address can lie before the symbol's. */
    const struct vt_symbol *symbol = vt_module_find_symbol(map->module, gva - map->bias);

    return (struct vt_place){map->module, vt_module_skip_padding(map->module, symbol),
                             gva - map->bias};
}
