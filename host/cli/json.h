#pragma once

/* What --json prints. */

#include "host/objects.h"

/* Prints it on one line, and drops it. */
void vt_json_print(json_object *object);

/* For an object that is too large to hold: prints its first members, and drops them. Lists follow,
 * item by item. The caller closes each list, and the object. */
void vt_json_print_open(json_object *object);
void vt_json_open_list(const char *key);
void vt_json_print_item(json_object *item, size_t index);
