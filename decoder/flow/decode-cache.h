#pragma once

/* Private to the fast engine: its cache of what packets do.
 *
 * A trace repeats itself. What a packet does depends only on the decoder's state, so each pair of
 * a state and some bytes is worked out once, and kept as an entry:
 *
 *     (state, bytes) -> (the run of steps that they stand for, the next state)
 *
 * Every branch packet becomes an entry. A window of bytes that has come a few times becomes one
 * too, which then takes a dozen packets in a single lookup, without parsing them. */

struct vt_fast;

struct vt_decode_cache *vt_decode_cache_new(void);
void vt_decode_cache_free(struct vt_decode_cache *cache);

/* Runs each engine until its flow must pause, or its stream ends. It leaves out one that has only a
 * few bytes to go. */
void vt_decode_cache_follow(struct vt_decode_cache *cache, struct vt_fast *const *engines,
                            unsigned count);
