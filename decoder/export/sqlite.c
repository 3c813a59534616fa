#include "decoder/export/sqlite.h"

#include "decoder/export/facts.h"
#include "decoder/export/output.h"
#include "decoder/profile/rows.h"
#include "decoder/sql/tables.h"

#include <errno.h>
#include <sqlite3.h>

#define CALLS (1u << VT_SQL_CALLS)
#define HOST_EVENTS (1u << VT_SQL_HOST_EVENTS)

/* Unless it is asked for, `calls` is made only where that takes seconds and some 100 MB. */
#define MAX_CALLS 1000000
#define MAX_INSTRUCTIONS 100000000

G_DEFINE_AUTOPTR_CLEANUP_FUNC(sqlite3, sqlite3_close)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(sqlite3_stmt, sqlite3_finalize)

struct database {
    const struct vt_export *export;
    struct vt_output *output;
    sqlite3 *db;
};

static void check(struct database *it, int status)
{
    int errnum = 0;

    if (status == SQLITE_OK)
        return;
    if (it->db)
        sqlite3_file_control(it->db, NULL, SQLITE_FCNTL_LAST_ERRNO, &errnum);
    vt_output_fail(it->output, status == SQLITE_FULL ? ENOSPC : errnum);
}

static void execute(struct database *it, const char *sql)
{
    check(it, sqlite3_exec(it->db, sql, NULL, NULL, NULL));
}

static sqlite3_stmt *prepare(struct database *it, const char *sql)
{
    sqlite3_stmt *statement = NULL;

    check(it, sqlite3_prepare_v2(it->db, sql, -1, &statement, NULL));
    return statement;
}

static void run(struct database *it, sqlite3_stmt *statement)
{
    sqlite3_step(statement);
    check(it, sqlite3_reset(statement));
}

static void write_about(struct database *it, const struct vt_calls *calls)
{
    execute(it, "CREATE TABLE about (key TEXT, value)");

    g_autoptr(sqlite3_stmt) insert = prepare(it, "INSERT INTO about VALUES (?, ?)");
    json_object *facts = vt_export_facts(it->export, calls);

    json_object_object_foreach (facts, key, value) {
        sqlite3_bind_text(insert, 1, key, -1, SQLITE_TRANSIENT);
        if (json_object_is_type(value, json_type_int))
            sqlite3_bind_int64(insert, 2, json_object_get_int64(value));
        else if (json_object_is_type(value, json_type_double))
            sqlite3_bind_double(insert, 2, json_object_get_double(value));
        else
            sqlite3_bind_text(insert, 2, json_object_get_string(value), -1, SQLITE_TRANSIENT);
        run(it, insert);
    }
    json_object_put(facts);
}

static void write_warnings(struct database *it)
{
    execute(it, "CREATE TABLE warnings (text TEXT)");

    g_autoptr(sqlite3_stmt) insert = prepare(it, "INSERT INTO warnings VALUES (?)");
    const GPtrArray *warnings = it->export->capture->warnings;

    for (unsigned i = 0; i < warnings->len; i++) {
        sqlite3_bind_text(insert, 1, warnings->pdata[i], -1, SQLITE_STATIC);
        run(it, insert);
    }
}

static bool write_tables(struct database *it, unsigned tables, struct vt_calls **calls,
                         GError **error)
{
    const struct vt_export *export = it->export;

    return vt_sql_tables_create(it->db, tables, error) &&
           vt_sql_tables_fill(it->db, tables, export->capture, export->selection, export->decoding,
                              calls, error);
}

/* Where the table is left out, a query of it fails. An empty one would give wrong answers. */
static bool write_calls_if_few(struct database *it, const struct vt_calls *calls, GError **error)
{
    g_autoptr(vt_profile) profile = vt_calls_profile(calls);
    g_autoptr(GPtrArray) rows = vt_profile_rows_unsorted(profile, VT_BY_PROCESS);
    g_autoptr(vt_calls) again = NULL;
    double sum[VT_N_COLUMNS];

    vt_rows_sum(rows, sum);
    if (sum[VT_COLUMN_CALLS] <= MAX_CALLS && sum[VT_COLUMN_INSTRUCTIONS] <= MAX_INSTRUCTIONS)
        return write_tables(it, CALLS, &again, error);
    g_ptr_array_add(
        it->export->capture->warnings,
        g_strdup_printf("the table calls is left out, as it would be slow to make, with "
                        "about %" G_GUINT64_FORMAT " rows. Choose a part with --process, "
                        "--since and --until, or give --tables all.",
                        vt_profile_count(sum[VT_COLUMN_CALLS])));
    return true;
}

static bool write_all(struct database *it, GError **error)
{
    const struct vt_export *export = it->export;
    unsigned tables = export->tables ?: VT_SQL_ALL_TABLES & ~CALLS & ~HOST_EVENTS;
    g_autoptr(vt_calls) calls = NULL;

    if (export->for_tenant && tables & HOST_EVENTS) {
        tables &= ~HOST_EVENTS;
        g_ptr_array_add(
            export->capture->warnings,
            g_strdup("the table host_events is left out, since it names the host's CPUs."));
    }
    if (!write_tables(it, tables, &calls, error))
        return false;
    if (calls)
        vt_export_warn_of_losses(export, calls);
    if (!export->tables && !write_calls_if_few(it, calls, error))
        return false;
    write_about(it, calls);
    write_warnings(it);
    return true;
}

bool vt_export_sqlite(const struct vt_export *export, GError **error)
{
    g_autoptr(vt_output) output = vt_output_new_file(export->path, error);
    g_autoptr(sqlite3) db = NULL;

    if (!output)
        return false;

    /* Nobody else opens it before it is whole, so it needs neither locks nor a journal. */
    int status = sqlite3_open_v2(vt_output_temporary_path(output), &db,
                                 SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX, "unix-none");
    struct database it = {export, output, db};

    check(&it, status);
    execute(&it, "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF");
    return (vt_output_has_failed(output) || write_all(&it, error)) &&
           vt_output_commit(output, error);
}
