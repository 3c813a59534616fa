#include "decoder/sql/query.h"

#include "decoder/text.h"

#define MAX_VALUE_BYTES (64 << 20)

struct vt_query {
    sqlite3 *db;
    char *sql;
    unsigned tables;
    sqlite3_stmt *statement;
    bool was_denied;
};

static bool is_among(const char *name, const char *const *names)
{
    while (*names && g_ascii_strcasecmp(name, *names) != 0)
        names++;
    return *names;
}

static int authorize(void *context, int action, const char *first, const char *second,
                     G_GNUC_UNUSED const char *database, G_GNUC_UNUSED const char *view)
{
    static const char *const pragmas[] = {"table_info", "table_xinfo", "table_list", NULL};
    /* They load code, and take pointers. */
    static const char *const unsafe[] = {"load_extension", "fts3_tokenizer", NULL};

    if (action == SQLITE_SELECT || action == SQLITE_READ || action == SQLITE_RECURSIVE ||
        (action == SQLITE_FUNCTION && !is_among(second, unsafe)) ||
        (action == SQLITE_PRAGMA && is_among(first, pragmas)))
        return SQLITE_OK;
    ((struct vt_query *)context)->was_denied = true;
    return SQLITE_DENY;
}

/* Some pragmas take effect as they are compiled, so the user's text is never compiled otherwise.
 * The authorizer stays on until the next own statement. */
static int prepare(struct vt_query *query, const char *sql, sqlite3_stmt **statement,
                   const char **rest)
{
    sqlite3_set_authorizer(query->db, authorize, query);
    return sqlite3_prepare_v2(query->db, sql, -1, statement, rest);
}

static int run_own(const struct vt_query *query, const char *sql)
{
    sqlite3_set_authorizer(query->db, NULL, NULL);
    return sqlite3_exec(query->db, sql, NULL, NULL, NULL);
}

static bool fail_usage(GError **error, const char *cause)
{
    g_autofree char *safe = vt_printable(cause);
    g_autoptr(GString) names = g_string_new(NULL);

    for (int i = 0; i < VT_N_SQL_TABLES; i++)
        g_string_append_printf(names, i ? ", %s" : "%s", vt_sql_table_name(i));
    g_set_error(error, VT_DECODER_ERROR, VT_DECODER_ERROR_USAGE,
                "cannot run that SQL: %s.\nGive one SELECT over %s. 'PRAGMA table_info(TABLE)' "
                "lists a table's columns.",
                safe, names->str);
    return false;
}

/* With no name, the database is a file that is unlinked at once, and is written only when SQLite's
 * cache is full. */
static bool open_database(struct vt_query *query, GError **error)
{
    int status = sqlite3_open_v2("", &query->db, SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX, NULL);

    if (status != SQLITE_OK)
        return vt_decoder_fail(error, "cannot make the tables: %s.\nCheck TMPDIR.",
                               sqlite3_errstr(status));
    run_own(query, "PRAGMA temp_store = FILE; PRAGMA cache_size = -32768");
    sqlite3_db_config(query->db, SQLITE_DBCONFIG_DEFENSIVE, 1, NULL);
    sqlite3_db_config(query->db, SQLITE_DBCONFIG_ENABLE_LOAD_EXTENSION, 0, NULL);
    sqlite3_drop_modules(query->db, NULL);
    /* VACUUM asks the authorizer nothing until it runs, and then attaches its target. */
    sqlite3_limit(query->db, SQLITE_LIMIT_ATTACHED, 0);
    sqlite3_limit(query->db, SQLITE_LIMIT_LENGTH, MAX_VALUE_BYTES);
    return vt_sql_tables_create(query->db, VT_SQL_ALL_TABLES, error);
}

/* Whether there is more than semicolons and comments. */
static bool has_statement(struct vt_query *query, const char *sql)
{
    sqlite3_stmt *statement = NULL;
    bool has = prepare(query, sql, &statement, NULL) != SQLITE_OK || statement;

    sqlite3_finalize(statement);
    return has;
}

static bool check_statement(struct vt_query *query, GError **error)
{
    sqlite3_stmt *statement = NULL;
    const char *rest;
    int status = prepare(query, query->sql, &statement, &rest);
    bool is_empty = !statement;
    bool reads = sqlite3_stmt_readonly(statement) && sqlite3_column_count(statement);

    sqlite3_finalize(statement);
    if (query->was_denied || (!is_empty && !reads))
        return fail_usage(error, "a query may only read");
    if (status != SQLITE_OK)
        return fail_usage(error, sqlite3_errmsg(query->db));
    if (is_empty)
        return fail_usage(error, "it has no statement");
    return !has_statement(query, rest) || fail_usage(error, "it has more than one statement");
}

/* It uses a table if it does not compile without. The authorizer would miss one of which only the
 * columns of a USING are read. */
static bool uses(struct vt_query *query, enum vt_sql_table table)
{
    g_autofree char *drop = g_strdup_printf("BEGIN; DROP TABLE %s", vt_sql_table_name(table));
    sqlite3_stmt *statement = NULL;
    bool is_used = run_own(query, drop) || prepare(query, query->sql, &statement, NULL);

    sqlite3_finalize(statement);
    run_own(query, "ROLLBACK");
    return is_used;
}

struct vt_query *vt_query_new(const char *sql, GError **error)
{
    g_autoptr(vt_query) query = g_new0(struct vt_query, 1);

    query->sql = g_strdup(sql);
    if (!open_database(query, error) || !check_statement(query, error))
        return NULL;
    for (int i = 0; i < VT_N_SQL_TABLES; i++)
        query->tables |= uses(query, i) << i;
    return g_steal_pointer(&query);
}

void vt_query_free(struct vt_query *query)
{
    sqlite3_finalize(query->statement);
    sqlite3_close(query->db);
    g_free(query->sql);
    g_free(query);
}

static bool fail_running(const struct vt_query *query, GError **error)
{
    int status = sqlite3_errcode(query->db);
    g_autofree char *cause = vt_printable(sqlite3_errmsg(query->db));

    return vt_decoder_fail(error, "the query failed: %s.\n%s", cause,
                           status == SQLITE_FULL || status == SQLITE_IOERR
                               ? "Make room or set TMPDIR, or ask for less."
                               : "Correct it, or ask for less.");
}

sqlite3_stmt *vt_query_start(struct vt_query *query, struct vt_capture *capture,
                             const struct vt_selection *selection,
                             const struct vt_decoding *decoding, GError **error)
{
    if (!vt_sql_tables_fill(query->db, query->tables, capture, selection, decoding, NULL, error))
        return NULL;
    if (run_own(query, "PRAGMA query_only = ON") ||
        prepare(query, query->sql, &query->statement, NULL))
        fail_running(query, error);
    return query->statement;
}

bool vt_query_next(struct vt_query *query, GError **error)
{
    int status = sqlite3_step(query->statement);

    return status == SQLITE_ROW || (status != SQLITE_DONE && fail_running(query, error));
}
