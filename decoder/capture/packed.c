#include "decoder/capture/packed.h"

#include "decoder/capture/checksums.h"
#include "decoder/capture/format.h"

#include <errno.h>
#include <unistd.h>
#include <zstd.h>

#define COMPRESSION_LEVEL 17

/* A small file must not stand for a huge one, since other limits follow a capture's size. */
#define MAX_RATIO 100
#define ANY_RATIO_BYTES (4u << 20)

G_DEFINE_AUTOPTR_CLEANUP_FUNC(ZSTD_CCtx, ZSTD_freeCCtx)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(sqlite3, sqlite3_close)

static bool is_within_limits(uint64_t plain_bytes, uint64_t frame_bytes)
{
    return plain_bytes <= CLAMP(MAX_RATIO * frame_bytes, ANY_RATIO_BYTES, VT_PACKED_MAX_BYTES);
}

/* NULL if it fails. */
static GBytes *compress_capture(const void *bytes, size_t size_bytes)
{
    g_autoptr(ZSTD_CCtx) zstd = ZSTD_createCCtx();
    size_t capacity = ZSTD_compressBound(size_bytes);
    g_autofree void *frame = g_malloc(capacity);

    ZSTD_CCtx_setParameter(zstd, ZSTD_c_compressionLevel, COMPRESSION_LEVEL);
    ZSTD_CCtx_setParameter(zstd, ZSTD_c_checksumFlag, 1);

    size_t size = ZSTD_compress2(zstd, frame, capacity, bytes, size_bytes);

    return ZSTD_isError(size) ? NULL : g_bytes_new_take(g_steal_pointer(&frame), size);
}

/* The file around a frame; NULL if it fails. */
static GBytes *wrap(GBytes *frame)
{
    g_autoptr(sqlite3) db = NULL;
    g_autoptr(sqlite3_stmt) insert = NULL;
    g_autofree char *schema = g_strdup_printf(
        "PRAGMA page_size = 512; PRAGMA application_id = %d; PRAGMA user_version = %d;"
        "CREATE TABLE " VT_PACKED_TABLE " (data)",
        VT_CAPTURE_APPLICATION_ID, VT_CAPTURE_VERSION);
    sqlite3_int64 size = 0;

    if (sqlite3_open(":memory:", &db) || sqlite3_exec(db, schema, NULL, NULL, NULL) ||
        sqlite3_prepare_v2(db, "INSERT INTO " VT_PACKED_TABLE " VALUES (?)", -1, &insert, NULL) ||
        sqlite3_bind_blob64(insert, 1, g_bytes_get_data(frame, NULL), g_bytes_get_size(frame),
                            SQLITE_STATIC) ||
        sqlite3_step(insert) != SQLITE_DONE)
        return NULL;

    void *bytes = sqlite3_serialize(db, "main", &size, 0);

    return bytes ? g_bytes_new_with_free_func(bytes, size, sqlite3_free, bytes) : NULL;
}

int vt_packed_write(int fd)
{
    off_t size = lseek(fd, 0, SEEK_END);

    if (size <= 0 || size > VT_PACKED_MAX_BYTES)
        return size < 0 ? errno : 0;

    g_autofree void *plain = g_malloc(size);

    if (pread(fd, plain, size, 0) != size)
        return EIO;

    g_autoptr(GBytes) frame = compress_capture(plain, size);
    g_autoptr(GBytes) file = frame ? wrap(frame) : NULL;

    if (!file)
        return ENOMEM;
    if (!is_within_limits(size, g_bytes_get_size(frame)))
        return 0;

    ssize_t written = pwrite(fd, g_bytes_get_data(file, NULL), g_bytes_get_size(file), 0);

    if (written < 0 || ftruncate(fd, written))
        return errno;
    return (size_t)written == g_bytes_get_size(file) ? 0 : ENOSPC;
}

bool vt_packed_is(sqlite3 *db)
{
    return sqlite3_table_column_metadata(db, "main", VT_PACKED_TABLE, NULL, NULL, NULL, NULL, NULL,
                                         NULL) == SQLITE_OK;
}

GBytes *vt_packed_read(sqlite3 *db)
{
    g_autoptr(sqlite3_stmt) select = NULL;

    if (sqlite3_prepare_v2(db, "SELECT data FROM " VT_PACKED_TABLE, -1, &select, NULL) ||
        sqlite3_step(select) != SQLITE_ROW)
        return NULL;

    const void *frame = sqlite3_column_blob(select, 0);
    size_t frame_bytes = sqlite3_column_bytes(select, 0);
    unsigned long long size = frame ? ZSTD_getFrameContentSize(frame, frame_bytes) : 0;

    if (!size || !is_within_limits(size, frame_bytes))
        return NULL;

    g_autofree void *plain = g_malloc(size);

    if (ZSTD_decompress(plain, size, frame, frame_bytes) != size)
        return NULL;
    return g_bytes_new_take(g_steal_pointer(&plain), size);
}
