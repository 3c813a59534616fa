#include "decoder/flow/decode-entry.h"

#define MAX_STEPS 512
#define MAX_RETURNS 8

/* Where an entry that is being learnt began. */
struct start {
    const uint8_t *at;
    const struct decoder_state *state;
    size_t run;
    int64_t top, lowest;
    uint64_t returns[MAX_RETURNS];
};

/* Any IP replaces the last one's low 16 bits, so those are no part of the state. */
const struct decoder_state *vt_decode_entry_state(struct vt_decode_cache *cache,
                                                  const struct vt_fast *e)
{
    struct decoder_state model = {
        e->ip,   e->last_ip >> 16 << 16, e->tnt,      e->flow->space, e->flow->kernel,
        e->mode, e->state == VT_ON,      e->in_event, e->compresses,  e->in_guest};

    return vt_fast_is_settled(e) ? vt_decode_table_state(cache, &model) : NULL;
}

static void start_entry(struct start *start, struct vt_fast *e, const struct decoder_state *state)
{
    *start = (struct start){e->at, state, e->flow->n_runs, e->returns.top, e->returns.lowest, {0}};
    for (unsigned i = 0; e->compresses && i < MAX_RETURNS; i++)
        start->returns[i] = vt_returns_peek(&e->returns, i);
    e->returns.lowest = e->returns.top;
}

static void add_entry(struct vt_decode_cache *cache, struct vt_fast *e, const struct start *start,
                      const struct cache_entry *model)
{
    struct vt_flow *flow = e->flow;
    uint64_t returns[2 * MAX_RETURNS];

    memcpy(returns, start->returns, sizeof start->returns);
    for (unsigned i = 0; i < model->n_pushes; i++)
        returns[model->n_pops + i] = vt_returns_peek(&e->returns, model->n_pushes - 1 - i);

    struct cache_entry *entry = vt_decode_table_add(cache, model, flow->batch->runs + start->run,
                                                    flow->n_runs - start->run, returns);

    if (entry) {
        flow->batch->runs[start->run] = &entry->run;
        flow->n_runs = start->run + 1;
    }
}

/* Makes one run of what was emitted since the start, if that can be an entry. */
static void end_entry(struct vt_decode_cache *cache, struct vt_fast *e, const struct start *start,
                      unsigned key_bytes, const struct decoder_state *to)
{
    struct vt_returns *returns = &e->returns;
    int64_t n_pops = start->top - returns->lowest, n_pushes = returns->top - returns->lowest;
    struct key key;
    size_t n_steps = 0;

    returns->lowest = MIN(returns->lowest, start->lowest);
    if (!to || to->compresses != start->state->compresses || n_pops > MAX_RETURNS ||
        n_pushes > MAX_RETURNS)
        return;
    for (size_t i = start->run; i < e->flow->n_runs; i++)
        n_steps += e->flow->batch->runs[i]->n_steps;

    struct cache_entry model = {.from = start->state,
                                .to = to,
                                .is_on = to->is_on,
                                .key_bytes = key_bytes,
                                .taken_bytes = e->at - start->at,
                                .n_pops = n_pops,
                                .n_pushes = n_pushes,
                                .run.n_steps = n_steps};

    set_key(&key, start->at, key_bytes);
    memcpy(model.vectors, key.vectors, sizeof key.vectors);
    if (n_steps <= MAX_STEPS)
        add_entry(cache, e, start, &model);
}

const struct decoder_state *vt_decode_entry_learn_packet(struct vt_decode_cache *cache,
                                                         struct vt_fast *e,
                                                         const struct decoder_state *from,
                                                         unsigned size_bytes)
{
    struct start start;

    store_state(e, from);
    start_entry(&start, e, from);
    vt_fast_step(e);

    const struct decoder_state *to = vt_decode_entry_state(cache, e);

    end_entry(cache, e, &start, size_bytes, to);
    return to;
}

const struct decoder_state *vt_decode_entry_take_packets(struct vt_decode_cache *cache,
                                                         struct vt_fast *e,
                                                         const struct decoder_state *from,
                                                         unsigned key_bytes, bool learns)
{
    const uint8_t *first = e->at, *end = first + key_bytes;
    struct start start;

    if (learns)
        start_entry(&start, e, from);

    struct stream_position cursor = load_cursor(e, from);

    for (unsigned size_bytes; (size_bytes = next_packet_bytes(&cursor.at, first, end));) {
        struct key key;

        set_key(&key, cursor.at, size_bytes);
        if (take(cache, e, &cursor, &key, hash_key(cursor.state, key.words)))
            continue;
        store_output(e, &cursor);

        const struct decoder_state *state =
            vt_decode_entry_learn_packet(cache, e, cursor.state, size_bytes);

        if (!state)
            return NULL;
        cursor = load_cursor(e, state);
    }
    store_output(e, &cursor);
    /* One that has no run would replace none in the batch. */
    if (learns && cursor.at <= end && e->flow->n_runs > start.run)
        end_entry(cache, e, &start, key_bytes, cursor.state);
    return cursor.state;
}
