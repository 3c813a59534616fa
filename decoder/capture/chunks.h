#pragma once

/* Private to decoder/capture/: the packed form of a chunk, and reading chunks in order. */

#include "decoder/error.h"
#include "decoder/pt/chunk.h"

#include <sqlite3.h>

G_DEFINE_AUTOPTR_CLEANUP_FUNC(sqlite3_stmt, sqlite3_finalize)

/* A floating row of the table `chunks`. */
GVariant *vt_chunk_pack(const struct vt_chunk *chunk);

/* A chunk whose bytes are still in the file. */
struct vt_stored_chunk {
    struct vt_chunk chunk;
    int64_t rowid;
};

/* What it says that it expands to; 0 if it cannot be loaded. */
size_t vt_chunk_peek_bytes(sqlite3 *db, const struct vt_stored_chunk *stored);

/* These return NULL, or what is wrong with the file. */

/* Appends a struct vt_stored_chunk for each of a vCPU's, in order. */
const char *vt_chunks_list(sqlite3 *db, unsigned vcpu, GArray *chunks);

/* Gives the chunk its bytes, with `spare_bytes` of room after them. The caller frees `*bytes`. */
const char *vt_chunk_load(sqlite3 *db, struct vt_stored_chunk *stored, size_t spare_bytes,
                          uint8_t **bytes);

/* Calls `fn` for each chunk of a vCPU. */
const char *vt_chunks_read(sqlite3 *db, unsigned vcpu, vt_chunk_fn *fn, void *context);
