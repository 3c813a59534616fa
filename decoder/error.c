#include "decoder/error.h"

#include <errno.h>

static const char *fix_for(int errnum)
{
    switch (errnum) {
    case ENOSPC:
    case EDQUOT:
    case EFBIG:
        return "Free some space, or choose another disk with -o.";
    case EACCES:
    case EPERM:
        return "Check its owner and mode, and those of its folder.";
    case EROFS:
        return "Choose another place with -o.";
    default:
        return "Check the path.";
    }
}

bool vt_decoder_fail_file(GError **error, const char *verb, const char *path, int errnum)
{
    bool refused = errnum == EACCES || errnum == EPERM;

    g_set_error(error, VT_DECODER_ERROR,
                refused ? VT_DECODER_ERROR_REFUSED : VT_DECODER_ERROR_FAILED,
                "cannot %s %s: %s.\n%s", verb, path, g_strerror(errnum), fix_for(errnum));
    return false;
}
