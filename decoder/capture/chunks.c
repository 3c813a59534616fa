#include "decoder/capture/chunks.h"

#include <zstd.h>

#define FRAME_HEADER_MAX_BYTES 18 /* RFC 8878 */

#define TOO_LARGE "a chunk of trace does not keep to the limit of 64 MiB"

G_DEFINE_AUTOPTR_CLEANUP_FUNC(sqlite3_blob, sqlite3_blob_close)

/* A SELECT would be parsed for each chunk, which takes as long as decoding a small one. */
static int open_data(sqlite3 *db, const struct vt_stored_chunk *stored, sqlite3_blob **blob)
{
    return sqlite3_blob_open(db, "main", "chunks", "data", stored->rowid, false, blob);
}

size_t vt_chunk_peek_bytes(sqlite3 *db, const struct vt_stored_chunk *stored)
{
    g_autoptr(sqlite3_blob) blob = NULL;
    uint8_t header[FRAME_HEADER_MAX_BYTES] = {0};

    if (open_data(db, stored, &blob) == SQLITE_OK)
        sqlite3_blob_read(blob, header, MIN(sqlite3_blob_bytes(blob), (int)sizeof header), 0);

    unsigned long long size = ZSTD_getFrameContentSize(header, sizeof header);

    return size > VT_CHUNK_MAX_BYTES ? 0 : size;
}

static struct vt_stored_chunk chunk_of(sqlite3_stmt *row, size_t index)
{
    return (struct vt_stored_chunk){
        .chunk = {sqlite3_column_int64(row, 0), sqlite3_column_int64(row, 1),
                  sqlite3_column_int(row, 2), sqlite3_column_int64(row, 3),
                  sqlite3_column_int64(row, 4), NULL, 0},
        .rowid = sqlite3_column_int64(row, 5),
        .index = index};
}

static bool list_chunk(void *context, sqlite3_stmt *row)
{
    GArray *chunks = context;
    struct vt_stored_chunk stored = chunk_of(row, chunks->len);

    g_array_append_val(chunks, stored);
    return true;
}

GArray *vt_chunks_list(struct vt_capture *capture, unsigned vcpu, GError **error)
{
    g_autoptr(GArray) chunks = g_array_new(false, false, sizeof(struct vt_stored_chunk));

    return vt_capture_read_rows(capture, VT_TABLE_CHUNKS, vcpu, list_chunk, chunks, error)
               ? g_steal_pointer(&chunks)
               : NULL;
}

static void free_decompressor(void *zstd)
{
    ZSTD_freeDCtx(zstd);
}

/* Making one runs CPUID, which in a VM takes longer than unpacking a small chunk. */
static ZSTD_DCtx *thread_decompressor(void)
{
    static GPrivate key = G_PRIVATE_INIT(free_decompressor);

    if (!g_private_get(&key))
        g_private_set(&key, ZSTD_createDCtx());
    return g_private_get(&key);
}

const char *vt_chunk_load(sqlite3 *db, struct vt_stored_chunk *stored, size_t spare_bytes,
                          uint8_t **bytes)
{
    g_autoptr(sqlite3_blob) blob = NULL;
    int status = open_data(db, stored, &blob);
    size_t packed_bytes = sqlite3_blob_bytes(blob);

    if (packed_bytes > ZSTD_COMPRESSBOUND(VT_CHUNK_MAX_BYTES))
        return TOO_LARGE;

    g_autofree uint8_t *packed = g_malloc(packed_bytes);

    status = status ?: sqlite3_blob_read(blob, packed, (int)packed_bytes, 0);
    if (status)
        return status == SQLITE_ERROR ? "a chunk of trace is missing" : sqlite3_errstr(status);

    unsigned long long size = ZSTD_getFrameContentSize(packed, packed_bytes);

    if (size == ZSTD_CONTENTSIZE_ERROR)
        return "a chunk of trace has no valid header";
    if (size > VT_CHUNK_MAX_BYTES)
        return TOO_LARGE;
    stored->chunk.bytes = *bytes = g_malloc(size + spare_bytes);
    if (ZSTD_decompressDCtx(thread_decompressor(), *bytes, size, packed, packed_bytes) != size)
        return "a chunk of trace fails its checksum";
    stored->chunk.size_bytes = size;
    stored->checksum = vt_frame_checksum(packed, packed_bytes);
    return NULL;
}

bool vt_chunk_is_in_place(const struct vt_capture *capture, const struct vt_stored_chunk *stored)
{
    return !capture->checksums || vt_checksums_match_frame(capture->checksums, stored->chunk.vcpu,
                                                           stored->index, stored->checksum);
}

bool vt_chunks_read_back(sqlite3 *db, unsigned vcpu, vt_chunk_fn *fn, void *context)
{
    g_autoptr(GArray) chunks = g_array_new(false, false, sizeof(struct vt_stored_chunk));
    g_autoptr(sqlite3_stmt) select = NULL;
    int status = vt_table_select(db, VT_TABLE_CHUNKS, vcpu, &select);

    while (select && (status = sqlite3_step(select)) == SQLITE_ROW)
        list_chunk(chunks, select);
    for (unsigned i = 0; status == SQLITE_DONE && i < chunks->len; i++) {
        struct vt_stored_chunk *stored = &g_array_index(chunks, struct vt_stored_chunk, i);
        g_autofree uint8_t *bytes = NULL;

        if (vt_chunk_load(db, stored, 0, &bytes))
            return false;
        if (stored->chunk.size_bytes)
            fn(context, &stored->chunk);
    }
    return status == SQLITE_DONE;
}
