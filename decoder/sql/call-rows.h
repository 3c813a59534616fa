#pragma once

/* Private to decoder/sql/: the table `calls`, a row for each frame as it is left. */

#include "decoder/sql/sheet.h"

#define VT_SQL_CALLS_COLUMNS                                                                      \
    "id INTEGER PRIMARY KEY, parent INTEGER, name TEXT, module TEXT, process TEXT, pid INTEGER, " \
    "tid INTEGER, vcpu INTEGER, kind TEXT, complete INTEGER, start_ns INTEGER, end_ns INTEGER, "  \
    "calls INTEGER, instructions INTEGER, self_ns INTEGER, total_ns INTEGER, wall_ns INTEGER"

typedef struct vt_call_rows vt_call_rows;

struct vt_call_rows *vt_call_rows_new(struct vt_sheet *sheet, const struct vt_selection *selection);
void vt_call_rows_free(struct vt_call_rows *rows);

/* For vt_calls_follow(). */
struct vt_watcher vt_call_rows_watcher(struct vt_call_rows *rows);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(vt_call_rows, vt_call_rows_free)
