#pragma once

/* Private to decoder/capture/. A packed capture is a SQLite file whose one row holds a whole
 * capture, compressed. Each table takes a page, so that is many times smaller if it has few rows.
 */

#include <glib.h>
#include <sqlite3.h>
#include <stdbool.h>

#define VT_PACKED_TABLE "packed"
#define VT_PACKED_MAX_BYTES (256u << 20)

/* Replaces the capture in a file with its packed form, if it is within the limit. Returns an errno.
 */
int vt_packed_write(int fd);

bool vt_packed_is(sqlite3 *db);

/* The capture within; NULL if that is invalid. */
GBytes *vt_packed_read(sqlite3 *db);
