#include "guest-agent/util.h"

#include "guest-agent/protocol.h"

#include <err.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>

void *must(void *pointer)
{
    if (!pointer)
        errx(1, "out of memory");
    return pointer;
}

void *grow(void *array, size_t count, size_t element_bytes)
{
    if (count & (count - 1))
        return array;
    return must(reallocarray(array, count ? 2 * count : 1, element_bytes));
}

/* The length of the printable character at `s`, or 0 (RFC 3629, section 4). */
static size_t printable_length(const uint8_t *s)
{
    if (s[0] < 0x80)
        return s[0] >= 0x20 && s[0] != 0x7f && s[0] != '\\';
    if (s[0] < 0xc2 || s[0] > 0xf4)
        return 0;

    size_t length = s[0] < 0xe0 ? 2 : s[0] < 0xf0 ? 3 : 4;
    uint8_t low = s[0] == 0xc2 || s[0] == 0xe0 ? 0xa0 : s[0] == 0xf0 ? 0x90 : 0x80;
    uint8_t high = s[0] == 0xed ? 0x9f : s[0] == 0xf4 ? 0x8f : 0xbf;

    if (s[1] < low || s[1] > high)
        return 0;
    for (size_t i = 2; i < length; i++)
        if ((s[i] & 0xc0) != 0x80)
            return 0;
    return length;
}

char *escape_name(const char *name)
{
    char text[VT_AGENT_MAX_NAME_BYTES + 1];
    size_t used = 0;

    for (const uint8_t *s = (const uint8_t *)name; *s && used + 4 < sizeof text;) {
        size_t length = printable_length(s);

        memcpy(text + used, s, length);
        used += length ? length : (size_t)snprintf(text + used, 5, "\\x%02x", *s);
        s += length ? length : 1;
    }
    return must(strndup(text, used));
}

json_object *new_hex(uint64_t value)
{
    char text[24];

    snprintf(text, sizeof text, "0x%" PRIx64, value);
    return json_object_new_string(text);
}

json_object *new_name(const char *name)
{
    AUTO_FREE char *escaped = escape_name(name);

    return json_object_new_string(escaped);
}

json_object *new_base64(const uint8_t *bytes, size_t size)
{
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    AUTO_FREE char *text = must(malloc(size / 3 * 4 + 4));
    size_t used = 0;

    for (size_t at = 0; at < size; at += 3) {
        uint32_t group = 0;

        for (size_t i = 0; i < 3; i++)
            group = group << 8 | (at + i < size ? bytes[at + i] : 0);
        for (size_t i = 0; i < 4; i++)
            text[used++] = at + i <= size ? digits[group >> (18 - 6 * i) & 63] : '=';
    }
    return json_object_new_string_len(text, used);
}

bool read_small_file(const char *path, char *buffer, size_t size)
{
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t length = fd < 0 ? -1 : read(fd, buffer, size - 1);

    buffer[length > 0 ? length : 0] = '\0';
    return length > 0;
}
