#include "decoder/flow/index.h"

#define FIRST_SLOTS 4

/* Growing reads every item again, so a small table grows in large steps. */
#define SMALL_SLOTS 16384
#define SLOTS_AHEAD 32

static struct vt_index_slots *new_table(size_t count)
{
    struct vt_index_slots *table = g_malloc0(sizeof *table + count * sizeof *table->slots);

    table->mask = count - 1;
    return table;
}

void vt_index_init(struct vt_index *index, uint64_t (*hash)(const void *item))
{
    index->table = new_table(FIRST_SLOTS);
    index->count = 0;
    index->hash = hash;
}

void vt_index_finish(struct vt_index *index)
{
    for (struct vt_index_slots *table = index->table, *outgrown; table; table = outgrown) {
        outgrown = table->outgrown;
        g_free(table);
    }
}

static void place(struct vt_index_slots *table, uint64_t hash, const void *item)
{
    size_t at = hash & table->mask;

    while (table->slots[at])
        at = (at + 1) & table->mask;
    atomic_store_explicit(&table->slots[at], (hash & ~VT_INDEX_POINTER) | (uintptr_t)item,
                          memory_order_release);
}

void vt_index_add(struct vt_index *index, void *item)
{
    struct vt_index_slots *table = index->table;

    if (2 * ++index->count > table->mask) {
        struct vt_index_slots *larger =
            new_table((table->mask < SMALL_SLOTS ? 4 : 2) * (table->mask + 1));

        for (size_t i = 0; i <= table->mask; i++) {
            const void *old = (const void *)(table->slots[i] & VT_INDEX_POINTER);

            __builtin_prefetch(
                (const void *)(table->slots[(i + SLOTS_AHEAD) & table->mask] & VT_INDEX_POINTER));
            if (old)
                place(larger, index->hash(old), old);
        }
        larger->outgrown = table;
        index->table = table = larger;
    }
    place(table, index->hash(item), item);
}
