#pragma once

/* Reads a guest kernel's data, each page once, up to a limit. */

#include "decoder/image/kernel-layout.h"

#include <glib.h>

struct vt_kernel_pages {
    vt_kernel_read_fn *read;
    void *context;
    GHashTable *by_gva; /* it frees its pages, and has NULL for one that is not there */
    unsigned n_left;    /* that may still be read */
};

/* False if a page is not there, or is past the limit. */
bool vt_kernel_pages_copy(struct vt_kernel_pages *pages, uint64_t gva, void *to, size_t size);
