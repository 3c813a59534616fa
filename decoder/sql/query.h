#pragma once

/* Runs one statement of a user's over a capture's tables. It sees a private database, and never the
 * capture's own; and it can write to neither, nor to any file. */

#include "decoder/sql/tables.h"

#include <sqlite3.h>

typedef struct vt_query vt_query;

/* Fails with VT_DECODER_ERROR_USAGE unless it is one valid statement that only reads. */
struct vt_query *vt_query_new(const char *sql, GError **error);
void vt_query_free(struct vt_query *query);

/* Fills the tables that it uses. Returns the statement, which is the query's, for its columns. */
sqlite3_stmt *vt_query_start(struct vt_query *query, struct vt_capture *capture,
                             const struct vt_selection *selection,
                             const struct vt_decoding *decoding, GError **error);

/* Moves the statement to its next row. False after the last, and on an error. */
bool vt_query_next(struct vt_query *query, GError **error);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(vt_query, vt_query_free)
