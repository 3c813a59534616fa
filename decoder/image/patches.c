#include "decoder/image/patches.h"

#define MAX_EPOCHS 256
#define MAX_PATCH_BYTES (64u << 20)

/* Of pages, and of patches to them. */
#define MAX_COPIES 32768
#define MAX_TOUCHES (1u << 20)

struct draft {
    uint8_t bytes[VT_PAGE_BYTES], known[VT_PAGE_BYTES];
};

struct touch {
    uint64_t gva;
    const struct vt_patch *patch;
    unsigned epoch;
};

/* With `forget`, what the bytes do not cover becomes unknown. */
static void overwrite(struct draft *draft, const struct touch *touch, GBytes *with, bool forget)
{
    const struct vt_patch *patch = touch->patch;
    size_t size = 0;
    const uint8_t *bytes = with ? g_bytes_get_data(with, &size) : NULL;

    for (uint64_t at = MAX(patch->start, touch->gva) - touch->gva;
         at < VT_PAGE_BYTES && touch->gva + at < patch->end; at++) {
        uint64_t index = touch->gva + at - patch->start;

        if (index < size)
            draft->bytes[at] = bytes[index];
        if (index < size || forget)
            draft->known[at] = index < size;
    }
}

static void add_draft(struct vt_space *space, uint64_t gva, const struct draft *draft)
{
    g_hash_table_insert(space->pages, (void *)gva, NULL);
    for (size_t at = 0, size; at < VT_PAGE_BYTES; at += MAX(size, 1)) {
        size = strnlen((const char *)draft->known + at, VT_PAGE_BYTES - at);
        vt_space_add_code(space, gva + at, draft->bytes + at, size);
    }
}

/* The page may have changed again since the log ended, so first all patches are made anew. Then
 * they are undone, the last first. Returns how many copies that took. */
static unsigned undo(struct vt_image *image, const GPtrArray *epochs, const struct touch *touches,
                     size_t count, struct draft *draft)
{
    unsigned copies = 1;

    for (size_t i = 0; i < count; i++)
        overwrite(draft, &touches[i], touches[i].patch->new, false);
    for (size_t i = count; i-- > 0;) {
        if (i + 1 == count || touches[i].epoch != touches[i + 1].epoch) {
            add_draft(epochs->pdata[touches[i].epoch], touches->gva, draft);
            copies++;
        }
        overwrite(draft, &touches[i], touches[i].patch->old, true);
    }
    add_draft(image->shared, touches->gva, draft);
    return copies;
}

static int compare_touches(const void *left, const void *right)
{
    const struct touch *a = left, *b = right;

    return a->gva < b->gva ? -1 : a->gva > b->gva;
}

static bool list_touches(struct vt_image *image, const struct vt_patch *patches, size_t count,
                         uint64_t brief_ticks, GPtrArray *epochs, GArray *touches)
{
    struct vt_space *epoch = NULL;

    for (const struct vt_patch *patch = patches; patch < patches + count; patch++) {
        if (!(patch->start >> 63) || patch->end - patch->start - 1 >= MAX_PATCH_BYTES ||
            patch->end < patch->start)
            continue;
        if (!epoch || patch->tsc - epoch->begin_tsc > brief_ticks) {
            if (epochs->len == MAX_EPOCHS)
                return false;
            g_ptr_array_add(epochs, epoch = vt_image_add_space(image, VT_PATCHES_ROOT, patch->tsc));
            epoch->has_code = true;
        }
        for (uint64_t gva = vt_page_floor(patch->start); gva && gva < patch->end;
             gva += VT_PAGE_BYTES)
            g_array_append_vals(touches, &(struct touch){gva, patch, epochs->len - 1}, 1);
        if (touches->len > MAX_TOUCHES)
            return false;
    }
    return true;
}

bool vt_patches_apply(struct vt_image *image, const struct vt_patch *patches, size_t count,
                      uint64_t brief_ticks, vt_kernel_page_fn *read, void *context)
{
    g_autoptr(GPtrArray) epochs = g_ptr_array_new();
    g_autoptr(GArray) touches = g_array_new(false, false, sizeof(struct touch));
    bool whole = list_touches(image, patches, count, brief_ticks, epochs, touches);
    const struct touch *all = (const void *)touches->data;
    unsigned copies = 0;

    /* The sort is stable. */
    g_array_sort(touches, compare_touches);
    for (size_t i = 0, next = 0; i < touches->len; i = next) {
        struct draft draft = {0};

        if (copies > MAX_COPIES)
            return false;
        while (next < touches->len && all[next].gva == all[i].gva)
            next++;
        memset(draft.known, read(context, all[i].gva, draft.bytes), sizeof draft.known);
        copies += undo(image, epochs, all + i, next - i, &draft);
        for (unsigned epoch = all[i].epoch + 1; epoch < epochs->len; epoch++)
            vt_space_share_page(epochs->pdata[epoch], all[i].gva, epochs->pdata[epoch - 1],
                                all[i].gva);
    }
    return whole;
}
