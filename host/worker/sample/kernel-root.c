#include "host/worker/sample/kernel-root.h"

#include <string.h>

/* Even a small kernel has this much code. */
#define CODE_BYTES (2u << 20)
#define STRIDE_BYTES (64u << 10)

/* With frame pointers a page has about 16 functions that set one up, and otherwise about 1. */
#define MIN_FRAMES_PER_PAGE 4

static unsigned count_frames(const uint8_t *page)
{
    static const uint8_t set_up[] = {0x48, 0x89, 0xe5}; /* mov %rsp, %rbp */
    unsigned count = 0;

    for (size_t at = 0; at + sizeof set_up <= VT_PAGE_BYTES; at++)
        count += !memcmp(page + at, set_up, sizeof set_up);
    return count;
}

/* Whether a stack is copied depends on this, but no caller does: the unwinder checks each frame. */
static bool has_frame_pointers(struct vt_tables *tables, uint64_t first_gva)
{
    uint8_t page[VT_PAGE_BYTES];
    unsigned n_pages = 0, n_frames = 0;

    for (uint64_t offset = 0; offset < CODE_BYTES; offset += STRIDE_BYTES) {
        if (vt_tables_read_kernel_page(tables, first_gva + offset, true, page)) {
            n_pages++;
            n_frames += count_frames(page);
        }
    }
    return n_frames > MIN_FRAMES_PER_PAGE * n_pages;
}

struct vt_kernel_root vt_kernel_root_find(struct vt_tables *tables)
{
    uint64_t first_gva = vt_tables_find_kernel(tables);

    if (!first_gva || !has_frame_pointers(tables, first_gva))
        return (struct vt_kernel_root){0};
    return (struct vt_kernel_root){tables->trampoline_gpa, tables->paging.levels == 5};
}
