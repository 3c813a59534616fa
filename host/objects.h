#pragma once

/* Builds and reads JSON objects. */

#include "decoder/capture/format.h"

#include <json.h>
#include <stdbool.h>

G_DEFINE_AUTOPTR_CLEANUP_FUNC(json_object, json_object_put)

/* Each adds a member; a NULL text is null. */
void vt_json_text(json_object *object, const char *key, const char *text);
void vt_json_number(json_object *object, const char *key, uint64_t value);
void vt_json_number_if(json_object *object, const char *key, bool known, int64_t value);
void vt_json_real(json_object *object, const char *key, double value);
void vt_json_real_if(json_object *object, const char *key, bool known, double value);
void vt_json_bool(json_object *object, const char *key, bool value);
void vt_json_hex(json_object *object, const char *key, uint64_t value);
json_object *vt_json_array(json_object *object, const char *key);

/* Appends a new object to an array. */
json_object *vt_json_item(json_object *array);

void vt_json_append_text(json_object *array, const char *text);
void vt_json_append_texts(json_object *array, const GPtrArray *texts);

/* Adds the member that `from` has under that key, or else null. */
void vt_json_copy(json_object *object, const char *key, json_object *from);

/* Adds the members of `from`, which may be NULL. */
void vt_json_merge(json_object *object, json_object *from);

/* On one line. It lasts until the object changes. */
const char *vt_json_string(json_object *object);

/* Whether it has at most so many values, or that is 0. Each takes far more memory than its text. */
bool vt_json_is_within(const char *text, size_t max_values);

/* NULL unless it is an object, and within that limit. */
json_object *vt_json_parse(const char *text, size_t max_values);

/* These take anything as `object`, and give NULL, 0 or false unless the member has that type. */
json_object *vt_json_get(json_object *object, const char *key, json_type type);
const char *vt_json_get_text(json_object *object, const char *key);
int64_t vt_json_get_number(json_object *object, const char *key);
double vt_json_get_real(json_object *object, const char *key);
bool vt_json_get_flag(json_object *object, const char *key);

/* Any kind of number, kept from 0 to 1. */
double vt_json_get_share(json_object *object, const char *key);

/* An element of the array under `key`; NULL after the last. */
json_object *vt_json_get_item(json_object *object, const char *key, size_t index);

void vt_json_describe_capture(json_object *object, const struct vt_capture_info *info,
                              GPtrArray *warnings);
