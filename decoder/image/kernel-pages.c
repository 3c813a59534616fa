#include "decoder/image/kernel-pages.h"

#include "decoder/image/paging.h"

#include <string.h>

static const uint8_t *page_at(struct vt_kernel_pages *pages, uint64_t gva)
{
    void *page = NULL;

    if (g_hash_table_lookup_extended(pages->by_gva, (void *)gva, NULL, &page) || !pages->n_left)
        return page;
    pages->n_left--;
    page = g_malloc(VT_PAGE_BYTES);
    if (!pages->read(pages->context, gva, false, page))
        g_clear_pointer(&page, g_free);
    g_hash_table_insert(pages->by_gva, (void *)gva, page);
    return page;
}

bool vt_kernel_pages_copy(struct vt_kernel_pages *pages, uint64_t gva, void *to, size_t size)
{
    for (size_t done = 0, part; done < size; done += part) {
        const uint8_t *page = page_at(pages, vt_page_floor(gva + done));
        size_t offset = (gva + done) % VT_PAGE_BYTES;

        if (!page)
            return false;
        part = MIN(size - done, VT_PAGE_BYTES - offset);
        memcpy((uint8_t *)to + done, page + offset, part);
    }
    return true;
}
