#include "decoder/capture/chunks.h"

#include "decoder/capture/format.h"

#include <zstd.h>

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

const char *vt_chunks_read(sqlite3 *db, unsigned vcpu, vt_chunk_fn *fn, void *context)
{
    g_autoptr(ZSTD_DCtx) zstd = ZSTD_createDCtx();
    g_autoptr(GByteArray) bytes = g_byte_array_new();
    g_autoptr(sqlite3_stmt) select = NULL;
    int status = sqlite3_prepare_v2(db,
                                    "SELECT turn, joint, begin_tsc, end_tsc, data FROM chunks "
                                    "WHERE vcpu = ? ORDER BY turn, rowid",
                                    -1, &select, NULL);

    sqlite3_bind_int64(select, 1, vcpu);
    while (select && (status = sqlite3_step(select)) == SQLITE_ROW) {
        const void *packed = sqlite3_column_blob(select, 4);
        size_t packed_bytes = sqlite3_column_bytes(select, 4);
        unsigned long long size = ZSTD_getFrameContentSize(packed, packed_bytes);

        if (size > VT_CHUNK_MAX_BYTES)
            return "a chunk of trace has no valid header";
        g_byte_array_set_size(bytes, size);
        if (ZSTD_decompressDCtx(zstd, bytes->data, size, packed, packed_bytes) != size)
            return "a chunk of trace fails its checksum";

        struct vt_chunk chunk = {vcpu,
                                 sqlite3_column_int64(select, 0),
                                 sqlite3_column_int(select, 1),
                                 sqlite3_column_int64(select, 2),
                                 sqlite3_column_int64(select, 3),
                                 bytes->data,
                                 size};

        if (size)
            fn(context, &chunk);
    }
    return status == SQLITE_DONE ? NULL : sqlite3_errstr(status);
}
