#include "decoder/capture/database.h"

#include "decoder/capture/packed.h"
#include "decoder/pt/chunk.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#define COPY_AGAIN "Copy it again from where it was recorded."
#define MAKE_ONE "Make one with 'virt-trace record' or 'virt-trace import'."

/* Progress is told after so many rows. */
#define PROGRESS_ROWS 4096

/* Offsets in the header (sqlite.org/fileformat.html, "The Database Header"). */
enum {
    PAGE_SIZE_AT = 16,
    CHANGE_COUNTER_AT = 24,
    PAGE_COUNT_AT = 28,
    USER_VERSION_AT = 60,
    APPLICATION_ID_AT = 68,
    HEADER_BYTES = 100
};

struct header {
    uint8_t bytes[HEADER_BYTES];
    uint64_t file_bytes;
};

bool vt_capture_fail_damaged(const struct vt_capture *capture, const char *why, GError **error)
{
    return vt_decoder_fail(error, "%s is damaged: %s.\n" COPY_AGAIN, capture->path, why);
}

static uint32_t big_endian(const uint8_t *bytes, unsigned size)
{
    return size ? big_endian(bytes, size - 1) << 8 | bytes[size - 1] : 0;
}

static bool read_header(const char *path, struct header *header, GError **error)
{
    struct stat status;
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    ssize_t got = fd < 0 || fstat(fd, &status) ? -1 : pread(fd, header->bytes, HEADER_BYTES, 0);
    int errnum = errno;

    if (fd >= 0)
        close(fd);

    g_autofree char *perf_data = g_build_filename(path, "data", NULL);
    bool is_perf_folder = got < 0 && g_file_test(perf_data, G_FILE_TEST_IS_REGULAR);

    if (got < 0 && !is_perf_folder)
        return vt_decoder_fail_file(error, "read", path, errnum);
    if (is_perf_folder || !memcmp(header->bytes, "PERFILE2", 8))
        return vt_decoder_fail(error,
                               "%s is not a capture, but a perf.data file.\n"
                               "Convert it: virt-trace import %s -o FILE.vtrace",
                               path, path);
    header->file_bytes = got < HEADER_BYTES ? got : status.st_size;
    return true;
}

/* By hand, to tell the causes apart. */
static bool check_header(const struct vt_capture *capture, const struct header *header,
                         GError **error)
{
    static const char magic[] = "SQLite format 3";
    const uint8_t *bytes = header->bytes;
    bool is_whole = header->file_bytes >= HEADER_BYTES;
    bool is_sqlite =
        header->file_bytes && !memcmp(bytes, magic, MIN(header->file_bytes, sizeof magic));
    int wrong_id_bits =
        __builtin_popcount(big_endian(bytes + APPLICATION_ID_AT, 4) ^ VT_CAPTURE_APPLICATION_ID);
    uint64_t page_bytes = big_endian(bytes + PAGE_SIZE_AT, 2);
    uint32_t version = big_endian(bytes + USER_VERSION_AT, 4);

    if (wrong_id_bits > 1 && (is_whole || !is_sqlite))
        return vt_decoder_fail(error, "%s is not a capture.\n" MAKE_ONE, capture->path);
    page_bytes = page_bytes == 1 ? 65536 : page_bytes;
    if (!is_whole || page_bytes * big_endian(bytes + PAGE_COUNT_AT, 4) > header->file_bytes)
        return vt_capture_fail_damaged(capture, "it is cut short", error);
    if (!is_sqlite || wrong_id_bits || !version)
        return vt_capture_fail_damaged(capture, "its header is invalid", error);
    if (version > VT_CAPTURE_VERSION)
        return vt_decoder_fail(error,
                               "%s has format version %u, and this virt-trace reads up to %d.\n"
                               "Upgrade virt-trace. If no later version wrote the file, it is "
                               "damaged: copy it again.",
                               capture->path, version, VT_CAPTURE_VERSION);
    return true;
}

/* Plain reads only: no function that a crafted schema could call, and no recursion. */
static int authorize(G_GNUC_UNUSED void *context, int action, G_GNUC_UNUSED const char *table,
                     G_GNUC_UNUSED const char *column, G_GNUC_UNUSED const char *database,
                     const char *view)
{
    return !view && (action == SQLITE_SELECT || action == SQLITE_READ) ? SQLITE_OK : SQLITE_DENY;
}

static int open_file(struct vt_capture *capture)
{
    g_autofree char *absolute = g_canonicalize_filename(capture->path, NULL);
    g_autofree char *escaped = g_uri_escape_string(absolute, "/", false);
    g_autofree char *uri = g_strdup_printf("file://%s?immutable=1", escaped);

    return sqlite3_open_v2(uri, &capture->db,
                           SQLITE_OPEN_READONLY | SQLITE_OPEN_URI | SQLITE_OPEN_FULLMUTEX, NULL);
}

static int open_bytes(struct vt_capture *capture, const void *bytes, size_t size_bytes)
{
    return sqlite3_open_v2(":memory:", &capture->db, SQLITE_OPEN_READWRITE | SQLITE_OPEN_FULLMUTEX,
                           NULL)
               ?: sqlite3_deserialize(capture->db, "main", (void *)bytes, size_bytes, size_bytes,
                                      SQLITE_DESERIALIZE_READONLY)
               ?: sqlite3_exec(capture->db, "PRAGMA temp_store = MEMORY", NULL, NULL, NULL);
}

static int stop_at_hidden(G_GNUC_UNUSED void *context, int n_columns, char **values,
                          G_GNUC_UNUSED char **names)
{
    return g_strcmp0(values[n_columns - 1], "0") != 0;
}

/* Their expressions are part of the schema, about which the authorizer is not asked. */
static bool has_computed_column(sqlite3 *db, const char *table)
{
    g_autofree char *sql = g_strdup_printf("PRAGMA table_xinfo(%s)", table);

    return sqlite3_exec(db, sql, stop_at_hidden, NULL, NULL) == SQLITE_ABORT;
}

static bool has_computed_columns(sqlite3 *db)
{
    for (int table = 0; table < VT_N_TABLES; table++)
        if (has_computed_column(db, vt_tables[table].name))
            return true;
    return has_computed_column(db, VT_CHECKSUMS_TABLE) || has_computed_column(db, VT_PACKED_TABLE);
}

/* `status` is that of opening it. */
static bool guard_database(struct vt_capture *capture, int status, GError **error)
{
    if (status != SQLITE_OK)
        return vt_capture_fail_damaged(capture, sqlite3_errstr(status), error);
    sqlite3_db_config(capture->db, SQLITE_DBCONFIG_DEFENSIVE, 1, NULL);
    sqlite3_db_config(capture->db, SQLITE_DBCONFIG_TRUSTED_SCHEMA, 0, NULL);
    sqlite3_db_config(capture->db, SQLITE_DBCONFIG_ENABLE_VIEW, 0, NULL);
    sqlite3_db_config(capture->db, SQLITE_DBCONFIG_ENABLE_TRIGGER, 0, NULL);
    sqlite3_drop_modules(capture->db, NULL);
    sqlite3_limit(capture->db, SQLITE_LIMIT_LENGTH, 2 * VT_CHUNK_MAX_BYTES);
    sqlite3_exec(capture->db, "PRAGMA cell_size_check = ON", NULL, NULL, NULL);
    if (has_computed_columns(capture->db))
        return vt_capture_fail_damaged(capture, "a table has a computed column", error);
    sqlite3_set_authorizer(capture->db, authorize, NULL);
    return true;
}

/* A file that has checksums is checked, whichever version its header gives. */
static bool load_checksums(struct vt_capture *capture, const struct header *header, GError **error)
{
    capture->checksums = vt_checksums_load(capture->db);
    return capture->checksums || big_endian(header->bytes + USER_VERSION_AT, 4) == 1 ||
           vt_capture_fail_damaged(capture, "its table '" VT_CHECKSUMS_TABLE "' cannot be read",
                                   error);
}

static bool open_plain_bytes(struct vt_capture *capture, const void *bytes, size_t size_bytes,
                             struct header *header, GError **error)
{
    *header = (struct header){.file_bytes = size_bytes};
    if (size_bytes)
        memcpy(header->bytes, bytes, MIN(size_bytes, HEADER_BYTES));
    return check_header(capture, header, error) &&
           guard_database(capture, open_bytes(capture, bytes, size_bytes), error);
}

/* Replaces the database and the header of a packed file with those of the capture within. */
static bool unpack(struct vt_capture *capture, struct header *header, GError **error)
{
    if (!vt_packed_is(capture->db))
        return true;
    capture->unpacked = vt_packed_read(capture->db);
    if (!capture->unpacked)
        return vt_capture_fail_damaged(capture, "it cannot be unpacked", error);
    g_clear_pointer(&capture->db, sqlite3_close);
    return open_plain_bytes(capture, g_bytes_get_data(capture->unpacked, NULL),
                            g_bytes_get_size(capture->unpacked), header, error);
}

bool vt_database_open(struct vt_capture *capture, GError **error)
{
    struct header header = {0};

    if (!read_header(capture->path, &header, error) || !check_header(capture, &header, error) ||
        !guard_database(capture, open_file(capture), error) || !unpack(capture, &header, error))
        return false;
    /* The writer commits once. SQLite counts each later commit, and a failing disk does not. */
    capture->was_rewritten = big_endian(header.bytes + CHANGE_COUNTER_AT, 4) > 1;
    return load_checksums(capture, &header, error);
}

bool vt_database_open_bytes(struct vt_capture *capture, const void *bytes, size_t size_bytes,
                            GError **error)
{
    struct header header;

    return open_plain_bytes(capture, bytes, size_bytes, &header, error) &&
           unpack(capture, &header, error) && load_checksums(capture, &header, error);
}

bool vt_database_mismatch(struct vt_capture *capture, enum vt_table table, GError **error)
{
    g_autofree char *why =
        g_strdup_printf("its table '%s' fails its checksum", vt_tables[table].name);

    if (!capture->was_rewritten)
        return vt_capture_fail_damaged(capture, why, error);

    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&capture->damage_lock);

    if (!capture->damage) {
        capture->damage = g_strdup_printf(
            "the capture is damaged or was edited: %s, so the answer may be wrong. " COPY_AGAIN,
            why);
        g_ptr_array_add(capture->warnings, g_strdup(capture->damage));
    }
    return true;
}

/* `status` is SQLITE_ROW if a row was refused. */
static bool fail_reading(const struct vt_capture *capture, enum vt_table table, int status,
                         GError **error)
{
    if (capture->vcpus->len > VT_MAX_VCPUS)
        return vt_capture_fail_damaged(
            capture, "it has more than " G_STRINGIFY(VT_MAX_VCPUS) " vCPUs", error);

    g_autofree char *why =
        g_strdup_printf("its table '%s' cannot be read (%s)", vt_tables[table].name,
                        status == SQLITE_ROW ? "a row is invalid" : sqlite3_errstr(status));

    return vt_capture_fail_damaged(capture, why, error);
}

static bool check_sum(struct vt_capture *capture, enum vt_table table, int64_t vcpu,
                      struct vt_sum *sum, GError **error)
{
    return !capture->checksums || vt_checksums_match(capture->checksums, table, vcpu, sum) ||
           vt_database_mismatch(capture, table, error);
}

/* Whether the file has no such table, and no checksum says that it should. */
static bool is_left_out(const struct vt_capture *capture, enum vt_table table)
{
    return vt_tables[table].is_since_format_2 &&
           sqlite3_table_column_metadata(capture->db, "main", vt_tables[table].name, NULL, NULL,
                                         NULL, NULL, NULL, NULL) == SQLITE_ERROR &&
           (!capture->checksums ||
            vt_checksums_match(capture->checksums, table, VT_ALL_VCPUS, &(struct vt_sum){0}));
}

/* As the writer numbers them. */
static uint64_t estimate_rows(sqlite3 *db, enum vt_table table)
{
    g_autofree char *sql =
        g_strdup_printf("SELECT rowid FROM %s ORDER BY rowid DESC LIMIT 1", vt_tables[table].name);
    g_autoptr(sqlite3_stmt) select = NULL;

    sqlite3_prepare_v2(db, sql, -1, &select, NULL);
    return select && sqlite3_step(select) == SQLITE_ROW
               ? CLAMP(sqlite3_column_int64(select, 0), 0, INT32_MAX)
               : 0;
}

static struct vt_vcpu_rows *group_rows(struct vt_capture *capture, enum vt_table table,
                                       GError **error)
{
    g_autoptr(vt_vcpu_rows) rows = vt_vcpu_rows_new(table, capture->vcpus, capture->checksums);
    g_autoptr(sqlite3_stmt) select = NULL;

    if (is_left_out(capture, table))
        return g_steal_pointer(&rows);

    const struct vt_capture_progress *progress = &capture->progress;
    uint64_t total = progress->fn ? estimate_rows(capture->db, table) : 0;
    int status = vt_table_select(capture->db, table, VT_ALL_VCPUS, &select);

    for (uint64_t done = 1; select && (status = sqlite3_step(select)) == SQLITE_ROW; done++) {
        vt_vcpu_rows_add(rows, select);
        if (done % PROGRESS_ROWS == 0 && done < total)
            progress->fn(progress->context, done, total);
    }
    if (total > PROGRESS_ROWS)
        progress->fn(progress->context, total, total);
    return status == SQLITE_DONE || fail_reading(capture, table, status, error)
               ? g_steal_pointer(&rows)
               : NULL;
}

bool vt_database_start_rows(struct vt_capture *capture, enum vt_table table, unsigned vcpu,
                            struct vt_row_cursor *cursor, GError **error)
{
    g_mutex_lock(&capture->grouping_lock);

    const struct vt_vcpu_rows *rows = capture->grouped[table] =
        capture->grouped[table] ?: group_rows(capture, table, error);

    g_mutex_unlock(&capture->grouping_lock);
    if (!rows)
        return false;

    struct vt_sum sum = vt_vcpu_rows_sum(rows, vcpu);

    vt_row_cursor_init(cursor, rows, vcpu);
    return check_sum(capture, table, vcpu, &sum, error);
}

static bool read_grouped_rows(struct vt_capture *capture, enum vt_table table, unsigned vcpu,
                              vt_capture_row_fn *fn, void *context, GError **error)
{
    g_auto(vt_row_cursor) cursor = {0};
    g_autoptr(sqlite3_stmt) row = NULL;

    if (!vt_database_start_rows(capture, table, vcpu, &cursor, error))
        return false;
    while (vt_row_cursor_next(&cursor)) {
        row = row ?: vt_row_cursor_prepare(&cursor, capture->db);

        int status = row ? vt_row_cursor_replay(&cursor, row) : SQLITE_NOMEM;

        if (status != SQLITE_ROW || !fn(context, row))
            return fail_reading(capture, table, status, error);
    }
    return true;
}

bool vt_capture_read_rows(struct vt_capture *capture, enum vt_table table, int64_t vcpu,
                          vt_capture_row_fn *fn, void *context, GError **error)
{
    if (vcpu >= 0 && !vt_tables[table].index)
        return read_grouped_rows(capture, table, vcpu, fn, context, error);
    if (is_left_out(capture, table))
        return true;

    g_autoptr(sqlite3_stmt) select = NULL;
    struct vt_sum sum = {0};
    int status = vt_table_select(capture->db, table, vcpu, &select);

    while (select && (status = sqlite3_step(select)) == SQLITE_ROW) {
        if (capture->checksums)
            vt_sum_add_row(&sum, table, select);
        if (!fn(context, select))
            break;
    }
    return status == SQLITE_DONE ? check_sum(capture, table, vcpu, &sum, error)
                                 : fail_reading(capture, table, status, error);
}
