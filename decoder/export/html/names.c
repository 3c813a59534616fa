#include "decoder/export/html/names.h"

#include <string.h>

#define MAX_TEXT_BYTES 2000

json_object *vt_html_text(const char *text)
{
    if (!text || strnlen(text, MAX_TEXT_BYTES + 1) <= MAX_TEXT_BYTES)
        return text ? json_object_new_string(text) : NULL;

    const char *end = g_utf8_find_prev_char(text, text + MAX_TEXT_BYTES) ?: text;
    g_autofree char *cut = g_strdup_printf("%.*s...", (int)(end - text), text);

    return json_object_new_string(cut);
}

json_object *vt_html_list(json_object *object, const char *key)
{
    json_object *list = json_object_new_array();

    json_object_object_add(object, key, list);
    return list;
}

void vt_html_names_init(struct vt_html_names *names, json_object *data)
{
    *names = (struct vt_html_names){vt_html_list(data, "functions"), vt_html_list(data, "modules"),
                                    g_hash_table_new(NULL, NULL), g_hash_table_new(NULL, NULL)};
}

void vt_html_names_finish(struct vt_html_names *names)
{
    g_hash_table_unref(names->function_numbers);
    g_hash_table_unref(names->module_numbers);
}

static unsigned find(GHashTable *numbers, const void *key)
{
    return GPOINTER_TO_UINT(g_hash_table_lookup(numbers, key));
}

/* Numbers count from 1. */
static unsigned add(GHashTable *numbers, const void *key, json_object *list, json_object *item)
{
    json_object_array_add(list, item);
    g_hash_table_insert(numbers, (void *)key, GUINT_TO_POINTER(json_object_array_length(list)));
    return json_object_array_length(list);
}

unsigned vt_html_name(struct vt_html_names *names, const struct vt_function *function)
{
    unsigned number = find(names->function_numbers, function);

    if (number)
        return number;

    const char *module = function->module;
    json_object *item = json_object_new_array_ext(2);

    number = find(names->module_numbers, module)
                 ?: add(names->module_numbers, module, names->modules, vt_html_text(module));
    json_object_array_add(item, vt_html_text(function->name));
    json_object_array_add(item, json_object_new_uint64(number));
    return add(names->function_numbers, function, names->functions, item);
}
