#pragma once

/* Private to decoder/sql/: writes the rows of one table, value by value. Values are bound, so no
 * name of a guest's is ever SQL. The first failure is kept, and ends all writing. */

#include "decoder/analysis/calls/threads.h"

#include <sqlite3.h>

struct vt_sheet {
    const struct vt_capture_info *info;
    sqlite3_stmt *insert;
    int column;
    int status;
    GHashTable *carries; /* a double for each key */
};

/* A text may be NULL, and must last until the row ends. */
void vt_sheet_text(struct vt_sheet *sheet, const char *text);
void vt_sheet_number(struct vt_sheet *sheet, int64_t value);
void vt_sheet_number_if(struct vt_sheet *sheet, bool known, int64_t value);

/* These are NULL in a capture with no times. */
void vt_sheet_time(struct vt_sheet *sheet, uint64_t tsc);
void vt_sheet_duration(struct vt_sheet *sheet, double ticks);

/* A duration of which there are many. What rounding takes from one goes to the next with the same
 * `key`, so that their sum is right. */
void vt_sheet_part(struct vt_sheet *sheet, double ticks, const void *key);

void vt_sheet_end_row(struct vt_sheet *sheet);

/* Runs a statement that takes no text. */
void vt_sheet_run(struct vt_sheet *sheet, sqlite3_stmt *statement);
