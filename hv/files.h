#pragma once

/* Reads the small files of /proc and /sys. Throughout hv/, `root` is put before each such path:
 * "" for this host, or a folder of fixtures. */

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

/* The file's text without white space at its ends, or NULL. The caller frees it. */
char *vt_read_text(const char *format, ...) G_GNUC_PRINTF(1, 2);

/* The number that the file holds, or `fallback`. */
int64_t vt_read_number(int64_t fallback, int base, const char *format, ...) G_GNUC_PRINTF(3, 4);

/* The paths that match a pattern, sorted; never NULL. The caller frees them. */
GStrv vt_glob(const char *format, ...) G_GNUC_PRINTF(1, 2);

/* The same within a folder, whose own name is no pattern. */
GStrv vt_glob_in(const char *folder, const char *pattern);

/* The rest of the first line of `text` that starts with `key`, after its colon; or NULL. */
char *vt_text_field(const char *text, const char *key);

/* Whether this process has a capability, such as CAP_IPC_LOCK. */
bool vt_has_capability(const char *root, int capability);

/* The first number in the last part of a path, such as a pid or that of "node1". */
int vt_last_number(const char *path);
