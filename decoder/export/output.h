#pragma once

/* A file, mode 0600, or a folder of such files, mode 0700, that appears only once it is whole. The
 * first failure is kept for vt_output_commit(), and what is written after it is dropped. */

#include "decoder/error.h"

#include <stdint.h>

#define VT_OUTPUT_STDOUT "-"

typedef struct vt_output vt_output;

/* It replaces a regular file, and follows a symbolic link. VT_OUTPUT_STDOUT is written at once. */
struct vt_output *vt_output_new_file(const char *path, GError **error);

/* A folder that exists must be empty. It is filled, and keeps its owner and mode. */
struct vt_output *vt_output_new_folder(const char *path, GError **error);

/* A file in a folder, which owns it. Never NULL. Several may be open at once. */
struct vt_output *vt_output_add(struct vt_output *folder, const char *name);

/* Ends a file of a folder early, to spare descriptors. */
void vt_output_close(struct vt_output *file);

void vt_output_write(struct vt_output *file, const void *bytes, size_t size_bytes);
void vt_output_text(struct vt_output *file, const char *text);
void vt_output_printf(struct vt_output *file, const char *format, ...) G_GNUC_PRINTF(2, 3);

/* Where it lies until it is whole, for a library that wants a path. NULL for stdout. */
const char *vt_output_temporary_path(const struct vt_output *output);

/* Keeps a failure that such a library has met. */
void vt_output_fail(struct vt_output *output, int errnum);
bool vt_output_has_failed(const struct vt_output *output);

bool vt_output_commit(struct vt_output *output, GError **error);

/* Removes it, unless it was committed. */
void vt_output_free(struct vt_output *output);

/* For a program that is about to end: removes all that are not committed, from any thread. No
 * other call that makes or renames a file returns after it. */
void vt_output_abandon_all(void);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(vt_output, vt_output_free)
