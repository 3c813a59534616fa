#pragma once

/* Private to config.c: the keys, and how their values are read. */

#include "host/policy/config.h"

/* Case, and a hyphen or an underscore, make no difference. VT_N_KEYS if the section has none such.
 */
enum vt_key vt_key_find(const char *name, bool of_host);

/* The key whose name is closest. */
enum vt_key vt_key_nearest(const char *name);

/* May be NULL. */
const char *vt_key_default(enum vt_key key);

bool vt_key_parse(enum vt_key key, const char *text, struct vt_value *value, GError **error);
