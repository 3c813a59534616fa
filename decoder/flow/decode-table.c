#include "decoder/flow/decode-table.h"

#include "decoder/flow/lock.h"

/* How often a window must come, and how many candidates are counted at a time. */
#define SIGHTINGS 3
#define N_CANDIDATES (1u << 15)

/* Past the first, only single packets become entries; past the second, nothing does. */
#define WINDOWS_BUDGET_BYTES (40u << 20)
#define BUDGET_BYTES (64u << 20)

static uint64_t hash_state(const void *pointer)
{
    const struct decoder_state *state = pointer;

    return vt_hash_pair((state->ip ^ state->tnt << 40) + (uintptr_t)state->kernel,
                        state->last_ip + (uintptr_t)state->space);
}

static uint64_t hash_entry(const void *pointer)
{
    const struct cache_entry *entry = pointer;
    struct key key;

    memcpy(key.vectors, entry->vectors, sizeof key.vectors);
    return hash_key(entry->from, key.words);
}

struct vt_decode_cache *vt_decode_cache_new(void)
{
    struct vt_decode_cache *cache = g_new0(struct vt_decode_cache, 1);

    vt_index_init(&cache->states, hash_state);
    vt_index_init(&cache->all, hash_entry);
    cache->candidates = g_malloc0(N_CANDIDATES * sizeof *cache->candidates);
    g_mutex_init(&cache->lock);
    return cache;
}

void vt_decode_cache_free(struct vt_decode_cache *cache)
{

    vt_index_finish(&cache->states);
    vt_index_finish(&cache->all);
    g_free((void *)cache->candidates);
    g_mutex_clear(&cache->lock);
    vt_arena_clear(&cache->arena);
    g_free(cache);
}

static const struct decoder_state *find_state(const struct vt_decode_cache *cache,
                                              const struct decoder_state *model)
{
    const struct vt_index_slots *table = vt_index_table(&cache->states);
    uint64_t hash = hash_state(model), cursor = hash;
    const struct decoder_state *state;

    while ((state = vt_index_next(table, hash, &cursor)))
        if (state->ip == model->ip && state->last_ip == model->last_ip &&
            state->tnt == model->tnt && state->space == model->space &&
            state->kernel == model->kernel && state->mode == model->mode &&
            state->is_on == model->is_on && state->in_event == model->in_event &&
            state->compresses == model->compresses && state->in_guest == model->in_guest)
            break;
    return state;
}

const struct decoder_state *vt_decode_table_state(struct vt_decode_cache *cache,
                                                  const struct decoder_state *model)
{
    const struct decoder_state *state = find_state(cache, model);

    if (state || cache->used_bytes > BUDGET_BYTES)
        return state;

    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = vt_brief_locker_new(&cache->lock);

    state = find_state(cache, model);
    if (!state) {
        void *added = memcpy(vt_arena_take(&cache->arena, sizeof *model, 8), model, sizeof *model);

        vt_index_add(&cache->states, added);
        atomic_store_explicit(&cache->used_bytes, cache->arena.used_bytes, memory_order_relaxed);
        state = added;
    }
    return state;
}

bool vt_decode_table_admits(struct vt_decode_cache *cache, uint64_t hash)
{
    _Atomic uint16_t *candidate = &cache->candidates[hash % N_CANDIDATES];
    uint16_t tag = hash >> 32 & ~3u;
    uint16_t count = atomic_load_explicit(candidate, memory_order_relaxed) ^ tag;

    count = count < SIGHTINGS ? count + 1 : 1;
    atomic_store_explicit(candidate, tag | count, memory_order_relaxed);
    return count == SIGHTINGS && cache->used_bytes <= WINDOWS_BUDGET_BYTES;
}

struct cache_entry *vt_decode_table_add(struct vt_decode_cache *cache,
                                        const struct cache_entry *model, struct vt_run *const *runs,
                                        size_t n_runs, const uint64_t *returns)
{
    if (cache->used_bytes > BUDGET_BYTES)
        return NULL;

    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = vt_brief_locker_new(&cache->lock);
    size_t n_returns = model->n_pops + model->n_pushes;
    struct cache_entry *entry =
        vt_arena_take(&cache->arena, sizeof *entry + (model->run.n_steps + n_returns) * 8, 64);
    struct vt_block **step = entry->run.steps;

    memcpy(entry, model, sizeof *entry);
    for (size_t i = 0; i < n_runs; i++) {
        step = mempcpy(step, runs[i]->steps, runs[i]->n_steps * sizeof(void *));
        entry->run.n_instructions += runs[i]->n_instructions;
        entry->run.is_marked |= runs[i]->is_marked;
    }
    memcpy(returns_of(entry), returns, n_returns * sizeof *returns);
    vt_index_add(&cache->all, entry);
    atomic_store_explicit(&cache->used_bytes, cache->arena.used_bytes, memory_order_relaxed);
    return entry;
}
