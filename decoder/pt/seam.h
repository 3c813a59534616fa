#pragma once

/* Where a chunk runs on into the next, the next one's PSB+ says how far it got. */

#include "decoder/pt/chunk.h"
#include "decoder/pt/psb.h"

#define VT_SEAM_MAX_BYTES (VT_PSB_PLUS_MAX_BYTES + 32)

struct vt_seam {
    size_t size_bytes; /* of the PSB+; 0 if the chunk does not run on from another */
    bool is_on;
    uint64_t ip;
};

/* The seam at the start of a chunk. */
struct vt_seam vt_seam_read(const struct vt_chunk *chunk);

/* Writes what makes the chunk before `next` a whole stream: that PSB+, and an end of tracing at its
 * IP. Returns the size. */
size_t vt_seam_close(const struct vt_seam *seam, const struct vt_chunk *next, uint8_t *out);
