#include "decoder/export/html/numbers.h"

#include "decoder/varint.h"

#include <zlib.h>

/* Higher levels take far longer, and gain little. */
#define LEVEL 4

void vt_html_put(GByteArray *numbers, uint64_t number)
{
    uint8_t bytes[VT_VARINT_MAX_BYTES];

    g_byte_array_append(numbers, bytes, vt_varint_put(bytes, number) - bytes);
}

json_object *vt_html_pack(GByteArray *numbers)
{
    uLongf size_bytes = compressBound(numbers->len);
    g_autofree uint8_t *deflated = g_malloc(size_bytes);

    if (compress2(deflated, &size_bytes, numbers->data, numbers->len, LEVEL) != Z_OK)
        g_error("out of memory");
    g_byte_array_unref(numbers);

    g_autofree char *text = g_base64_encode(deflated, size_bytes);

    return json_object_new_string(text);
}
