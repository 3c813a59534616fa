#include "decoder/capture/writer.h"

#include "decoder/capture/chunks.h"
#include "decoder/capture/event-block.h"
#include "decoder/capture/packed.h"
#include "decoder/file.h"
#include "decoder/text.h"

#include <errno.h>
#include <fcntl.h>
#include <glib/gstdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>
#include <zstd.h>

#define MAX_WARNINGS 64

/* What SQLite adds to a row, at most. */
#define ROW_BYTES 56

/* All of a row of `waits`, at most. */
#define WAIT_BYTES 44

G_STATIC_ASSERT(VT_WRITER_EVENT_BYTES_PER_VCPU >= VT_EVENT_BLOCK_MAX_BYTES);

/* Sixteenths of a limit: at which the window should end, and trace, waits, host events, code and
 * the profile are dropped. */
enum {
    FULL_AT = 9,
    NO_TRACE_AT = 11,
    NO_WAITS_AT = 12,
    NO_EVENTS_AT = 13,
    NO_CODE_AT = 14,
    NO_PROFILE_AT = 15
};

/* Sixteenths that trace may take, where room is kept for host events. */
#define TRACE_PART 6

struct vt_writer {
    char *path, *temporary_path;
    int fd;
    GMutex lock;
    sqlite3 *db;
    sqlite3_stmt *inserts[VT_N_TABLES];
    GMutex packers_lock;
    GHashTable *packers; /* struct vt_event_packer, by vCPU */
    GPtrArray *warnings;
    GHashTable *frames; /* the checksum of each chunk's, by rowid */
    bool is_copy;       /* it has the original's checksums, but for those of `meta` */
    _Atomic int errnum;
    int status; /* SQLite's, if that is the cause of `errnum` */

    _Atomic uint64_t limit_bytes; /* 0 if there is none */
    _Atomic uint64_t trace_bytes, plain_trace_bytes;
    _Atomic bool keeps_room_for_events, has_used_trace_part;
    _Atomic uint64_t used_bytes;
    _Atomic bool drops_trace, drops_waits, drops_code;
    uint64_t dropped_since_tsc, dropped_until_tsc; /* of the waits */

    vt_profile_fn *make_profile; /* may be NULL */
    void *profile_context;
    bool packs;
};

static void check(struct vt_writer *writer, int status)
{
    if (writer->errnum || status == SQLITE_OK || status == SQLITE_DONE)
        return;

    int errnum = 0;

    if (writer->db)
        sqlite3_file_control(writer->db, NULL, SQLITE_FCNTL_LAST_ERRNO, &errnum);
    writer->status = status;
    writer->errnum = status == SQLITE_FULL ? ENOSPC : errnum ?: EIO;
}

G_GNUC_PRINTF(2, 3) static void execute(struct vt_writer *writer, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    g_autofree char *sql = g_strdup_vprintf(format, args);
    va_end(args);

    if (!writer->errnum)
        check(writer, sqlite3_exec(writer->db, sql, NULL, NULL, NULL));
}

static void create_table(struct vt_writer *writer, enum vt_table table)
{
    const struct vt_table_format *format = &vt_tables[table];
    g_autoptr(GString) insert = g_string_new(NULL);

    execute(writer, "CREATE TABLE %s (%s)", format->name, format->columns);
    if (format->index)
        execute(writer, "CREATE INDEX %s_in_order ON %s (%s)", format->name, format->name,
                format->index);
    g_string_printf(insert, "INSERT INTO %s VALUES (?", format->name);
    for (size_t i = 1; i < g_variant_type_n_items(G_VARIANT_TYPE(format->row_type)); i++)
        g_string_append(insert, ", ?");
    g_string_append(insert, ")");
    check(writer, sqlite3_prepare_v2(writer->db, insert->str, -1, &writer->inserts[table], NULL));
}

struct vt_writer *vt_writer_create(const char *path, GError **error)
{
    g_autoptr(vt_writer) writer = g_new0(struct vt_writer, 1);

    g_mutex_init(&writer->lock);
    g_mutex_init(&writer->packers_lock);
    writer->packers = g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)vt_event_packer_free);
    writer->path = g_strdup(path);
    writer->dropped_since_tsc = UINT64_MAX;
    writer->warnings = g_ptr_array_new_with_free_func(g_free);
    writer->frames = g_hash_table_new(NULL, NULL);
    writer->fd = vt_file_begin(path, &writer->temporary_path, error);
    if (writer->fd < 0)
        return NULL;

    /* Nobody else opens it before the rename, so it needs neither locks nor a journal. All is one
     * transaction, by which a reader tells that nobody has edited the file. */
    check(writer, sqlite3_open_v2(writer->temporary_path, &writer->db,
                                  SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX, "unix-none"));
    execute(writer,
            "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA secure_delete = ON;"
            "BEGIN; PRAGMA application_id = %d; PRAGMA user_version = %d",
            VT_CAPTURE_APPLICATION_ID, VT_CAPTURE_VERSION);
    for (int table = 0; table < VT_N_TABLES; table++)
        create_table(writer, table);
    execute(writer, "CREATE TABLE " VT_CHECKSUMS_TABLE " (" VT_CHECKSUMS_COLUMNS ")");
    if (writer->errnum) {
        vt_decoder_fail_file(error, "write", path, writer->errnum);
        return NULL;
    }
    return g_steal_pointer(&writer);
}

bool vt_writer_reserve(struct vt_writer *writer, uint64_t limit_bytes, GError **error)
{
    if (fallocate(writer->fd, FALLOC_FL_KEEP_SIZE, 0, limit_bytes) && errno != EOPNOTSUPP)
        return vt_decoder_fail_file(error, "write", writer->path, errno);
    writer->limit_bytes = limit_bytes;
    return true;
}

static bool would_pass(const struct vt_writer *writer, uint64_t more_bytes, unsigned sixteenths)
{
    return writer->limit_bytes &&
           writer->used_bytes + more_bytes > writer->limit_bytes / 16 * sixteenths;
}

bool vt_writer_is_full(const struct vt_writer *writer)
{
    return would_pass(writer, 0, FULL_AT) || writer->drops_trace;
}

void vt_writer_keep_room_for_events(struct vt_writer *writer)
{
    writer->keeps_room_for_events = true;
}

static uint64_t most_trace_bytes(const struct vt_writer *writer)
{
    return writer->limit_bytes && writer->keeps_room_for_events
               ? writer->limit_bytes / 16 * TRACE_PART
               : UINT64_MAX;
}

struct vt_writer_usage vt_writer_usage(const struct vt_writer *writer)
{
    struct vt_writer_usage usage = {.limit_bytes = writer->limit_bytes,
                                    .used_bytes = writer->used_bytes,
                                    .trace_bytes = writer->trace_bytes,
                                    .plain_trace_bytes = writer->plain_trace_bytes,
                                    .most_trace_bytes = most_trace_bytes(writer),
                                    .has_dropped_trace = writer->drops_trace};
    uint64_t full_bytes = usage.limit_bytes / 16 * FULL_AT;
    struct statvfs disk;

    if (usage.limit_bytes)
        usage.room_bytes = full_bytes - MIN(usage.used_bytes, full_bytes);
    else if (!fstatvfs(writer->fd, &disk) && disk.f_blocks)
        usage.room_bytes = disk.f_bavail * disk.f_frsize;
    else
        usage.room_bytes = INT64_MAX;
    return usage;
}

uint64_t vt_writer_limit_for(uint64_t window_bytes)
{
    return (window_bytes / FULL_AT + 1) * 16;
}

/* Once some trace has been dropped, so is all that follows. */
static bool has_room_for_trace(struct vt_writer *writer, uint64_t size_bytes)
{
    if (writer->trace_bytes + size_bytes > most_trace_bytes(writer))
        writer->has_used_trace_part = true;
    if (writer->has_used_trace_part)
        return false;
    if (would_pass(writer, size_bytes, NO_TRACE_AT))
        writer->drops_trace = true;
    return !writer->drops_trace;
}

static void close_database(struct vt_writer *writer)
{
    for (int table = 0; table < VT_N_TABLES; table++)
        g_clear_pointer(&writer->inserts[table], sqlite3_finalize);
    g_clear_pointer(&writer->db, sqlite3_close);
}

void vt_writer_free(struct vt_writer *writer)
{
    close_database(writer);
    if (writer->fd >= 0)
        close(writer->fd);
    if (writer->temporary_path)
        unlink(writer->temporary_path);
    g_mutex_clear(&writer->lock);
    g_mutex_clear(&writer->packers_lock);
    g_hash_table_unref(writer->packers);
    g_ptr_array_unref(writer->warnings);
    g_hash_table_unref(writer->frames);
    g_free(writer->temporary_path);
    g_free(writer->path);
    g_free(writer);
}

static void bind_value(sqlite3_stmt *insert, int column, GVariant *value)
{
    g_autoptr(GVariant) inner = NULL;

    switch (g_variant_classify(value)) {
    case G_VARIANT_CLASS_INT64:
        sqlite3_bind_int64(insert, column, g_variant_get_int64(value));
        break;
    case G_VARIANT_CLASS_UINT64:
        sqlite3_bind_int64(insert, column, g_variant_get_uint64(value));
        break;
    case G_VARIANT_CLASS_STRING:
        sqlite3_bind_text(insert, column, g_variant_get_string(value, NULL), -1, SQLITE_TRANSIENT);
        break;
    case G_VARIANT_CLASS_ARRAY:
        sqlite3_bind_blob64(insert, column, g_variant_get_data(value), g_variant_get_size(value),
                            SQLITE_TRANSIENT);
        break;
    default:
        inner = g_variant_n_children(value) ? g_variant_get_child_value(value, 0) : NULL;
        if (inner)
            bind_value(insert, column, inner);
    }
}

/* Kept from the moment of writing, so that the commit need not read the trace again. */
static void note_frame(struct vt_writer *writer, GVariant *chunk)
{
    g_autoptr(GVariant) data = g_variant_get_child_value(chunk, g_variant_n_children(chunk) - 1);
    uint32_t checksum = vt_frame_checksum(g_variant_get_data(data), g_variant_get_size(data));

    g_hash_table_insert(writer->frames, (void *)(intptr_t)sqlite3_last_insert_rowid(writer->db),
                        GUINT_TO_POINTER(checksum));
    writer->trace_bytes += g_variant_get_size(chunk);
    writer->plain_trace_bytes +=
        ZSTD_getFrameContentSize(g_variant_get_data(data), g_variant_get_size(data));
}

void vt_writer_add_row(void *pointer, enum vt_table table, GVariant *row)
{
    struct vt_writer *writer = pointer;
    G_GNUC_UNUSED g_autoptr(GVariant) owned = g_variant_ref_sink(row);
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&writer->lock);
    sqlite3_stmt *insert = writer->inserts[table];

    if (table == VT_TABLE_WARNINGS) {
        const char *text;

        if (writer->warnings->len == MAX_WARNINGS)
            return;
        g_variant_get(row, "(&s)", &text);
        g_ptr_array_add(writer->warnings, vt_printable(text));
    }
    if (table < VT_TABLE_WARNINGS && would_pass(writer, g_variant_get_size(row), NO_CODE_AT))
        writer->drops_code = true;
    if (writer->errnum || (table < VT_TABLE_WARNINGS && writer->drops_code))
        return;
    writer->used_bytes += g_variant_get_size(row) + ROW_BYTES;
    for (size_t i = 0; i < g_variant_n_children(row); i++) {
        g_autoptr(GVariant) value = g_variant_get_child_value(row, i);

        bind_value(insert, i + 1, value);
    }
    check(writer, sqlite3_step(insert));
    sqlite3_reset(insert);
    sqlite3_clear_bindings(insert);
    if (table == VT_TABLE_CHUNKS)
        note_frame(writer, row);
}

void vt_writer_add_chunk(void *writer, const struct vt_chunk *chunk)
{
    g_autoptr(vt_chunk_packer) packer = vt_chunk_packer_new(false);

    vt_writer_add_packed_chunk(writer, chunk, vt_chunk_packer_pack(packer, chunk));
}

void vt_writer_add_packed_chunk(struct vt_writer *writer, const struct vt_chunk *chunk,
                                GVariant *packed)
{
    g_autoptr(GVariant) row = g_variant_ref_sink(packed);

    if (has_room_for_trace(writer, g_variant_get_size(row)))
        vt_writer_add_row(writer, VT_TABLE_CHUNKS, row);
    else
        vt_writer_add_gap(writer, chunk->vcpu, VT_GAP_STORE_FULL, chunk->begin_tsc, chunk->end_tsc);
}

static struct vt_event_packer *packer_of(struct vt_writer *writer, unsigned vcpu)
{
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&writer->packers_lock);
    struct vt_event_packer *packer = g_hash_table_lookup(writer->packers, GUINT_TO_POINTER(vcpu));

    if (!packer)
        g_hash_table_insert(writer->packers, GUINT_TO_POINTER(vcpu),
                            packer = vt_event_packer_new());
    return packer;
}

/* A block counts against the limit as it is, until it has been compressed. */
static void store_block(struct vt_writer *writer, unsigned vcpu, struct vt_event_packer *packer)
{
    size_t counted_bytes = vt_event_packer_bytes(packer);

    if (!counted_bytes)
        return;

    GVariant *row = vt_event_packer_take_row(packer, vcpu);

    writer->used_bytes -= counted_bytes;
    vt_writer_add_row(writer, VT_TABLE_EVENT_BLOCKS, row);
}

static void store_last_block(void *vcpu, void *packer, void *writer)
{
    store_block(writer, GPOINTER_TO_UINT(vcpu), packer);
}

void vt_writer_add_events(struct vt_writer *writer, unsigned vcpu,
                          const struct vt_capture_event *events, size_t count)
{
    struct vt_event_packer *packer = packer_of(writer, vcpu);

    for (const struct vt_capture_event *end = events + count; events < end;) {
        size_t left = end - events, before_bytes = vt_event_packer_bytes(packer);

        if (would_pass(writer, MIN(left * VT_EVENT_MAX_BYTES, VT_EVENT_BLOCK_MAX_BYTES),
                       NO_EVENTS_AT)) {
            writer->drops_trace = true;
            vt_writer_add_gap(writer, vcpu, VT_GAP_HOST_EVENTS, events->tsc, end[-1].tsc);
            return;
        }
        events += vt_event_packer_add(packer, events, left);
        writer->used_bytes += vt_event_packer_bytes(packer) - before_bytes;
        if (events < end)
            store_block(writer, vcpu, packer);
    }
}

/* Without a GVariant for each: every wake-up of a vCPU makes one. */
void vt_writer_add_waits(struct vt_writer *writer, unsigned vcpu,
                         const struct vt_capture_wait *waits, size_t count)
{
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&writer->lock);
    sqlite3_stmt *insert = writer->inserts[VT_TABLE_WAITS];

    if (!count)
        return;
    if (writer->drops_waits || would_pass(writer, count * WAIT_BYTES, NO_WAITS_AT)) {
        writer->drops_waits = true;
        writer->dropped_since_tsc = MIN(writer->dropped_since_tsc, waits[0].begin_tsc);
        writer->dropped_until_tsc = MAX(writer->dropped_until_tsc, waits[count - 1].end_tsc);
        return;
    }
    writer->used_bytes += count * WAIT_BYTES;
    for (size_t i = 0; i < count && !writer->errnum; i++) {
        sqlite3_bind_int64(insert, 1, vcpu);
        sqlite3_bind_int64(insert, 2, waits[i].begin_tsc);
        sqlite3_bind_int64(insert, 3, waits[i].end_tsc);
        sqlite3_bind_int(insert, 4, waits[i].cpu);
        if (waits[i].holder >= 0)
            sqlite3_bind_int(insert, 5, waits[i].holder);
        check(writer, sqlite3_step(insert));
        sqlite3_reset(insert);
        sqlite3_clear_bindings(insert);
    }
}

static void add_reading(struct vt_writer *writer, const char *subject, const char *name,
                        uint64_t value)
{
    vt_writer_add_row(writer, VT_TABLE_READINGS,
                      g_variant_new(VT_ROW_READINGS, false, INT64_C(0), subject, name, value));
}

void vt_writer_note_missing_waits(struct vt_writer *writer, const char *cause, uint64_t since_tsc,
                                  uint64_t until_tsc)
{
    add_reading(writer, cause, VT_READING_WAITS_MISSING_SINCE_TSC, since_tsc);
    add_reading(writer, cause, VT_READING_WAITS_MISSING_UNTIL_TSC, until_tsc);
}

static void merged_holder(sqlite3_context *call, G_GNUC_UNUSED int n_values, sqlite3_value **values)
{
    const int *ids = sqlite3_user_data(call);

    if (sqlite3_value_type(values[0]) != SQLITE_NULL)
        sqlite3_result_int(call, ids[sqlite3_value_int(values[0])]);
}

void vt_writer_merge_holders(struct vt_writer *writer, const int *ids)
{
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&writer->lock);

    check(writer, sqlite3_create_function(writer->db, "merged", 1, SQLITE_UTF8, (void *)ids,
                                          merged_holder, NULL, NULL));
    /* The sums have negative holders until the rows that they replace are gone. */
    execute(
        writer,
        "UPDATE waits SET holder = merged(holder) WHERE holder != merged(holder);"
        "INSERT INTO siblings SELECT vcpu, -merged(holder), sum(ticks) FROM siblings GROUP BY 1, 2;"
        "DELETE FROM siblings WHERE holder > 0; UPDATE siblings SET holder = -holder");
}

void vt_writer_add_stream(struct vt_writer *writer, unsigned vcpu)
{
    vt_writer_add_row(writer, VT_TABLE_STREAMS, g_variant_new(VT_ROW_STREAMS, (int64_t)vcpu));
}

void vt_writer_add_gap(struct vt_writer *writer, unsigned vcpu, const char *cause,
                       uint64_t begin_tsc, uint64_t end_tsc)
{
    vt_writer_add_row(writer, VT_TABLE_GAPS,
                      g_variant_new(VT_ROW_GAPS, (int64_t)vcpu, cause, begin_tsc, end_tsc));
}

void vt_writer_warn(struct vt_writer *writer, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    g_autofree char *text = g_strdup_vprintf(format, args);
    va_end(args);

    g_autofree char *safe = vt_printable_line(text);

    vt_writer_add_row(writer, VT_TABLE_WARNINGS, g_variant_new(VT_ROW_WARNINGS, safe));
}

GPtrArray *vt_writer_warnings(struct vt_writer *writer)
{
    return writer->warnings;
}

bool vt_writer_has_failed(struct vt_writer *writer)
{
    return writer->errnum;
}

void vt_writer_mark_broken_moves(struct vt_writer *writer, uint64_t begin_tsc, uint64_t end_tsc)
{
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&writer->lock);

    execute(
        writer,
        "WITH pairs AS (SELECT rowid AS id, vcpu, joint, turn != lag(turn) OVER stream AS moved, "
        "lag(end_tsc) OVER stream AS left_tsc, begin_tsc AS came_tsc FROM chunks "
        "WINDOW stream AS (PARTITION BY vcpu ORDER BY turn, rowid)) "
        "UPDATE chunks SET joint = %d WHERE rowid IN (SELECT id FROM pairs "
        "WHERE moved AND joint = %d AND (left_tsc < %" G_GINT64_FORMAT
        " OR came_tsc > %" G_GINT64_FORMAT " OR EXISTS (SELECT * FROM gaps "
        "WHERE gaps.vcpu = pairs.vcpu AND begin_tsc <= came_tsc AND end_tsc >= left_tsc)))",
        VT_CHUNK_AFTER_GAP, VT_CHUNK_FRESH, (int64_t)begin_tsc, (int64_t)end_tsc);
}

void vt_writer_drop_trace(struct vt_writer *writer, unsigned vcpu, const char *cause,
                          uint64_t begin_tsc, uint64_t end_tsc)
{
    vt_writer_add_gap(writer, vcpu, cause, begin_tsc, end_tsc);

    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&writer->lock);
    g_autofree char *dropped = g_strdup_printf("vcpu = %u AND end_tsc >= %" G_GINT64_FORMAT
                                               " AND begin_tsc <= %" G_GINT64_FORMAT,
                                               vcpu, (int64_t)begin_tsc, (int64_t)end_tsc);

    execute(writer,
            "INSERT INTO gaps SELECT vcpu, '%s', begin_tsc, end_tsc FROM chunks WHERE %s;"
            "UPDATE chunks SET joint = %d WHERE rowid IN (SELECT id FROM (SELECT rowid AS id, "
            "lag(%s) OVER (PARTITION BY vcpu ORDER BY turn, rowid) AS follows FROM chunks) "
            "WHERE follows);"
            "DELETE FROM chunks WHERE %s",
            cause, dropped, VT_CHUNK_AFTER_GAP, dropped, dropped);
}

void vt_writer_read_chunks(struct vt_writer *writer, unsigned vcpu, vt_chunk_fn *fn, void *context)
{
    if (!writer->errnum && !vt_chunks_read_back(writer->db, vcpu, fn, context))
        check(writer, SQLITE_IOERR);
}

static sqlite3_stmt *select_by_id(struct vt_writer *writer, const char *sql, int64_t id)
{
    sqlite3_stmt *select = NULL;

    if (!writer->errnum)
        check(writer, sqlite3_prepare_v2(writer->db, sql, -1, &select, NULL));
    if (select)
        sqlite3_bind_int64(select, 1, id);
    return select;
}

static bool has_row(struct vt_writer *writer, sqlite3_stmt *select)
{
    int status = select ? sqlite3_step(select) : SQLITE_DONE;

    if (status != SQLITE_ROW)
        check(writer, status);
    return status == SQLITE_ROW;
}

uint64_t vt_writer_lost_tsc(struct vt_writer *writer)
{
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&writer->lock);
    g_autoptr(sqlite3_stmt) select = select_by_id(
        writer,
        "SELECT max(end_tsc) FROM gaps WHERE rowid > ? AND cause != '" VT_GAP_HOST_EVENTS "'", 0);

    return has_row(writer, select) ? (uint64_t)sqlite3_column_int64(select, 0) : UINT64_MAX;
}

GArray *vt_writer_list_chunks(struct vt_writer *writer, int64_t after_id)
{
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&writer->lock);
    GArray *chunks = g_array_new(false, true, sizeof(struct vt_listed_chunk));
    g_autoptr(sqlite3_stmt) select = select_by_id(
        writer,
        "SELECT rowid, vcpu, turn, joint, begin_tsc, end_tsc FROM chunks WHERE rowid > ? "
        "ORDER BY rowid",
        after_id);

    while (has_row(writer, select)) {
        /* In place, so that the padding is zeros when it is sent. */
        g_array_set_size(chunks, chunks->len + 1);

        struct vt_listed_chunk *it =
            &g_array_index(chunks, struct vt_listed_chunk, chunks->len - 1);

        it->id = sqlite3_column_int64(select, 0);
        it->chunk.vcpu = sqlite3_column_int(select, 1);
        it->chunk.turn = sqlite3_column_int64(select, 2);
        it->chunk.joint = sqlite3_column_int(select, 3);
        it->chunk.begin_tsc = sqlite3_column_int64(select, 4);
        it->chunk.end_tsc = sqlite3_column_int64(select, 5);
    }
    return chunks;
}

GBytes *vt_writer_read_frame(struct vt_writer *writer, int64_t id)
{
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&writer->lock);
    g_autoptr(sqlite3_stmt) select =
        select_by_id(writer, "SELECT data FROM chunks WHERE rowid = ?", id);
    const void *frame = has_row(writer, select) ? sqlite3_column_blob(select, 0) : NULL;

    return g_bytes_new(frame, frame ? sqlite3_column_bytes(select, 0) : 0);
}

void vt_writer_forget_code(struct vt_writer *writer)
{
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&writer->lock);

    for (int table = 0; table < VT_TABLE_WARNINGS; table++)
        execute(writer, "DELETE FROM %s", vt_tables[table].name);
}

static void add_info(struct vt_writer *writer, const struct vt_capture_info *info)
{
    for (const struct vt_info_field *field = vt_info_fields; field->key; field++) {
        const char *text = field->size_bytes ? NULL : G_STRUCT_MEMBER(char *, info, field->offset);
        uint64_t number = vt_info_number(info, field);

        if (text || number)
            vt_writer_add_row(writer, VT_TABLE_META,
                              g_variant_new(VT_ROW_META, field->key,
                                            text ? g_variant_new_take_string(vt_printable(text))
                                                 : g_variant_new_uint64(number)));
    }
}

void vt_writer_want_profile(struct vt_writer *writer, vt_profile_fn *fn, void *context)
{
    writer->make_profile = fn;
    writer->profile_context = context;
}

void vt_writer_want_packing(struct vt_writer *writer)
{
    writer->packs = true;
}

/* The file is not whole before the one commit, so this is a copy in memory; or -1. */
static int copy_to_memory(const struct vt_writer *writer)
{
    sqlite3_int64 size = 0;
    void *bytes = sqlite3_serialize(writer->db, "main", &size, 0);
    int fd = bytes ? memfd_create("vt-capture", MFD_CLOEXEC) : -1;

    if (fd >= 0 && write(fd, bytes, size) != size)
        close(g_steal_fd(&fd));
    sqlite3_free(bytes);
    return fd;
}

static void add_profile(struct vt_writer *writer)
{
    int fd = copy_to_memory(writer);

    if (fd < 0)
        return;

    g_autoptr(GBytes) packed = writer->make_profile(writer->profile_context, fd);

    close(fd);
    if (!packed || would_pass(writer, g_bytes_get_size(packed), NO_PROFILE_AT))
        return;
    vt_writer_add_row(
        writer, VT_TABLE_PROFILE,
        g_variant_new("(@ay)", g_variant_new_from_bytes(G_VARIANT_TYPE_BYTESTRING, packed, true)));
    check(writer, vt_checksums_store(writer->db, VT_TABLE_PROFILE, writer->frames));
}

bool vt_writer_commit(struct vt_writer *writer, const struct vt_capture_info *info, GError **error)
{
    if (writer->drops_code)
        vt_writer_warn(writer, "the capture has used up its room in the store, so code or names "
                               "are missing. Raise 'store'.");
    if (writer->drops_waits) {
        vt_writer_note_missing_waits(writer, VT_GAP_STORE_FULL, writer->dropped_since_tsc,
                                     writer->dropped_until_tsc);
        vt_writer_warn(writer, "the capture has used up its room in the store, so later waits for "
                               "a CPU are missing. Raise 'store'.");
    }
    g_hash_table_foreach(writer->packers, store_last_block, writer);
    add_info(writer, info);
    for (int table = 0; table < VT_N_TABLES && !writer->errnum; table++)
        if (!writer->is_copy || table == VT_TABLE_META)
            check(writer, vt_checksums_store(writer->db, table, writer->frames));
    if (writer->make_profile && !writer->errnum)
        add_profile(writer);
    execute(writer, "COMMIT");
    close_database(writer);
    if (writer->packs && !writer->errnum)
        writer->errnum = vt_packed_write(writer->fd);
    /* Truncating gives back what was reserved beyond the end. */
    if (!writer->errnum && (ftruncate(writer->fd, lseek(writer->fd, 0, SEEK_END)) ||
                            fsync(writer->fd) || rename(writer->temporary_path, writer->path)))
        writer->errnum = errno;
    if (writer->errnum)
        return vt_decoder_fail_file(error, "write", writer->path, writer->errnum);
    g_clear_pointer(&writer->temporary_path, g_free);
    return true;
}

bool vt_capture_copy(const char *from, const char *to, const struct vt_capture_info *info,
                     GError **error)
{
    g_autoptr(vt_writer) writer = vt_writer_create(to, error);

    if (!writer)
        return false;

    char *attach = sqlite3_mprintf("ATTACH %Q AS whole", from);

    execute(writer, "%s", attach);
    sqlite3_free(attach);
    for (int table = 0; table < VT_N_TABLES; table++)
        if (table != VT_TABLE_META)
            execute(writer, "INSERT INTO main.%s SELECT * FROM whole.%s ORDER BY rowid",
                    vt_tables[table].name, vt_tables[table].name);
    /* To sum the rows anew would make any damage that they have suffered pass for their content. */
    writer->is_copy = true;
    execute(writer, "INSERT INTO main." VT_CHECKSUMS_TABLE
                    " SELECT * FROM whole." VT_CHECKSUMS_TABLE " WHERE name IS NOT 'meta'");
    if (writer->status == SQLITE_CORRUPT || writer->status == SQLITE_NOTADB ||
        writer->status == SQLITE_ERROR)
        return vt_decoder_fail(error,
                               "%s is damaged, and cannot be copied: %s.\n"
                               "Check its disk, and record again.",
                               from, sqlite3_errstr(writer->status));
    return vt_writer_commit(writer, info, error);
}
