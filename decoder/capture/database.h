#pragma once

/* Private to decoder/capture/: opens a capture's SQLite file as untrusted, and gives its rows,
 * checked against their checksums. */

#include "decoder/capture/capture.h"
#include "decoder/capture/vcpu-rows.h"

/* One with no file and no rows yet. */
struct vt_capture *vt_capture_new(const char *path);

/* These set the capture's `db`, `checksums` and `was_rewritten`. */
bool vt_database_open(struct vt_capture *capture, GError **error);
bool vt_database_open_bytes(struct vt_capture *capture, const void *bytes, size_t size_bytes,
                            GError **error);

/* Starts a cursor on a vCPU's rows of a table that has no index, once they have been checked. */
bool vt_database_start_rows(struct vt_capture *capture, enum vt_table table, unsigned vcpu,
                            struct vt_row_cursor *cursor, GError **error);

/* A table has failed its checksum. In a file that someone has edited that is a warning, and this
 * returns true. Otherwise it is an error. */
bool vt_database_mismatch(struct vt_capture *capture, enum vt_table table, GError **error);
