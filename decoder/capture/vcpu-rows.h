#pragma once

/* Private to decoder/capture/: the rows of a table that has no index, grouped by vCPU in one pass.
 * To scan the table for each vCPU would be quadratic, and to look rows up by rowid nearly so, since
 * the vCPUs' rows share pages. They are held compressed, in a few bytes each. */

#include "decoder/capture/checksums.h"

#define VT_VCPU_ROWS_MAX_COLUMNS 16

struct vt_row_value {
    int type;          /* SQLite's */
    int64_t number;    /* as sqlite3_column_int64() gives it */
    const char *bytes; /* of a text, a blob or a real; a NUL follows them */
    size_t size_bytes;
};

typedef struct vt_vcpu_rows vt_vcpu_rows;

/* Only the rows of `vcpus` are kept, and only if `sums` do they get checksums. */
struct vt_vcpu_rows *vt_vcpu_rows_new(enum vt_table table, const GArray *vcpus, bool sums);
void vt_vcpu_rows_free(struct vt_vcpu_rows *rows);

/* The row's first column is its vCPU. */
void vt_vcpu_rows_add(struct vt_vcpu_rows *rows, sqlite3_stmt *row);

struct vt_sum vt_vcpu_rows_sum(const struct vt_vcpu_rows *rows, unsigned vcpu);

/* Gives one vCPU's rows in the order in which they were added. */
struct vt_row_cursor {
    unsigned n_columns;
    struct vt_row_value values[VT_VCPU_ROWS_MAX_COLUMNS]; /* they last until the next row */

    const struct vt_vcpu_part *part; /* NULL if there are no rows */
    unsigned next_frame;
    uint8_t *expanded;
    const uint8_t *at, *end;
};

typedef struct vt_row_cursor vt_row_cursor;

void vt_row_cursor_init(struct vt_row_cursor *cursor, const struct vt_vcpu_rows *rows,
                        unsigned vcpu);
void vt_row_cursor_clear(struct vt_row_cursor *cursor);
bool vt_row_cursor_next(struct vt_row_cursor *cursor);

/* A statement that vt_row_cursor_replay() can use; or NULL. */
sqlite3_stmt *vt_row_cursor_prepare(const struct vt_row_cursor *cursor, sqlite3 *db);

/* Makes the cursor's row the statement's. Returns SQLite's status. */
int vt_row_cursor_replay(const struct vt_row_cursor *cursor, sqlite3_stmt *statement);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(vt_vcpu_rows, vt_vcpu_rows_free)
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(vt_row_cursor, vt_row_cursor_clear)
