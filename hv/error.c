#include "hv/error.h"

#include <errno.h>

GQuark vt_hv_error_quark(void)
{
    return g_quark_from_static_string("vt-hv-error");
}

bool vt_hv_fail(GError **error, enum vt_hv_error code, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    g_propagate_error(error, g_error_new_valist(VT_HV_ERROR, code, format, args));
    va_end(args);
    return false;
}

enum vt_hv_error vt_hv_error_from_errno(int errnum)
{
    return errnum == EACCES || errnum == EPERM ? VT_HV_ERROR_REFUSED : VT_HV_ERROR_FAILED;
}
