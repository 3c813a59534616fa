#include "host/service/wire.h"

#include "host/method/method.h"
#include "host/values.h"

#include <unistd.h>

#define MAX_TEXT_BYTES 2048
#define MAX_VCPU 8191
#define MAX_WINDOW_NS INT64_C(1000000000000000000)
#define MAX_BUFFER_BYTES (INT64_C(1) << 40)

void vt_request_to_json(const struct vt_request *request, json_object *object)
{
    json_object *vcpus = request->vcpus ? vt_json_array(object, "vcpus") : NULL;

    for (unsigned i = 0; vcpus && i < request->vcpus->len; i++)
        json_object_array_add(vcpus,
                              json_object_new_int64(g_array_index(request->vcpus, unsigned, i)));
    vt_json_number(object, "window_ns", request->window_ns);
    vt_json_text(object, "scope", request->has_scope ? vt_scope_names[request->scope] : NULL);
    vt_json_text(object, "method", vt_method_names[request->method]);
    vt_json_number(object, "rate_hz", request->rate_hz);
    vt_json_text(object, "only_function", request->only_function);
    vt_json_text(object, "mode", vt_mode_names[request->mode]);
    vt_json_number(object, "buffer_bytes", request->buffer_bytes);
    vt_json_text(object, "when_full", vt_fill_names[request->fill]);
    vt_json_text(object, "timing", vt_timing_names[request->timing]);
    vt_json_text(object, "reason", request->reason);
    vt_json_bool(object, "over_budget", request->over_budget);
    vt_json_bool(object, "surroundings", request->surroundings);
    vt_json_text(object, "without_pt", request->without_pt);
    vt_json_text(object, "kallsyms", request->kallsyms);
}

static bool is_text(const char *text, size_t max_bytes)
{
    return !text || (strlen(text) <= max_bytes && g_utf8_validate(text, -1, NULL));
}

bool vt_check_reason(const char *reason, GError **error)
{
    return is_text(reason, MAX_TEXT_BYTES) ||
           vt_fail(error, VT_EXIT_USAGE,
                   "the reason is too long, or is not UTF-8.\nKeep it under %d bytes.",
                   MAX_TEXT_BYTES);
}

static bool read_choice(json_object *object, const char *key, const char *const *choices,
                        unsigned *index, GError **error)
{
    g_autofree char *text = g_strndup(vt_json_get_text(object, key), 32);

    return vt_parse_choice(key, text, choices, index, error);
}

/* NULL unless they rise. */
static GArray *read_vcpus(json_object *object)
{
    g_autoptr(GArray) vcpus = g_array_new(false, false, sizeof(unsigned));
    json_object *item;

    for (int last = -1; (item = vt_json_get_item(object, "vcpus", vcpus->len));) {
        int vcpu = json_object_get_int(item);

        if (!json_object_is_type(item, json_type_int) || vcpu <= last || vcpu > MAX_VCPU)
            return NULL;
        last = vcpu;
        g_array_append_val(vcpus, vcpu);
    }
    return vcpus->len ? g_steal_pointer(&vcpus) : NULL;
}

bool vt_request_from_json(struct vt_request *request, json_object *object, GError **error)
{
    *request = (struct vt_request){.window_ns = vt_json_get_number(object, "window_ns"),
                                   .has_scope = vt_json_get_text(object, "scope"),
                                   .only_function = vt_json_get_text(object, "only_function"),
                                   .buffer_bytes = vt_json_get_number(object, "buffer_bytes"),
                                   .reason = vt_json_get_text(object, "reason"),
                                   .over_budget = vt_json_get_flag(object, "over_budget"),
                                   .surroundings = vt_json_get_flag(object, "surroundings"),
                                   .without_pt = vt_json_get_text(object, "without_pt"),
                                   .kallsyms = vt_json_get_text(object, "kallsyms")};
    if (!read_choice(object, "scope", vt_scope_names, &request->scope, error) ||
        !read_choice(object, "method", vt_method_names, &request->method, error) ||
        !read_choice(object, "mode", vt_mode_names, &request->mode, error) ||
        !read_choice(object, "when_full", vt_fill_names, &request->fill, error) ||
        !read_choice(object, "timing", vt_timing_names, &request->timing, error))
        return false;

    uint64_t rate_hz = vt_json_get_number(object, "rate_hz");

    request->rate_hz = rate_hz;

    const char *wrong =
        request->window_ns - 1 >= MAX_WINDOW_NS         ? "window_ns"
        : rate_hz > VT_MAX_RATE_HZ                      ? "rate_hz"
        : request->buffer_bytes > MAX_BUFFER_BYTES      ? "buffer_bytes"
        : !is_text(request->reason, MAX_TEXT_BYTES)     ? "reason"
        : !is_text(request->without_pt, MAX_TEXT_BYTES) ? "without_pt"
        : !is_text(request->kallsyms, SIZE_MAX)         ? "kallsyms"
        : !is_text(request->only_function, MAX_TEXT_BYTES) ||
                (request->only_function && !vt_method_of(request)->can_filter_function)
            ? "only_function"
        : json_object_object_get(object, "vcpus") && !(request->vcpus = read_vcpus(object))
            ? "vcpus"
            : NULL;

    return !wrong || vt_fail(error, VT_EXIT_USAGE,
                             "the request's %s is missing, too long or out of range.\nSee "
                             "'virt-trace record --help'.",
                             wrong);
}
