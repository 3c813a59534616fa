#include "decoder/capture/chunks.h"

#include <zstd.h>

#define FRAME_HEADER_MAX_BYTES 18 /* RFC 8878 */

G_DEFINE_AUTOPTR_CLEANUP_FUNC(sqlite3_blob, sqlite3_blob_close)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ZSTD_CCtx, ZSTD_freeCCtx)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ZSTD_DCtx, ZSTD_freeDCtx)

GVariant *vt_chunk_pack(const struct vt_chunk *chunk)
{
    g_autoptr(ZSTD_CCtx) zstd = ZSTD_createCCtx();
    size_t capacity = ZSTD_compressBound(chunk->size_bytes);
    void *packed = g_malloc(capacity);

    ZSTD_CCtx_setParameter(zstd, ZSTD_c_compressionLevel, 1);
    ZSTD_CCtx_setParameter(zstd, ZSTD_c_checksumFlag, 1);

    size_t size = ZSTD_compress2(zstd, packed, capacity, chunk->bytes, chunk->size_bytes);

    g_assert(!ZSTD_isError(size));
    return g_variant_new(
        "(xtxtt@ay)", (int64_t)chunk->vcpu, chunk->turn, (int64_t)chunk->joint, chunk->begin_tsc,
        chunk->end_tsc,
        g_variant_new_from_data(G_VARIANT_TYPE_BYTESTRING, packed, size, true, g_free, packed));
}

size_t vt_chunk_peek_bytes(sqlite3 *db, const struct vt_stored_chunk *stored)
{
    g_autoptr(sqlite3_blob) blob = NULL;
    uint8_t header[FRAME_HEADER_MAX_BYTES] = {0};

    if (sqlite3_blob_open(db, "main", "chunks", "data", stored->rowid, false, &blob) == SQLITE_OK)
        sqlite3_blob_read(blob, header, MIN(sqlite3_blob_bytes(blob), (int)sizeof header), 0);

    unsigned long long size = ZSTD_getFrameContentSize(header, sizeof header);

    return size > VT_CHUNK_MAX_BYTES ? 0 : size;
}

const char *vt_chunks_list(sqlite3 *db, unsigned vcpu, GArray *chunks)
{
    g_autoptr(sqlite3_stmt) select = NULL;
    int status = sqlite3_prepare_v2(db,
                                    "SELECT turn, joint, begin_tsc, end_tsc, rowid FROM chunks "
                                    "WHERE vcpu = ? ORDER BY turn, rowid",
                                    -1, &select, NULL);

    sqlite3_bind_int64(select, 1, vcpu);
    while (select && (status = sqlite3_step(select)) == SQLITE_ROW) {
        struct vt_stored_chunk stored = {
            {vcpu, sqlite3_column_int64(select, 0), sqlite3_column_int(select, 1),
             sqlite3_column_int64(select, 2), sqlite3_column_int64(select, 3), NULL, 0},
            sqlite3_column_int64(select, 4)};

        g_array_append_val(chunks, stored);
    }
    return status == SQLITE_DONE ? NULL : sqlite3_errstr(status);
}

const char *vt_chunk_load(sqlite3 *db, struct vt_stored_chunk *stored, size_t spare_bytes,
                          uint8_t **bytes)
{
    g_autoptr(ZSTD_DCtx) zstd = ZSTD_createDCtx();
    g_autoptr(sqlite3_stmt) select = NULL;
    int status =
        sqlite3_prepare_v2(db, "SELECT data FROM chunks WHERE rowid = ?", -1, &select, NULL);

    sqlite3_bind_int64(select, 1, stored->rowid);
    if (!select || (status = sqlite3_step(select)) != SQLITE_ROW)
        return sqlite3_errstr(status);

    const void *packed = sqlite3_column_blob(select, 0);
    size_t packed_bytes = sqlite3_column_bytes(select, 0);
    unsigned long long size = ZSTD_getFrameContentSize(packed, packed_bytes);

    if (size == ZSTD_CONTENTSIZE_ERROR)
        return "a chunk of trace has no valid header";
    if (size > VT_CHUNK_MAX_BYTES)
        return "a chunk of trace does not keep to the limit of 64 MiB";
    stored->chunk.bytes = *bytes = g_malloc(size + spare_bytes);
    if (ZSTD_decompressDCtx(zstd, *bytes, size, packed, packed_bytes) != size)
        return "a chunk of trace fails its checksum";
    stored->chunk.size_bytes = size;
    return NULL;
}

const char *vt_chunks_read(sqlite3 *db, unsigned vcpu, vt_chunk_fn *fn, void *context)
{
    g_autoptr(GArray) chunks = g_array_new(false, false, sizeof(struct vt_stored_chunk));
    const char *fault = vt_chunks_list(db, vcpu, chunks);

    for (unsigned i = 0; !fault && i < chunks->len; i++) {
        struct vt_stored_chunk *stored = &g_array_index(chunks, struct vt_stored_chunk, i);
        g_autofree uint8_t *bytes = NULL;

        fault = vt_chunk_load(db, stored, 0, &bytes);
        if (stored->chunk.size_bytes)
            fn(context, &stored->chunk);
    }
    return fault;
}
