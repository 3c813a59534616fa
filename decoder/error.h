#pragma once

#include <glib.h>
#include <stdbool.h>

/* The one error domain of decoder/. A code is the exit status that the error calls for. A message
 * gives the cause, in lower case so that it can follow a prefix, and the fix on a second line. */
#define VT_DECODER_ERROR (g_quark_from_static_string("vt-decoder-error"))

enum vt_decoder_error {
    VT_DECODER_ERROR_FAILED = 1,
    VT_DECODER_ERROR_USAGE = 2,
    VT_DECODER_ERROR_REFUSED = 3,
};

/* Sets a FAILED error, and is false, for "return vt_decoder_fail(...)". */
#define vt_decoder_fail(error, ...) \
    (g_set_error(error, VT_DECODER_ERROR, VT_DECODER_ERROR_FAILED, __VA_ARGS__), false)

/* The same for a system call that failed to `verb` ("read", "write") a file. */
bool vt_decoder_fail_file(GError **error, const char *verb, const char *path, int errnum);
