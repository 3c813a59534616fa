#pragma once

/* The code that a trace runs through, and its names: address spaces, their pages and maps. */

#include "decoder/image/module.h"
#include "decoder/image/paging.h"

/* Id 0: the kernel, and any other code that is the same in every address space. */
#define VT_SHARED_SPACE 0

/* The root of a space that has the pages which the kernel has patched so far. One that has a
 * `source` has all of the kernel's pages, which the loader fetches. */
#define VT_PATCHES_ROOT UINT64_MAX

/* Where a page's bytes were taken from. One that appears in several places can have both. */
enum vt_page_origin {
    VT_PAGE_OF_FILE = 1,   /* a program or a library, as it is installed */
    VT_PAGE_OF_MEMORY = 2, /* which may hold data too; so may a page that has no origin */
};

/* In the flags of a row of `shapes`, beside those of struct vt_shape: no instruction that we know
 * begins there. */
#define VT_SHAPE_IS_UNKNOWN 0x80u

struct vt_page {
    uint8_t bytes[VT_PAGE_BYTES];
    uint8_t *known; /* for each byte, whether we have it; NULL if we have them all */
    /* A bit for each byte that the recording had, and left out since it did not run; or NULL. */
    uint8_t *withheld;
    _Atomic bool was_read;
    _Atomic bool is_shared; /* by more than one place */
    uint8_t origins;
};

static inline bool vt_bit_is_set(const uint8_t *bits, size_t index)
{
    return bits[index / 8] >> index % 8 & 1;
}

static inline void vt_bit_set(uint8_t *bits, size_t index)
{
    bits[index / 8] |= 1 << index % 8;
}

/* How many bytes in a row we have, from `offset` on. */
static inline size_t vt_page_known_bytes(const struct vt_page *page, size_t offset)
{
    size_t rest = VT_PAGE_BYTES - offset;

    return page->known ? strnlen((const char *)page->known + offset, rest) : rest;
}

/* Moves `offset` to the next bytes that we have, and returns their number; 0 if there are none. */
static inline size_t vt_page_next_run(const struct vt_page *page, size_t *offset)
{
    while (*offset < VT_PAGE_BYTES && page->known && !page->known[*offset])
        ++*offset;
    return vt_page_known_bytes(page, *offset);
}

/* The same, with zeros in the place of the bytes that are withheld. Without those, one page could
 * make a hundred runs. */
size_t vt_page_next_filled_run(const struct vt_page *page, size_t *offset);

struct vt_map {
    uint64_t start, end;
    uint64_t bias;   /* address here = the module's own address + bias */
    uint64_t offset; /* in the module's file */
    struct vt_module *module;
};

static inline bool vt_map_is_same_code(const struct vt_map *a, const struct vt_map *b)
{
    return a->module == b->module && a->start - a->offset == b->start - b->offset;
}

/* Where they overlap, the last counts. */
const struct vt_map *vt_maps_find(const GArray *maps, uint64_t gva);

/* One use of a page-table root: the guest reuses them, so each holds from a time on. Where a
 * process maps new code over old, another space begins too. */
struct vt_space {
    int64_t id;
    uint64_t root, begin_tsc;
    int64_t pid;           /* negative if unknown; one below -1 ties a process's spaces together */
    char *name, *cgroup;   /* NULL if unknown */
    struct vt_space *next; /* of the same root */

    bool has_code; /* or else the shared space has its lower half too */
    GHashTable *pages;
    GHashTable *shapes; /* flags, by address; may be NULL */
    GArray *maps;
    void *source; /* the loader's own */
};

/* Fetches what an image lacks, while it is being made. Pages are fetched one at a time, and threads
 * that decode meanwhile must reach them only through the vt_image_ functions. */
struct vt_image_loader {
    /* Called once for each page that is wanted; it calls vt_space_add_code() if it can. */
    void (*page)(void *context, struct vt_space *space, uint64_t gva);
    /* Called once for each module whose symbols are wanted. */
    void (*symbols)(void *context, struct vt_module *module);
    void *context;
};

struct vt_image {
    struct vt_space *shared;
    GPtrArray *spaces, *modules;
    GHashTable *roots;
    struct vt_space *first_patches; /* may be NULL */
    uint64_t kernel_end_gva;        /* of the kernel's own image, if that is known; or 0 */
    GHashTable *strays;             /* the spaces of roots that only the trace knows of */
    GMutex strays_lock;
    struct vt_image_loader loader;
    GRWLock pages_lock; /* used only with a loader */
};

typedef struct vt_image vt_image;

/* What is known of an address. Any of the pointers may be NULL. */
struct vt_place {
    struct vt_module *module;
    const struct vt_symbol *symbol;
    uint64_t address; /* the module's own */
};

struct vt_image *vt_image_new(void);
void vt_image_free(struct vt_image *image);

/* Add those of one root in the order of time. */
struct vt_space *vt_image_add_space(struct vt_image *image, uint64_t root, uint64_t begin_tsc);
struct vt_module *vt_image_add_module(struct vt_image *image, const char *path,
                                      const char *build_id);

/* A module that is mapped over the whole upper half. */
struct vt_module *vt_image_add_kernel(struct vt_image *image);

/* The space that a root stands for at a time: its earliest, before that began. A root that the
 * image does not know gets an empty one. Any thread may ask. */
struct vt_space *vt_image_space_at(struct vt_image *image, uint64_t root, uint64_t tsc);

/* The space that holds the code which `space` sees at `gva`. */
static inline struct vt_space *vt_image_home(const struct vt_image *image, struct vt_space *space,
                                             uint64_t gva)
{
    if (G_UNLIKELY(space->root == VT_PATCHES_ROOT))
        return space->source || g_hash_table_contains(space->pages, (void *)vt_page_floor(gva))
                   ? space
                   : image->shared;
    return gva >> 63 || !space->has_code ? image->shared : space;
}

/* Copies code, up to the first byte that is unknown or the end of the page. Returns how much. */
size_t vt_image_read(struct vt_image *image, struct vt_space *space, uint64_t gva, uint8_t *buffer,
                     size_t size_bytes);

/* Whether the recording had an instruction there, which never ran. */
bool vt_image_is_withheld(const struct vt_image *image, struct vt_space *space, uint64_t gva);

const struct vt_map *vt_image_find_map(const struct vt_image *image, struct vt_space *space,
                                       uint64_t gva);

struct vt_place vt_image_locate(const struct vt_image *image, struct vt_space *space, uint64_t gva);

/* Returns the memory that it has taken, in bytes. */
size_t vt_space_add_code(struct vt_space *space, uint64_t gva, const uint8_t *bytes,
                         size_t size_bytes);
/* Makes the whole page at `from_gva` of one space appear at `gva` of another too, if that has none
 * there. */
void vt_space_share_page(struct vt_space *space, uint64_t gva, const struct vt_space *from,
                         uint64_t from_gva);

/* Says where the pages that these bytes touch have come from. */
void vt_space_add_origin(struct vt_space *space, uint64_t gva, size_t size_bytes,
                         enum vt_page_origin origin);

/* Of code that has just been added, withholds each byte whose bit is not set. Returns the memory
 * that this has taken, in bytes. */
size_t vt_space_mask_code(struct vt_space *space, uint64_t gva, const uint8_t *mask,
                          size_t size_bytes);

/* What the code at an address showed, before bytes around it were withheld. The first returns
 * whether the address is new, and the second -1 if it has none. */
bool vt_space_add_shape(struct vt_space *space, uint64_t gva, uint8_t flags);
int vt_space_find_shape(const struct vt_space *space, uint64_t gva);

static inline bool vt_space_has_unknown_instruction(const struct vt_space *space, uint64_t gva)
{
    int flags = vt_space_find_shape(space, gva);

    return flags >= 0 && flags & VT_SHAPE_IS_UNKNOWN;
}

/* NULL if it has none there so far. */
static inline struct vt_page *vt_space_page(const struct vt_space *space, uint64_t gva)
{
    return g_hash_table_lookup(space->pages, (void *)vt_page_floor(gva));
}

/* The page at `gva`, if it appears elsewhere too. */
const struct vt_page *vt_image_shared_page(struct vt_image *image, const struct vt_space *space,
                                           uint64_t gva);

static inline const struct vt_map *vt_space_find_map(const struct vt_space *space, uint64_t gva)
{
    return vt_maps_find(space->maps, gva);
}

G_DEFINE_AUTOPTR_CLEANUP_FUNC(vt_image, vt_image_free)
