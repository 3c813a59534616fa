#pragma once

/* What a capture decodes to, as SQL tables in any database. docs/query.md describes each column. */

#include "decoder/analysis/calls/calls.h"

enum vt_sql_table {
    VT_SQL_FUNCTIONS,
    VT_SQL_CALLS,
    VT_SQL_EXITS,
    VT_SQL_VCPU_STATES,
    VT_SQL_GAPS,
    VT_SQL_HOST_EVENTS,
    VT_N_SQL_TABLES,
};

#define VT_SQL_ALL_TABLES ((1u << VT_N_SQL_TABLES) - 1)

const char *vt_sql_table_name(enum vt_sql_table table);

/* Creates those whose bits are set in `tables`, empty. */
bool vt_sql_tables_create(struct sqlite3 *db, unsigned tables, GError **error);

/* Fills them. Rows are written as they are found, so memory does not follow their number. If the
 * flow was followed, the caller gets `calls` to free; or, if that is NULL, a warning of the
 * capture's for gaps that no table lists. */
bool vt_sql_tables_fill(struct sqlite3 *db, unsigned tables, struct vt_capture *capture,
                        const struct vt_selection *selection, const struct vt_decoding *decoding,
                        struct vt_calls **calls, GError **error);
