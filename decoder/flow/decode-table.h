#pragma once

/* Private to the fast engine: the states and entries that are known, which all threads share. */

#include "decoder/flow/arena.h"
#include "decoder/flow/block.h"
#include "decoder/flow/decode-cache.h"
#include "decoder/flow/index.h"

#include <emmintrin.h>

#define WINDOW_BYTES 32
#define VECTORS (WINDOW_BYTES / 16)

struct decoder_state {
    uint64_t ip, last_ip, tnt;
    struct vt_space *space, *kernel;
    uint8_t mode;
    bool is_on, in_event, compresses, in_guest;
};

struct key {
    union {
        __m128i vectors[VECTORS];
        uint64_t words[2 * VECTORS];
    }; /* zeros after its size */
    unsigned size_bytes;
};

/* In memory, its run follows. In a stream that compresses returns, so do the addresses that it
 * takes from the CPU's stack, the topmost first, and then those that it leaves there. */
struct cache_entry {
    __m128i vectors[VECTORS];
    const struct decoder_state *from, *to;
    uint8_t key_bytes, taken_bytes;
    uint8_t n_pops, n_pushes;
    bool is_on;        /* a copy from `to`, which is then never read */
    struct vt_run run; /* its counts are in the first cache line, and its steps after that */
};

struct vt_decode_cache {
    struct vt_index states, all;
    _Atomic size_t used_bytes;
    _Atomic uint16_t *candidates; /* bits of a hash, and in the lowest a count */

    GMutex lock; /* for adding */
    struct vt_arena arena;
};

static inline uint64_t hash_key(const struct decoder_state *state, const uint64_t *words)
{
    return vt_hash_pair(words[0] + words[2] * 5, words[1] + words[3] * 9 + (uintptr_t)state);
}

static inline uint64_t *returns_of(struct cache_entry *entry)
{
    return (uint64_t *)(entry->run.steps + entry->run.n_steps);
}

/* The state that equals `model`. NULL if it is new, and no memory is left. */
const struct decoder_state *vt_decode_table_state(struct vt_decode_cache *cache,
                                                  const struct decoder_state *model);

/* Counts a window that is no entry, and returns whether it should now become one. */
bool vt_decode_table_admits(struct vt_decode_cache *cache, uint64_t hash);

/* Adds an entry whose run is all of `runs`. NULL if no memory is left. */
struct cache_entry *vt_decode_table_add(struct vt_decode_cache *cache,
                                        const struct cache_entry *model, struct vt_run *const *runs,
                                        size_t n_runs, const uint64_t *returns);
