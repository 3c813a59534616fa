#pragma once

/* Decodes for a consumer that needs each block only once.
 *
 * Without return compression, the packets from one TIP to the next run the same blocks whenever
 * they come at the same IP, and the TIP says where the flow goes on. So a segment that has come
 * before is passed over after one lookup, which no other waits for. The fast engine decodes all the
 * rest, and always what has a landmark, an error or a change of space. */

#include "decoder/flow/flow.h"

/* What one thread has seen of one codebook. It takes at most VT_SEEN_MAX_BYTES. */
typedef struct vt_seen vt_seen;

#define VT_SEEN_MAX_BYTES (8u << 20)

struct vt_seen *vt_seen_new(struct vt_codebook *book);
void vt_seen_free(struct vt_seen *seen);

/* Fills the batch with a chunk's whole flow, less blocks that it has given before. Marked runs, and
 * the times of the stretches around them, are as vt_flow_read() gives them. Other stretches may be
 * joined, and counts of instructions mean nothing.
 * Returns false if the chunk has CYCs or compressed returns, or too much that is new for one batch.
 * The caller must then drop the batch and decode the chunk as usual. The arguments are those of
 * vt_flow_new(). */
bool vt_seen_read(struct vt_seen *seen, const struct vt_chunk *chunk, uint8_t *room,
                  const struct vt_chunk *next, struct vt_batch *batch);
