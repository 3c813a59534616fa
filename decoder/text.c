#include "decoder/text.h"

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

char *vt_printable(const char *text)
{
    GString *safe = g_string_new(NULL);

    while (*text && safe->len + 4 <= VT_MAX_TEXT_BYTES) {
        gunichar c = g_utf8_get_char_validated(text, -1);

        if (c < (gunichar)-2 && g_unichar_type(c) != G_UNICODE_CONTROL &&
            g_unichar_type(c) != G_UNICODE_FORMAT) {
            g_string_append_unichar(safe, c);
            text = g_utf8_next_char(text);
        } else {
            g_string_append_printf(safe, "\\x%02x", (uint8_t)*text++);
        }
    }
    return g_string_free(safe, false);
}

char *vt_printable_line(const char *text)
{
    g_autofree char *copy = g_strdup(text);

    return vt_printable(g_strdelimit(copy, "\n", ' '));
}
