#pragma once

/* Memory for many small things that all end together. */

#include <glib.h>

struct vt_arena {
    size_t used_bytes;

    char *next, *end;
    GSList *slabs;
};

/* Not zeroed. `alignment` is a power of two, up to 64. */
void *vt_arena_take(struct vt_arena *arena, size_t size_bytes, size_t alignment);

/* Frees everything, and leaves the arena ready for use, as one that is all zeros is. */
void vt_arena_clear(struct vt_arena *arena);
