#pragma once

/* Private to the fast engine: takes an entry of the decode cache, or learns one. */

#include "decoder/flow/fast.h"
#include "decoder/flow/window.h"

/* The engine's place, while entries are being taken. */
struct stream_position {
    const uint8_t *at;
    const struct decoder_state *state;
    struct vt_run **out;
    uint64_t n_instructions;
    bool is_marked, is_on;
};

static inline struct stream_position load_cursor(const struct vt_fast *e,
                                                 const struct decoder_state *state)
{
    struct vt_flow *flow = e->flow;

    /* For what one window can hold. */
    if (G_UNLIKELY(flow->n_runs + WINDOW_BYTES >= flow->batch->runs_capacity))
        vt_flow_grow(flow);
    return (struct stream_position){
        e->at,           state,        flow->batch->runs + flow->n_runs, flow->n_instructions,
        flow->is_marked, flow->running};
}

static inline void store_output(struct vt_fast *e, const struct stream_position *cursor)
{
    e->at = cursor->at;
    e->flow->n_runs = cursor->out - e->flow->batch->runs;
    e->flow->n_instructions = cursor->n_instructions;
    e->flow->is_marked = cursor->is_marked;
    e->flow->running = cursor->is_on;
}

static inline void store_state(struct vt_fast *e, const struct decoder_state *state)
{
    e->link = NULL;
    e->ip = state->ip;
    e->last_ip = state->last_ip;
    e->tnt = state->tnt;
    e->state = state->is_on ? VT_ON : VT_OFF;
    e->in_event = state->in_event;
}

/* Returns false, and does nothing, if the entry was learnt under other callers. */
static inline bool move_returns(struct cache_entry *entry, struct vt_returns *returns)
{
    const uint64_t *ips = returns_of(entry);

    if (returns->count < entry->n_pops)
        return false;
    for (unsigned i = 0; i < entry->n_pops; i++)
        if (vt_returns_peek(returns, i) != ips[i])
            return false;
    for (unsigned i = 0; i < entry->n_pops; i++)
        vt_returns_pop(returns);
    for (unsigned i = 0; i < entry->n_pushes; i++)
        vt_returns_push(returns, ips[entry->n_pops + i]);
    return true;
}

/* Takes the entry if it is the one that comes. */
__attribute__((always_inline)) static inline bool take_if(struct cache_entry *entry,
                                                          struct vt_fast *e,
                                                          struct stream_position *cursor,
                                                          const struct key *key)
{
    __m128i same = _mm_cmpeq_epi8(entry->vectors[0], key->vectors[0]);

    for (size_t i = 1; i < VECTORS; i++)
        same = _mm_and_si128(same, _mm_cmpeq_epi8(entry->vectors[i], key->vectors[i]));
    if (_mm_movemask_epi8(same) != 0xffff || entry->from != cursor->state ||
        entry->key_bytes != key->size_bytes ||
        ((entry->n_pops | entry->n_pushes) && !move_returns(entry, &e->returns)))
        return false;
    cursor->at += entry->taken_bytes;
    cursor->state = entry->to;
    cursor->n_instructions += entry->run.n_instructions;
    cursor->is_marked |= entry->run.is_marked;
    cursor->is_on = entry->is_on;
    *cursor->out++ = &entry->run;
    return true;
}

/* Returns the entry that it has taken; NULL if there is none. */
__attribute__((always_inline)) static inline struct cache_entry *
take(const struct vt_decode_cache *cache, struct vt_fast *e, struct stream_position *cursor,
     const struct key *key, uint64_t hash)
{
    const struct vt_index_slots *table = vt_index_table(&cache->all);
    uint64_t position = hash;
    struct cache_entry *entry;

    while ((entry = vt_index_next(table, hash, &position)) && !take_if(entry, e, cursor, key))
        ;
    return entry;
}

/* NULL if the engine is not settled, or no memory is left. */
const struct decoder_state *vt_decode_entry_state(struct vt_decode_cache *cache,
                                                  const struct vt_fast *e);

/* Each works out the engine's next bytes, and keeps an entry for them if it can. It returns the
 * state after them; NULL if that is in the engine alone. */
const struct decoder_state *vt_decode_entry_learn_packet(struct vt_decode_cache *cache,
                                                         struct vt_fast *e,
                                                         const struct decoder_state *from,
                                                         unsigned size_bytes);

/* Takes the packets of a window, which has one at least. It keeps the window only if it `learns`.
 */
const struct decoder_state *vt_decode_entry_take_packets(struct vt_decode_cache *cache,
                                                         struct vt_fast *e,
                                                         const struct decoder_state *from,
                                                         unsigned key_bytes, bool learns);
