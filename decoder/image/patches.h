#pragma once

/* Gives the kernel's code as it was at each time, from how it is now and how it has changed. */

#include "decoder/image/image.h"

/* Of the bytes before and after it, only as many may be known as `old` and `new` have. */
struct vt_patch {
    uint64_t tsc;
    uint64_t start, end;
    GBytes *old, *new; /* may be NULL */
};

/* Reads a page of the kernel's code as it is now, or returns false. */
typedef bool vt_kernel_page_fn(void *context, uint64_t gva, uint8_t *page);

/* Puts the pages that the patches touch into the shared space, as they were at first, and into
 * later spaces of VT_PATCHES_ROOT. Patches come in the order of time, and those less than
 * `brief_ticks` apart count as one. Returns false if some were too many, and are ignored. */
bool vt_patches_apply(struct vt_image *image, const struct vt_patch *patches, size_t count,
                      uint64_t brief_ticks, vt_kernel_page_fn *read, void *context);
