#pragma once

/* Long lists of numbers, as a page holds them: seven bits to a byte, deflated, in base64. */

#include <glib.h>
#include <json.h>
#include <stdint.h>

void vt_html_put(GByteArray *numbers, uint64_t number);

/* Frees them. */
json_object *vt_html_pack(GByteArray *numbers);
