#include "host/method/method.h"

#define MAX_CAUSE_BYTES 400

const struct vt_method *const vt_methods[] = {
    &vt_method_pt,   &vt_method_sample,          &vt_method_sample_with_exits,
    &vt_method_host, &vt_method_host_with_names, NULL};

const struct vt_method *vt_method_of(const struct vt_request *request)
{
    if (request->scope == VT_SCOPE_HOST)
        return &vt_method_host;
    if (request->method == VT_METHOD_SAMPLE)
        return request->surroundings ? &vt_method_sample_with_exits : &vt_method_sample;
    return request->without_pt ? &vt_method_host_with_names : &vt_method_pt;
}

bool vt_method_may_fall_back(const struct vt_request *request)
{
    return request->method == VT_METHOD_AUTO && vt_method_of(request) == &vt_method_pt &&
           !vt_request_option_of_pt(request);
}

/* Only the cause is kept: its fix is no longer needed. */
void vt_method_fall_back(struct vt_request *request, const GError *of_pt)
{
    request->method = VT_METHOD_SAMPLE;
    request->without_pt =
        g_utf8_make_valid(of_pt->message, MIN(strcspn(of_pt->message, "\n"), MAX_CAUSE_BYTES));
}
