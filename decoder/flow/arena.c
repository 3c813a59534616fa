#include "decoder/flow/arena.h"

#include <stdbool.h>
#include <stdint.h>

#define FIRST_SLAB_BYTES 256u
#define MAX_SLAB_BYTES (1u << 20)

static char *align_up(char *at, size_t alignment)
{
    return at ? at + (-(uintptr_t)at & (alignment - 1)) : NULL;
}

void *vt_arena_take(struct vt_arena *arena, size_t size_bytes, size_t alignment)
{
    char *start = align_up(arena->next, alignment);

    if (!start || arena->end - start < (ptrdiff_t)size_bytes) {
        size_t slab_bytes =
            MAX(size_bytes, CLAMP(arena->used_bytes, FIRST_SLAB_BYTES, MAX_SLAB_BYTES));

        arena->next = g_malloc(slab_bytes + alignment);
        arena->slabs = g_slist_prepend(arena->slabs, arena->next);
        start = align_up(arena->next, alignment);
        arena->end = start + slab_bytes;
    }
    arena->used_bytes += start + size_bytes - arena->next;
    arena->next = start + size_bytes;
    /* What comes next will be written soon, and is in no cache. */
    __builtin_prefetch((void *)((uintptr_t)arena->next + 128), true);
    __builtin_prefetch((void *)((uintptr_t)arena->next + 192), true);
    return start;
}

void vt_arena_clear(struct vt_arena *arena)
{
    g_slist_free_full(arena->slabs, g_free);
    *arena = (struct vt_arena){0};
}
