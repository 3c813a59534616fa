#include "host/objects.h"

#include <inttypes.h>

void vt_json_text(json_object *object, const char *key, const char *text)
{
    g_autofree char *valid = text ? g_utf8_make_valid(text, -1) : NULL;

    json_object_object_add(object, key, valid ? json_object_new_string(valid) : NULL);
}

void vt_json_number(json_object *object, const char *key, uint64_t value)
{
    json_object_object_add(object, key, json_object_new_uint64(value));
}

void vt_json_number_if(json_object *object, const char *key, bool known, int64_t value)
{
    json_object_object_add(object, key, known ? json_object_new_int64(value) : NULL);
}

void vt_json_real(json_object *object, const char *key, double value)
{
    json_object_object_add(object, key, json_object_new_double(value));
}

void vt_json_real_if(json_object *object, const char *key, bool known, double value)
{
    json_object_object_add(object, key, known ? json_object_new_double(value) : NULL);
}

void vt_json_bool(json_object *object, const char *key, bool value)
{
    json_object_object_add(object, key, json_object_new_boolean(value));
}

void vt_json_hex(json_object *object, const char *key, uint64_t value)
{
    g_autofree char *text = g_strdup_printf("0x%" PRIx64, value);

    vt_json_text(object, key, text);
}

json_object *vt_json_array(json_object *object, const char *key)
{
    json_object *array = json_object_new_array();

    json_object_object_add(object, key, array);
    return array;
}

json_object *vt_json_item(json_object *array)
{
    json_object *item = json_object_new_object();

    json_object_array_add(array, item);
    return item;
}

void vt_json_append_text(json_object *array, const char *text)
{
    g_autofree char *valid = g_utf8_make_valid(text, -1);

    json_object_array_add(array, json_object_new_string(valid));
}

void vt_json_append_texts(json_object *array, const GPtrArray *texts)
{
    for (unsigned i = 0; i < texts->len; i++)
        vt_json_append_text(array, texts->pdata[i]);
}

void vt_json_copy(json_object *object, const char *key, json_object *from)
{
    json_object *value = NULL;

    json_object_object_get_ex(from, key, &value);
    json_object_object_add(object, key, json_object_get(value));
}

void vt_json_merge(json_object *object, json_object *from)
{
    if (!json_object_is_type(from, json_type_object))
        return;
    json_object_object_foreach (from, key, value) {
        json_object_object_add(object, key, json_object_get(value));
    }
}

const char *vt_json_string(json_object *object)
{
    return json_object_to_json_string_ext(object,
                                          JSON_C_TO_STRING_PLAIN | JSON_C_TO_STRING_NOSLASHESCAPE);
}

/* No fewer than there are: json-c also takes single quotes and comments, which hide strings. */
static size_t count_values(const char *text)
{
    size_t count = 0;

    for (bool quoted = false; *text; text++) {
        if (!quoted && strchr("'/", *text))
            return SIZE_MAX;
        count += !quoted && strchr("{[,", *text);
        quoted ^= *text == '"';
        text += *text == '\\' && text[1];
    }
    return count;
}

bool vt_json_is_within(const char *text, size_t max_values)
{
    return !max_values || count_values(text) <= max_values;
}

json_object *vt_json_parse(const char *text, size_t max_values)
{
    return *text == '{' && vt_json_is_within(text, max_values) ? json_tokener_parse(text) : NULL;
}

json_object *vt_json_get(json_object *object, const char *key, json_type type)
{
    json_object *value = NULL;

    json_object_object_get_ex(object, key, &value);
    return json_object_is_type(value, type) ? value : NULL;
}

const char *vt_json_get_text(json_object *object, const char *key)
{
    return json_object_get_string(vt_json_get(object, key, json_type_string));
}

int64_t vt_json_get_number(json_object *object, const char *key)
{
    return json_object_get_int64(vt_json_get(object, key, json_type_int));
}

double vt_json_get_real(json_object *object, const char *key)
{
    return json_object_get_double(vt_json_get(object, key, json_type_double));
}

/* json-c takes NaN, which fails each comparison. */
double vt_json_get_share(json_object *object, const char *key)
{
    double number = vt_json_get_real(object, key) + vt_json_get_number(object, key);

    return number > 0 ? MIN(number, 1) : 0;
}

bool vt_json_get_flag(json_object *object, const char *key)
{
    return json_object_get_boolean(vt_json_get(object, key, json_type_boolean));
}

json_object *vt_json_get_item(json_object *object, const char *key, size_t index)
{
    json_object *array = vt_json_get(object, key, json_type_array);

    return array ? json_object_array_get_idx(array, index) : NULL;
}

void vt_json_describe_capture(json_object *object, const struct vt_capture_info *info,
                              GPtrArray *warnings)
{
    g_autofree char *no_flow = vt_capture_why_no_flow(info);

    vt_json_text(object, "vm", info->vm_name);
    vt_json_text(object, "uuid", info->vm_uuid);
    vt_json_text(object, "host", info->host);
    vt_json_text(object, "user", info->user);
    vt_json_text(object, "reason", info->reason);
    vt_json_text(object, "scope", info->scope);
    vt_json_text(object, "method", vt_capture_method(info));
    vt_json_number_if(object, "rate_hz", info->sample_hz, info->sample_hz);
    vt_json_text(object, "no_flow", no_flow);
    vt_json_text(object, "mode", info->mode);
    vt_json_text(object, "only_function", info->only_function);
    vt_json_text(object, "trigger", info->trigger);
    vt_json_text(object, "fired", info->fired);
    vt_json_text(object, "ended_early", info->ended);
    vt_json_number_if(object, "start_unix_ns", info->begin_unix_ns, info->begin_unix_ns);
    vt_json_number_if(object, "window_ns", info->tsc_hz && info->end_tsc,
                      vt_capture_time_ns(info, info->end_tsc));
    vt_json_number_if(object, "raw_bytes", info->raw_bytes, info->raw_bytes);
    vt_json_number_if(object, "ram_bytes", info->ram_bytes, info->ram_bytes);
    vt_json_bool(object, "shared", info->shared);
    vt_json_number_if(object, "windows", info->windows, info->windows);
    vt_json_append_texts(vt_json_array(object, "warnings"), warnings);
}
