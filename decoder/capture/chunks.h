#pragma once

/* Private to decoder/capture/: the packed form of a chunk, and reading chunks in order. */

#include "decoder/error.h"
#include "decoder/pt/chunk.h"

#include <sqlite3.h>

G_DEFINE_AUTOPTR_CLEANUP_FUNC(sqlite3_stmt, sqlite3_finalize)

/* A floating row of the table `chunks`. */
GVariant *vt_chunk_pack(const struct vt_chunk *chunk);

/* Calls `fn` for each chunk of a vCPU. Returns NULL, or what is wrong with the file. */
const char *vt_chunks_read(sqlite3 *db, unsigned vcpu, vt_chunk_fn *fn, void *context);
