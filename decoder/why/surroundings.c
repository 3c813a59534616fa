#include "decoder/why/surroundings.h"

#include "decoder/flow/index.h"
#include "decoder/text.h"

#include <sqlite3.h>

/* A vCPU has two, and three for each cgroup with a quota above it. */
#define MAX_READINGS (64 * VT_MAX_VCPUS)

struct rows {
    const struct vt_surroundings *surroundings;
    GArray *into;
};

static bool is_null(sqlite3_stmt *row, int column)
{
    return sqlite3_column_type(row, column) == SQLITE_NULL;
}

static const char *text(sqlite3_stmt *row, int column)
{
    const char *raw = (const char *)sqlite3_column_text(row, column);
    g_autofree char *printable = raw ? vt_printable(raw) : NULL;

    return g_intern_string(printable);
}

static bool load_holder(void *holders, sqlite3_stmt *row)
{
    struct vt_culprit holder = {text(row, 1), text(row, 2), text(row, 3)};

    g_hash_table_insert(holders, (void *)(intptr_t)sqlite3_column_int64(row, 0),
                        g_memdup2(&holder, sizeof holder));
    return holder.type;
}

static bool load_reading(void *readings, sqlite3_stmt *row)
{
    struct vt_host_reading reading = {is_null(row, 0) ? -1 : sqlite3_column_int(row, 0),
                                      text(row, 1), text(row, 2), sqlite3_column_int64(row, 3)};

    return g_array_append_val(readings, reading)->len <= MAX_READINGS && reading.name;
}

static guint hash_reading(const void *pointer)
{
    const struct vt_host_reading *it = pointer;

    return vt_hash_pair((uintptr_t)it->subject + g_str_hash(it->name), it->vcpu);
}

static gboolean same_reading(const void *left, const void *right)
{
    const struct vt_host_reading *a = left, *b = right;

    return a->vcpu == b->vcpu && a->subject == b->subject && g_str_equal(a->name, b->name);
}

bool vt_surroundings_read(struct vt_surroundings *surroundings, struct vt_capture *capture,
                          GError **error)
{
    GArray *readings = g_array_new(false, false, sizeof(struct vt_host_reading));

    *surroundings =
        (struct vt_surroundings){g_hash_table_new_full(NULL, NULL, NULL, g_free), readings,
                                 g_hash_table_new(hash_reading, same_reading)};
    if (!vt_capture_read_rows(capture, VT_TABLE_HOLDERS, -1, load_holder, surroundings->holders,
                              error) ||
        !vt_capture_read_rows(capture, VT_TABLE_READINGS, -1, load_reading, readings, error))
        return false;
    for (unsigned i = readings->len; i-- > 0;)
        g_hash_table_add(surroundings->found, &g_array_index(readings, struct vt_host_reading, i));
    return true;
}

void vt_surroundings_clear(struct vt_surroundings *surroundings)
{
    g_clear_pointer(&surroundings->holders, g_hash_table_unref);
    g_clear_pointer(&surroundings->found, g_hash_table_unref);
    g_clear_pointer(&surroundings->readings, g_array_unref);
}

uint64_t vt_surroundings_value(const struct vt_surroundings *surroundings, int vcpu,
                               const char *subject, const char *name)
{
    const struct vt_host_reading *it =
        g_hash_table_lookup(surroundings->found, &(struct vt_host_reading){vcpu, subject, name, 0});

    return it ? it->value : 0;
}

static const struct vt_culprit *holder_of(const struct rows *rows, sqlite3_stmt *row, int column)
{
    return is_null(row, column)
               ? NULL
               : g_hash_table_lookup(rows->surroundings->holders,
                                     (void *)(intptr_t)sqlite3_column_int64(row, column));
}

static bool load_wait(void *context, sqlite3_stmt *row)
{
    const struct rows *rows = context;
    GArray *waits = rows->into;
    uint64_t last_tsc =
        waits->len ? g_array_index(waits, struct vt_wait, waits->len - 1).end_tsc : 0;
    struct vt_wait wait = {sqlite3_column_int64(row, 1), sqlite3_column_int64(row, 2),
                           holder_of(rows, row, 4)};

    g_array_append_val(waits, wait);
    return last_tsc <= wait.begin_tsc && wait.begin_tsc <= wait.end_tsc;
}

static bool load_sibling(void *context, sqlite3_stmt *row)
{
    const struct rows *rows = context;
    struct vt_held held = {holder_of(rows, row, 1), sqlite3_column_int64(row, 2)};

    g_array_append_val(rows->into, held);
    return held.holder && held.ticks >= 0;
}

GArray *vt_surroundings_waits(const struct vt_surroundings *surroundings,
                              struct vt_capture *capture, unsigned vcpu, GError **error)
{
    g_autoptr(GArray) waits = g_array_new(false, false, sizeof(struct vt_wait));

    return vt_capture_read_rows(capture, VT_TABLE_WAITS, vcpu, load_wait,
                                &(struct rows){surroundings, waits}, error)
               ? g_steal_pointer(&waits)
               : NULL;
}

GArray *vt_surroundings_siblings(const struct vt_surroundings *surroundings,
                                 struct vt_capture *capture, unsigned vcpu, GError **error)
{
    g_autoptr(GArray) siblings = g_array_new(false, false, sizeof(struct vt_held));

    return vt_capture_read_rows(capture, VT_TABLE_SIBLINGS, vcpu, load_sibling,
                                &(struct rows){surroundings, siblings}, error)
               ? g_steal_pointer(&siblings)
               : NULL;
}
