#pragma once

/* A user's files. One may be a pipe or a device, and so endless. */

#include "decoder/error.h"

/* Returns its bytes and a NUL, which the caller frees; or NULL. `size_bytes` may be NULL. */
char *vt_file_read(const char *path, size_t max_bytes, size_t *size_bytes, GError **error);

/* The same for a descriptor, which stays open. `name` is for errors. */
char *vt_file_read_fd(int fd, const char *name, size_t max_bytes, size_t *size_bytes,
                      GError **error);

/* In hex; NULL if the file cannot be read. */
char *vt_file_sha256(const char *path, GError **error);

/* Makes the file that is to be renamed to `path`, and returns its descriptor or -1. */
int vt_file_begin(const char *path, char **temporary_path, GError **error);
