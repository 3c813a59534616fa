#pragma once

/* Private to decoder/capture/: reading chunks in order. */

#include "decoder/capture/capture.h"
#include "decoder/capture/checksums.h"

/* A chunk whose bytes are still in the file. */
struct vt_stored_chunk {
    struct vt_chunk chunk;
    int64_t rowid;
    size_t index;      /* among its vCPU's */
    uint32_t checksum; /* of its frame, once it is loaded */
};

/* What it says that it expands to; 0 if it cannot be loaded. */
size_t vt_chunk_peek_bytes(sqlite3 *db, const struct vt_stored_chunk *stored);

/* A struct vt_stored_chunk for each of a vCPU's, in order. */
GArray *vt_chunks_list(struct vt_capture *capture, unsigned vcpu, GError **error);

/* Gives the chunk its bytes, with `spare_bytes` of room after them. The caller frees `*bytes`.
 * Returns NULL, or what is wrong with the file. */
const char *vt_chunk_load(sqlite3 *db, struct vt_stored_chunk *stored, size_t spare_bytes,
                          uint8_t **bytes);

/* Whether a chunk that is loaded has the frame that was written for its row, and not another. */
bool vt_chunk_is_in_place(const struct vt_capture *capture, const struct vt_stored_chunk *stored);

/* Calls `fn` for each chunk of a vCPU, in a file that is still being written. */
bool vt_chunks_read_back(sqlite3 *db, unsigned vcpu, vt_chunk_fn *fn, void *context);
