/* Each lookup needs the state that the one before gave, and waits for memory twice: for its slot in
 * the index, and for its entry. So several streams take turns, one lookup each. A stream asks for
 * its slot, half a round later for its entry, and when its turn comes again both are there. */

#include "decoder/flow/decode-entry.h"

/* With this many places in use at once, the CPU does not fetch them ahead by itself. */
#define TRACE_AHEAD_BYTES 256
#define RUNS_AHEAD 16

/* The engine takes the end of a stream by itself. A lookup may pass the PADs of a missed window and
 * 16 more, then learn a window, and read a whole key at its last packet. */
#define TAIL_BYTES (4 * WINDOW_BYTES)

struct stream {
    struct key key; /* of the lookup that is under way */
    uint64_t hash;
    struct cache_entry *guess; /* may be NULL, or the wrong one */

    struct stream_position cursor;
    struct vt_fast *e;
    const uint8_t *last; /* where a window can begin */
    struct vt_run **full;

    /* A window that is no entry, whose packets are looked up one by one. */
    const uint8_t *missed, *missed_end;

    struct stream *next, *halfway; /* in the order of turns */
};

static inline const struct decoder_state *tick(struct vt_decode_cache *cache, struct vt_fast *e,
                                               const struct decoder_state *state)
{
    const struct vt_space *space = e->flow->space, *kernel = e->flow->kernel;

    vt_flow_tick(e->flow, e->clock.tsc);
    if (G_LIKELY(e->flow->space == space && e->flow->kernel == kernel))
        return state;
    store_state(e, state);
    return vt_decode_entry_state(cache, e);
}

static inline const struct decoder_state *take_mtc(struct vt_decode_cache *cache, struct vt_fast *e,
                                                   const struct decoder_state *state)
{
    vt_pt_clock_mtc(&e->clock, e->at[1]);
    e->at += 2;
    return tick(cache, e, state);
}

/* With a CYC before each, no two packets come twice together. Returns the state after one;
 * NULL if that is in the engine alone. */
static inline const struct decoder_state *
take_one_packet(struct vt_decode_cache *cache, struct vt_fast *e, const struct decoder_state *state)
{
    const uint8_t *at = e->at;
    bool is_long = at[0] & 4;

    if ((at[0] & 3) == 3 &&
        !(is_long && (at[1] & 1 || vt_errata_is_cut_cyc(&e->flow->errata, at)))) {
        vt_pt_clock_cyc(&e->clock, at[0] >> 3 | (is_long ? at[1] >> 1 << 5 : 0));
        e->at += 1 + is_long;
        return tick(cache, e, state);
    }
    if (at[0] == VT_OPCODE_MTC)
        return take_mtc(cache, e, state);
    if (!at[0]) {
        e->at++;
        return state;
    }

    unsigned size_bytes = branch_packet_bytes(at);
    struct stream_position cursor = load_cursor(e, state);
    struct key key;

    set_key(&key, at, size_bytes);
    if (!size_bytes) {
        store_state(e, state);
        return NULL;
    }
    if (!take(cache, e, &cursor, &key, hash_key(state, key.words)))
        return vt_decode_entry_learn_packet(cache, e, state, size_bytes);
    store_output(e, &cursor);
    return cursor.state;
}

/* Lets the engine take packets, up to one that the cache can. NULL if there is none before the
 * flow must pause, or ends. */
static const struct decoder_state *step_to_state(struct vt_decode_cache *cache,
                                                 const struct stream *stream)
{
    struct vt_fast *e = stream->e;

    while (e->at < e->flow->end && !vt_flow_must_pause(e->flow)) {
        if (vt_fast_take_status(e, stream->last))
            continue;

        bool is_for_cache = e->at <= stream->last && vt_fast_is_settled(e) &&
                            (*e->at == VT_OPCODE_MTC || branch_packet_bytes(e->at));
        const struct decoder_state *state = is_for_cache ? vt_decode_entry_state(cache, e) : NULL;

        if (state)
            return state;
        vt_fast_step(e);
    }
    return NULL;
}

static inline void load_stream(struct stream *stream, const struct decoder_state *state)
{
    const struct vt_batch *batch = stream->e->flow->batch;

    stream->cursor = load_cursor(stream->e, state);
    stream->full = batch->runs + MIN(batch->runs_capacity, VT_BATCH_MAX_RUNS);
}

/* Goes on from the engine's place to the next lookup. `state` is NULL if it is in the engine alone.
 * Returns false if the stream has no more to do. */
static bool go_on(struct vt_decode_cache *cache, struct stream *stream,
                  const struct decoder_state *state)
{
    struct vt_fast *e = stream->e;

    for (;;) {
        if (!state) {
            stream->missed_end = e->at;
            if (!(state = step_to_state(cache, stream)))
                return false;
        }
        if (e->at > stream->last || e->flow->n_runs >= VT_BATCH_MAX_RUNS) {
            store_state(e, g_steal_pointer(&state));
        } else if (e->has_cycles) {
            state = take_one_packet(cache, e, state);
        } else if (*e->at == VT_OPCODE_MTC) {
            state = take_mtc(cache, e, state);
        } else {
            load_stream(stream, state);
            return true;
        }
    }
}

/* Returns the state in which to go on; NULL if that is in the engine alone. */
static const struct decoder_state *miss_window(struct vt_decode_cache *cache, struct stream *stream)
{
    const struct stream_position *cursor = &stream->cursor;
    bool learns = vt_decode_table_admits(cache, stream->hash);

    /* A stream that is alone gains nothing by turns. */
    if (learns || stream->next == stream)
        return vt_decode_entry_take_packets(cache, stream->e, cursor->state, stream->key.size_bytes,
                                            learns);
    stream->missed = cursor->at;
    stream->missed_end = cursor->at + stream->key.size_bytes;
    return cursor->state;
}

/* The key is no entry. Returns as go_on() does. */
static bool miss(struct vt_decode_cache *cache, struct stream *stream)
{
    struct vt_fast *e = stream->e;
    const struct decoder_state *state = stream->cursor.state;
    const uint8_t *first = stream->cursor.at, *at = first, *end = first + stream->key.size_bytes;

    store_output(e, &stream->cursor);
    if (first < stream->missed_end) {
        state = vt_decode_entry_learn_packet(cache, e, state, stream->key.size_bytes);
    } else if (!next_packet_bytes(&at, first, end)) {
        e->at = at;
        if (*at != VT_OPCODE_MTC && !branch_packet_bytes(at))
            store_state(e, g_steal_pointer(&state));
    } else {
        state = miss_window(cache, stream);
    }
    return go_on(cache, stream, state);
}

/* Ends the lookup that is under way. Returns as go_on() does. */
static inline bool end_lookup(struct vt_decode_cache *cache, struct stream *stream)
{
    struct stream_position *cursor = &stream->cursor;

    if (G_UNLIKELY(!(stream->guess && take_if(stream->guess, stream->e, cursor, &stream->key)) &&
                   !take(cache, stream->e, cursor, &stream->key, stream->hash)))
        return miss(cache, stream);
    if (cursor->at <= stream->last && cursor->out < stream->full && *cursor->at != VT_OPCODE_MTC)
        return true;
    store_output(stream->e, cursor);
    return go_on(cache, stream, cursor->state);
}

__attribute__((always_inline)) static inline void begin_lookup(const struct vt_index_slots *table,
                                                               struct stream *stream)
{
    unsigned size_bytes = 0;

    if (stream->cursor.at < stream->missed_end) {
        size_bytes = next_packet_bytes(&stream->cursor.at, stream->missed, stream->missed_end);
        stream->missed_end = size_bytes ? stream->missed_end : stream->cursor.at;
    }
    if (!size_bytes) {
        /* The same branches come after any number of PADs. */
        stream->cursor.at += count_pads(stream->cursor.at);
        size_bytes = window_bytes(stream->cursor.at);
    }
    set_key(&stream->key, stream->cursor.at, size_bytes);
    stream->hash = hash_key(stream->cursor.state, stream->key.words);
    __builtin_prefetch(stream->cursor.at + TRACE_AHEAD_BYTES);
    __builtin_prefetch(stream->cursor.out + RUNS_AHEAD, true);
    vt_index_prefetch(table, stream->hash);
}

/* Returns the first stream that has no more to do. */
static struct stream *take_turns(struct vt_decode_cache *cache, struct stream *streams,
                                 unsigned count)
{
    for (unsigned i = 0; i < count; i++) {
        streams[i].next = &streams[(i + 1) % count];
        streams[i].halfway = &streams[(i + count / 2) % count];
    }

    struct stream *stream = streams;

    for (; end_lookup(cache, stream); stream = stream->next) {
        const struct vt_index_slots *table = vt_index_table(&cache->all);

        begin_lookup(table, stream);
        stream->halfway->guess = vt_index_guess(table, stream->halfway->hash);
        __builtin_prefetch(stream->halfway->guess);
    }
    return stream;
}

void vt_decode_cache_follow(struct vt_decode_cache *cache, struct vt_fast *const *engines,
                            unsigned count)
{
    struct stream streams[VT_FLOW_MAX_TOGETHER];
    unsigned n_streams = 0;

    for (unsigned i = 0; i < count; i++) {
        struct vt_fast *e = engines[i];

        if (e->flow->end - e->at < TAIL_BYTES)
            continue;
        streams[n_streams] = (struct stream){.e = e, .last = e->flow->end - TAIL_BYTES};
        if (go_on(cache, &streams[n_streams], NULL))
            begin_lookup(vt_index_table(&cache->all), &streams[n_streams++]);
    }
    while (n_streams) {
        struct stream *done = take_turns(cache, streams, n_streams);

        *done = streams[--n_streams];
    }
}
