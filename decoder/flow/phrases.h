#pragma once

/* Private to the fast engine: its fast half.
 *
 * A trace repeats itself. What a packet does depends only on the engine's state, which we call a
 * spot, so each pair of a spot and some bytes, a phrase, is worked out once:
 *
 *     (spot, bytes) -> (the run of steps that they stand for, the next spot)
 *
 * Every branch packet becomes a phrase. A window of bytes that has come a few times becomes one
 * too, which then takes a dozen packets in a single lookup, without parsing them. */

struct vt_fast;

struct vt_phrases *vt_phrases_new(void);
void vt_phrases_free(struct vt_phrases *phrases);

/* Takes packets from a settled engine, up to one that needs vt_fast_step(). */
void vt_phrases_follow(struct vt_phrases *phrases, struct vt_fast *e);
