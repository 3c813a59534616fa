#include "host/recording/request.h"

const char *const vt_mode_names[] = {"auto", "thread", "core", NULL};
const char *const vt_scope_names[] = {"all", "kernel", "user", "host", NULL};
const char *const vt_fill_names[] = {"drain", "stop", "overwrite", NULL};
const char *const vt_timing_names[] = {"normal", "fine", NULL};
const char *const vt_method_names[] = {"pt", "sample", "auto", NULL};

const char *vt_request_option_of_pt(const struct vt_request *request)
{
    if (request->only_function)
        return "--only-function";
    if (request->mode != VT_MODE_AUTO)
        return "--mode";
    if (request->fill != VT_PT_FILL_DRAIN)
        return "--when-full";
    return request->timing != VT_PT_TIMING_NORMAL ? "--timing" : NULL;
}
