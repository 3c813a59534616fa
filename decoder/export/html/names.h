#pragma once

/* Numbers the functions that a page mentions, so that it has each name once. */

#include "decoder/stack/functions.h"

#include <json.h>

/* The number of no function: of those that were too small to keep. */
#define VT_HTML_FOLDED 0

struct vt_html_names {
    json_object *functions, *modules;
    GHashTable *function_numbers, *module_numbers;
};

/* Adds "functions" and "modules" to `data`, where they then grow. */
void vt_html_names_init(struct vt_html_names *names, json_object *data);
void vt_html_names_finish(struct vt_html_names *names);

unsigned vt_html_name(struct vt_html_names *names, const struct vt_function *function);

/* A JSON string, cut short if it is absurdly long; or null. */
json_object *vt_html_text(const char *text);

/* Adds a new array as a member. */
json_object *vt_html_list(json_object *object, const char *key);
