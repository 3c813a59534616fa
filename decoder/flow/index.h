#pragma once

/* A hash set for the decoder's hot loops. It only grows, and any thread may search it without a
 * lock while one other adds to it. A search may miss what is being added. */

#include <glib.h>
#include <stdatomic.h>
#include <stdint.h>

/* A slot has a pointer, and above it 16 bits of its hash, so that a search touches few items. */
#define VT_INDEX_POINTER ((UINT64_C(1) << 48) - 1)

struct vt_index_slots {
    struct vt_index_slots *outgrown; /* a search may still be in there */
    size_t mask;
    _Atomic uint64_t slots[];
};

struct vt_index {
    struct vt_index_slots *_Atomic table;
    size_t count;
    uint64_t (*hash)(const void *item);
};

void vt_index_init(struct vt_index *index, uint64_t (*hash)(const void *item));
void vt_index_finish(struct vt_index *index);
void vt_index_add(struct vt_index *index, void *item);

static inline uint64_t vt_hash_pair(uint64_t a, uint64_t b)
{
    unsigned __int128 product =
        (unsigned __int128)(a ^ UINT64_C(0xa0761d6478bd642f)) * (b ^ UINT64_C(0xe7037ed1a0b428db));

    return (uint64_t)(product >> 64) ^ (uint64_t)product;
}

/* Gives the items that may have this hash, one in each call, and then NULL. `*cursor` starts as
 * the hash. */
static inline void *vt_index_next(const struct vt_index_slots *table, uint64_t hash,
                                  uint64_t *cursor)
{
    for (;;) {
        uint64_t slot =
            atomic_load_explicit(&table->slots[(*cursor)++ & table->mask], memory_order_acquire);

        if (!((slot ^ hash) & ~VT_INDEX_POINTER) || !slot)
            return (void *)(slot & VT_INDEX_POINTER);
    }
}

/* The item that a search is likely to give first, with no branch. It can be any other, or NULL. */
static inline void *vt_index_guess(const struct vt_index_slots *table, uint64_t hash)
{
    uint64_t first = atomic_load_explicit(&table->slots[hash & table->mask], memory_order_acquire);
    uint64_t second =
        atomic_load_explicit(&table->slots[(hash + 1) & table->mask], memory_order_acquire);
    uint64_t differs = -(uint64_t)((first ^ hash) > VT_INDEX_POINTER);

    return (void *)((first ^ ((first ^ second) & differs)) & VT_INDEX_POINTER);
}

static inline const struct vt_index_slots *vt_index_table(const struct vt_index *index)
{
    return atomic_load_explicit(&index->table, memory_order_acquire);
}

static inline void vt_index_prefetch(const struct vt_index_slots *table, uint64_t hash)
{
    __builtin_prefetch(&table->slots[hash & table->mask]);
}
