#pragma once

/* The functions of a guest's kernel that put code in doubt. Returns are not compressed, so one that
 * calls another shows in a TIP. */

#include "decoder/image/module.h"
#include "decoder/image/paging.h"

#define VT_MAX_WATCHED 128
#define VT_WATCHED_PAGE_CLASSES 16384

enum vt_watched_kind {
    VT_WATCHED_WRITE,
    VT_WATCHED_EXIT,
    VT_WATCHED_START,
    VT_WATCHED_PROTECT,
    VT_WATCHED_PROBE,
    VT_WATCHED_PATCH,
    VT_WATCHED_UNLOAD,

    /* For a boot. */
    VT_WATCHED_REWRITE, /* any change to the kernel's own code */
    VT_WATCHED_ENABLE,  /* one that the next kind undoes, and the reverse */
    VT_WATCHED_DISABLE,
    VT_WATCHED_REDIRECT,  /* one that another of its own kind undoes */
    VT_WATCHED_HAND_OVER, /* to another kernel */
};

struct vt_watched_function {
    uint64_t address, size_bytes;
    enum vt_watched_kind kind;
};

struct vt_watched {
    struct vt_watched_function functions[VT_MAX_WATCHED];
    unsigned count;
    bool pages[VT_WATCHED_PAGE_CLASSES]; /* by the low bits of a page's number */
};

/* `kernel` has the kernel's symbols, or is NULL to watch nothing. */
void vt_watched_init(struct vt_watched *watched, const struct vt_module *kernel);

static inline bool vt_watched_may_hold(const struct vt_watched *watched, uint64_t ip)
{
    return watched->pages[ip / VT_PAGE_BYTES % VT_WATCHED_PAGE_CLASSES];
}
