#pragma once

#include <glib.h>
#include <stdbool.h>

/* The one error domain of hv/. A code is the exit status that the error calls for. A message
 * gives the cause, starting in lower case so that it can follow a prefix, and then the fix on a
 * line of its own. */
#define VT_HV_ERROR (vt_hv_error_quark())

enum vt_hv_error {
    VT_HV_ERROR_FAILED = 1,
    VT_HV_ERROR_USAGE = 2,
    VT_HV_ERROR_REFUSED = 3,
    VT_HV_ERROR_UNSUPPORTED = 4,
};

GQuark vt_hv_error_quark(void);

/* Sets an error of this domain. Returns false, for "return vt_hv_fail(...)". */
bool vt_hv_fail(GError **error, enum vt_hv_error code, const char *format, ...) G_GNUC_PRINTF(3, 4);

/* REFUSED for an errno that means a lack of permission, otherwise FAILED. */
enum vt_hv_error vt_hv_error_from_errno(int errnum);
