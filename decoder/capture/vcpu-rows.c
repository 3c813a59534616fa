/* A value is its type, its number as a difference from the row before, and then any bytes. */

#include "decoder/capture/vcpu-rows.h"

#include "decoder/varint.h"

#include <zstd.h>

/* Rows are compressed once they take this much. */
#define FRAME_BYTES (16u << 10)

#define VALUE_HEAD_BYTES (1 + 2 * VT_VARINT_MAX_BYTES)

struct vt_vcpu_part {
    GPtrArray *frames; /* GBytes */
    uint8_t *rest;     /* the rows after those */
    size_t rest_bytes, capacity_bytes;
    int64_t numbers[VT_VCPU_ROWS_MAX_COLUMNS]; /* of the last row */
    struct vt_sum sum;
};

struct vt_vcpu_rows {
    enum vt_table table;
    bool sums;
    unsigned n_columns;
    GHashTable *parts; /* by vCPU; NULL until it has a row */
    ZSTD_CCtx *zstd;
};

static void part_free(void *pointer)
{
    struct vt_vcpu_part *part = pointer;

    if (!part)
        return;
    g_ptr_array_unref(part->frames);
    g_free(part->rest);
    g_free(part);
}

struct vt_vcpu_rows *vt_vcpu_rows_new(enum vt_table table, const GArray *vcpus, bool sums)
{
    struct vt_vcpu_rows *rows = g_new(struct vt_vcpu_rows, 1);

    *rows = (struct vt_vcpu_rows){table, sums,
                                  g_variant_type_n_items(G_VARIANT_TYPE(vt_tables[table].row_type)),
                                  g_hash_table_new_full(NULL, NULL, NULL, part_free), NULL};
    g_assert(rows->n_columns <= VT_VCPU_ROWS_MAX_COLUMNS);
    for (unsigned i = 0; i < vcpus->len; i++)
        g_hash_table_insert(rows->parts, GUINT_TO_POINTER(g_array_index(vcpus, unsigned, i)), NULL);
    return rows;
}

void vt_vcpu_rows_free(struct vt_vcpu_rows *rows)
{
    g_hash_table_unref(rows->parts);
    ZSTD_freeCCtx(rows->zstd);
    g_free(rows);
}

/* NULL unless the value is one of the vCPUs, as SQL's "=" has it. */
static struct vt_vcpu_part *part_for(struct vt_vcpu_rows *rows, sqlite3_value *value)
{
    int type = sqlite3_value_type(value);
    intptr_t vcpu = sqlite3_value_int64(value);
    void *found;

    if ((type != SQLITE_INTEGER &&
         (type != SQLITE_FLOAT || sqlite3_value_double(value) != (double)vcpu)) ||
        !g_hash_table_lookup_extended(rows->parts, (void *)vcpu, NULL, &found))
        return NULL;
    if (found)
        return found;

    struct vt_vcpu_part *part = g_new0(struct vt_vcpu_part, 1);

    part->frames = g_ptr_array_new_with_free_func((GDestroyNotify)g_bytes_unref);
    g_hash_table_insert(rows->parts, (void *)vcpu, part);
    return part;
}

static void put_value(struct vt_vcpu_part *part, unsigned column, sqlite3_value *value)
{
    int type = sqlite3_value_type(value);
    int64_t number = sqlite3_value_int64(value);
    uint64_t change = (uint64_t)number - (uint64_t)part->numbers[column];
    double real = type == SQLITE_FLOAT ? sqlite3_value_double(value) : 0;
    const void *bytes = type == SQLITE_FLOAT ? &real : NULL;
    size_t size = bytes ? sizeof real : 0;

    if (type == SQLITE_TEXT || type == SQLITE_BLOB) {
        bytes = type == SQLITE_TEXT ? sqlite3_value_text(value) : sqlite3_value_blob(value);
        size = bytes ? sqlite3_value_bytes(value) : 0;
    }
    if (part->rest_bytes + VALUE_HEAD_BYTES + size >= part->capacity_bytes) {
        part->capacity_bytes = part->rest_bytes * 3 / 2 + VALUE_HEAD_BYTES + size + 1;
        part->rest = g_realloc(part->rest, part->capacity_bytes);
    }

    uint8_t *at = part->rest + part->rest_bytes;

    *at++ = type;
    at = vt_varint_put(at, change << 1 ^ -(change >> 63));
    if (type != SQLITE_INTEGER && type != SQLITE_NULL) {
        at = vt_varint_put(at, size);
        at = size ? mempcpy(at, bytes, size) : at;
        *at++ = 0;
    }
    part->numbers[column] = number;
    part->rest_bytes = at - part->rest;
}

static void compress_rest(struct vt_vcpu_rows *rows, struct vt_vcpu_part *part)
{
    size_t capacity = ZSTD_compressBound(part->rest_bytes);
    g_autofree void *frame = g_malloc(capacity);

    rows->zstd = rows->zstd ?: ZSTD_createCCtx();

    size_t size = ZSTD_compressCCtx(rows->zstd, frame, capacity, part->rest, part->rest_bytes, 1);

    g_assert(!ZSTD_isError(size));
    g_ptr_array_add(part->frames, g_bytes_new(frame, size));
    part->rest_bytes = 0;
}

void vt_vcpu_rows_add(struct vt_vcpu_rows *rows, sqlite3_stmt *row)
{
    sqlite3_mutex *mutex = sqlite3_db_mutex(sqlite3_db_handle(row));

    /* A column's value may be looked at only under the connection's mutex. */
    sqlite3_mutex_enter(mutex);

    struct vt_vcpu_part *part = part_for(rows, sqlite3_column_value(row, 0));

    if (part && rows->sums)
        vt_sum_add_row(&part->sum, rows->table, row);
    for (unsigned i = 0; part && i < rows->n_columns; i++)
        put_value(part, i, sqlite3_column_value(row, i));
    sqlite3_mutex_leave(mutex);
    if (part && part->rest_bytes >= FRAME_BYTES)
        compress_rest(rows, part);
}

struct vt_sum vt_vcpu_rows_sum(const struct vt_vcpu_rows *rows, unsigned vcpu)
{
    const struct vt_vcpu_part *part = g_hash_table_lookup(rows->parts, GUINT_TO_POINTER(vcpu));

    return part ? part->sum : (struct vt_sum){0};
}

void vt_row_cursor_init(struct vt_row_cursor *cursor, const struct vt_vcpu_rows *rows,
                        unsigned vcpu)
{
    *cursor =
        (struct vt_row_cursor){.n_columns = rows->n_columns,
                               .part = g_hash_table_lookup(rows->parts, GUINT_TO_POINTER(vcpu))};
}

void vt_row_cursor_clear(struct vt_row_cursor *cursor)
{
    g_clear_pointer(&cursor->expanded, g_free);
}

static bool refill(struct vt_row_cursor *cursor)
{
    const struct vt_vcpu_part *part = cursor->part;

    if (!part || cursor->next_frame > part->frames->len)
        return false;
    if (cursor->next_frame++ == part->frames->len) {
        cursor->at = part->rest;
        cursor->end = part->rest + part->rest_bytes;
        return part->rest_bytes;
    }

    size_t frame_bytes;
    const void *frame = g_bytes_get_data(part->frames->pdata[cursor->next_frame - 1], &frame_bytes);
    size_t size = ZSTD_getFrameContentSize(frame, frame_bytes);

    cursor->at = cursor->expanded = g_realloc(cursor->expanded, size);
    cursor->end = cursor->at + size;

    size_t expanded_bytes = ZSTD_decompress(cursor->expanded, size, frame, frame_bytes);

    g_assert(expanded_bytes == size);
    return true;
}

bool vt_row_cursor_next(struct vt_row_cursor *cursor)
{
    if (cursor->at == cursor->end && !refill(cursor))
        return false;

    const uint8_t *at = cursor->at;

    for (unsigned i = 0; i < cursor->n_columns; i++) {
        struct vt_row_value *value = &cursor->values[i];

        value->type = *at++;

        uint64_t change = vt_varint_take(&at);

        value->number = (uint64_t)value->number + (change >> 1 ^ -(change & 1));
        if (value->type == SQLITE_INTEGER || value->type == SQLITE_NULL)
            continue;
        value->size_bytes = vt_varint_take(&at);
        value->bytes = (const char *)at;
        at += value->size_bytes + 1;
    }
    cursor->at = at;
    return true;
}

sqlite3_stmt *vt_row_cursor_prepare(const struct vt_row_cursor *cursor, sqlite3 *db)
{
    g_autoptr(GString) sql = g_string_new("SELECT ?");
    sqlite3_stmt *statement = NULL;

    for (unsigned i = 1; i < cursor->n_columns; i++)
        g_string_append(sql, ", ?");
    sqlite3_prepare_v2(db, sql->str, -1, &statement, NULL);
    return statement;
}

static int bind(sqlite3_stmt *statement, int place, const struct vt_row_value *value)
{
    double real;

    switch (value->type) {
    case SQLITE_INTEGER:
        return sqlite3_bind_int64(statement, place, value->number);
    case SQLITE_FLOAT:
        memcpy(&real, value->bytes, sizeof real);
        return sqlite3_bind_double(statement, place, real);
    case SQLITE_TEXT:
        return sqlite3_bind_text(statement, place, value->bytes, value->size_bytes, SQLITE_STATIC);
    case SQLITE_BLOB:
        return sqlite3_bind_blob(statement, place, value->bytes, value->size_bytes, SQLITE_STATIC);
    default:
        return sqlite3_bind_null(statement, place);
    }
}

int vt_row_cursor_replay(const struct vt_row_cursor *cursor, sqlite3_stmt *statement)
{
    int status = sqlite3_reset(statement);

    for (unsigned i = 0; status == SQLITE_OK && i < cursor->n_columns; i++)
        status = bind(statement, i + 1, &cursor->values[i]);
    return status == SQLITE_OK ? sqlite3_step(statement) : status;
}
