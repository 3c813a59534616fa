#pragma once

/* For stack-cache.c: tells which cache entries are likely to be taken next, so that they can
 * be fetched from memory in time.
 *
 * A run has a set, with a hint for each of a few states in which it has come. A hint has an entry,
 * and tags for the states before and after that. So the states can be followed some runs ahead
 * without reading an entry, and the sets can be fetched still earlier, since the runs are known. */

#include "decoder/flow/index.h"

#include <emmintrin.h>

#define VT_HINT_SET_BITS 14
#define VT_HINT_WAYS 6
#define VT_HINT_RUNS 8

struct vt_run;

struct vt_hint_set {
    uint16_t keys[7]; /* of a run and the state before it; the last is unused */
    uint16_t n_added;
    uint64_t hints[VT_HINT_WAYS]; /* an entry, and above it the tag of the state after it */
};

/* Stacks share them, and forget their cache entries together. They begin as zeros. */
struct vt_hints {
    char sets[((1 << VT_HINT_SET_BITS) + 1) * sizeof(struct vt_hint_set)]; /* room to align them */

    /* For the runs from `next_run` on, if that begins in `state`. Any may be wrong, or NULL. */
    void *entries[VT_HINT_RUNS];
    struct vt_run *const *next_run;
    uintptr_t state;
    uint16_t last_tag; /* of the state after them */
};

/* It is never 0. */
static inline uint16_t vt_hint_tag(uintptr_t state)
{
    return state * UINT64_C(0x9e3779b97f4a7c15) >> 48 | 1;
}

/* `owner` tells the stacks apart. */
static inline uint64_t vt_hint_hash(const void *owner, const struct vt_run *run)
{
    return ((uintptr_t)run + (uintptr_t)owner * 8) * UINT64_C(0x9e3779b97f4a7c15);
}

static inline struct vt_hint_set *vt_hint_set_of(struct vt_hints *hints, uint64_t hash)
{
    char *first = hints->sets + -(uintptr_t)hints->sets % sizeof(struct vt_hint_set);

    return (struct vt_hint_set *)(void *)first + (hash >> (64 - VT_HINT_SET_BITS));
}

static inline uint16_t vt_hint_key(uint64_t hash, uint16_t tag)
{
    return hash >> 32 ^ tag;
}

/* VT_HINT_WAYS if the set does not have it. */
static inline unsigned vt_hint_find_way(const struct vt_hint_set *set, uint16_t key)
{
    __m128i same = _mm_cmpeq_epi16(_mm_load_si128((const void *)set), _mm_set1_epi16((short)key));

    return __builtin_ctz(_mm_movemask_epi8(same) | 1 << 2 * VT_HINT_WAYS) / 2;
}

static inline void vt_hints_add(struct vt_hints *hints, uint64_t hash, uintptr_t from, uintptr_t to,
                                const void *entry)
{
    struct vt_hint_set *set = vt_hint_set_of(hints, hash);
    uint16_t key = vt_hint_key(hash, vt_hint_tag(from));
    unsigned way = vt_hint_find_way(set, key);

    if (way == VT_HINT_WAYS)
        way = set->n_added++ % VT_HINT_WAYS;
    set->keys[way] = key;
    set->hints[way] = (uint64_t)vt_hint_tag(to) << 48 | (uintptr_t)entry;
}

static inline void **vt_hints_entry_for(struct vt_hints *hints, struct vt_run *const *run)
{
    return &hints->entries[(uintptr_t)run / sizeof(void *) % VT_HINT_RUNS];
}

/* 0 if there is none. */
static inline uint64_t vt_hints_find(struct vt_hints *hints, uint64_t hash, uint16_t tag)
{
    const struct vt_hint_set *set = vt_hint_set_of(hints, hash);
    unsigned way = vt_hint_find_way(set, vt_hint_key(hash, tag));

    return way < VT_HINT_WAYS ? set->hints[way] : 0;
}
