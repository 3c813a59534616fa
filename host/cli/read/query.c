#include "decoder/sql/query.h"
#include "decoder/text.h"
#include "host/cli/read/reading.h"

#include <math.h>

/* Rows are printed as they come, so the first ones set the widths of the columns. */
#define MEASURED_ROWS 1000
#define MAX_WIDTH 60

#define MAX_SQL_MEMORY_BYTES (1 << 30)

struct column {
    long width;
    bool has_text; /* or else it is set flush right */
};

/* A blob is in hex. NULL for NULL. */
static char *text_of(sqlite3_stmt *row, int index)
{
    if (sqlite3_column_type(row, index) != SQLITE_BLOB)
        return g_strdup((const char *)sqlite3_column_text(row, index));

    const uint8_t *bytes = sqlite3_column_blob(row, index);

    return vt_build_id_text(bytes, sqlite3_column_bytes(row, index));
}

static char **cells_of(sqlite3_stmt *row, bool is_heading)
{
    char **cells = g_new0(char *, sqlite3_column_count(row) + 1);

    for (int i = 0; i < sqlite3_column_count(row); i++) {
        g_autofree char *text =
            is_heading ? g_strdup(sqlite3_column_name(row, i)) : text_of(row, i);

        cells[i] = vt_printable(text ?: "NULL");
    }
    return cells;
}

static void print_cells(char **cells, const struct column *columns)
{
    for (int i = 0; cells[i]; i++) {
        int padding = MAX(columns[i].width - g_utf8_strlen(cells[i], -1), 0);

        printf("%*s%s%*s", (i ? 2 : 0) + (columns[i].has_text ? 0 : padding), "", cells[i],
               columns[i].has_text && cells[i + 1] ? padding : 0, "");
    }
    putchar('\n');
}

static void keep_cells(GPtrArray *kept, char **cells, struct column *columns)
{
    for (int i = 0; cells[i]; i++)
        columns[i].width = CLAMP(g_utf8_strlen(cells[i], -1), columns[i].width, MAX_WIDTH);
    g_ptr_array_add(kept, cells);
}

static void begin_output(void)
{
    if (!vt_progress_spares_stdout())
        vt_progress_stop_clock();
}

static void print_text(struct vt_query *query, sqlite3_stmt *row, GError **error)
{
    g_autofree struct column *columns = g_new0(struct column, sqlite3_column_count(row));
    g_autoptr(GPtrArray) kept = g_ptr_array_new_with_free_func((GDestroyNotify)g_strfreev);
    bool more = true;

    keep_cells(kept, cells_of(row, true), columns);
    while (kept->len <= MEASURED_ROWS && (more = vt_query_next(query, error))) {
        for (int i = 0; i < sqlite3_column_count(row); i++)
            columns[i].has_text |= sqlite3_column_type(row, i) == SQLITE_TEXT;
        keep_cells(kept, cells_of(row, false), columns);
    }
    begin_output();
    for (unsigned i = 0; !*error && i < kept->len; i++)
        print_cells(kept->pdata[i], columns);
    while (more && !ferror(stdout) && vt_query_next(query, error)) {
        g_auto(GStrv) cells = cells_of(row, false);

        print_cells(cells, columns);
    }
}

static json_object *value_of(sqlite3_stmt *row, int index)
{
    int type = sqlite3_column_type(row, index);

    if (type == SQLITE_INTEGER)
        return json_object_new_int64(sqlite3_column_int64(row, index));
    if (type == SQLITE_FLOAT && isfinite(sqlite3_column_double(row, index)))
        return json_object_new_double(sqlite3_column_double(row, index));
    if (type == SQLITE_FLOAT || type == SQLITE_NULL)
        return NULL;

    g_autofree char *text = text_of(row, index);
    g_autofree char *valid = g_utf8_make_valid(text ?: "", -1);

    return json_object_new_string(valid);
}

/* A name that is taken gets a number, as it does from SQLite in a subquery. */
static char **keys_of(sqlite3_stmt *row)
{
    char **keys = g_new0(char *, sqlite3_column_count(row) + 1);

    for (int i = 0; i < sqlite3_column_count(row); i++) {
        g_autofree char *name = vt_printable(sqlite3_column_name(row, i) ?: "");
        char *key = g_strdup(name);

        for (int n = 1; g_strv_contains((const char *const *)keys, key); n++) {
            g_free(key);
            key = g_strdup_printf("%s:%d", name, n);
        }
        keys[i] = key;
    }
    return keys;
}

static void print_json(struct vt_query *query, sqlite3_stmt *row, const GPtrArray *warnings,
                       GError **error)
{
    g_auto(GStrv) keys = keys_of(row);
    bool more = vt_query_next(query, error);

    if (*error)
        return;

    json_object *result = json_object_new_object(), *list = vt_json_array(result, "warnings");

    vt_json_append_texts(list, warnings);
    list = vt_json_array(result, "columns");
    for (char **key = keys; *key; key++)
        vt_json_append_text(list, *key);
    begin_output();
    vt_json_print_open(result);
    vt_json_open_list("rows");
    for (size_t count = 0; more && !ferror(stdout); more = vt_query_next(query, error)) {
        json_object *item = json_object_new_object();

        for (int i = 0; keys[i]; i++)
            json_object_object_add(item, keys[i], value_of(row, i));
        vt_json_print_item(item, count++);
    }
    /* Rows that are cut short must not parse as if they were all. */
    puts(*error ? "" : "]}");
}

bool vt_command_query(struct vt_cli *cli, GError **error)
{
    VT_AUTO_READING reading = {0};
    g_autoptr(vt_query) query = NULL;

    sqlite3_hard_heap_limit64(MAX_SQL_MEMORY_BYTES);
    if (!vt_reading_parse(&reading, cli, NULL, error) ||
        !(query = vt_query_new(cli->arguments[1], error)) || !vt_reading_open(&reading, cli, error))
        return false;
    vt_progress_start_clock("Running the query");

    sqlite3_stmt *row =
        vt_query_start(query, reading.capture, &reading.selection, &reading.decoding, error);

    if (!row)
        return false;
    if (cli->json) {
        print_json(query, row, reading.capture->warnings, error);
        return !*error;
    }
    print_text(query, row, error);
    fflush(stdout);
    vt_progress_stop_clock();
    for (unsigned i = 0; i < reading.capture->warnings->len; i++)
        vt_reading_warn(&reading, reading.capture->warnings->pdata[i]);
    return !*error;
}
