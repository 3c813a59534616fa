#include "hv/files.h"

#include <glob.h>
#include <string.h>

#define FORMAT_PATH(format)                          \
    ({                                               \
        va_list args;                                \
        va_start(args, format);                      \
        char *made = g_strdup_vprintf(format, args); \
        va_end(args);                                \
        made;                                        \
    })

char *vt_read_text(const char *format, ...)
{
    g_autofree char *path = FORMAT_PATH(format);
    char *text = NULL;

    return g_file_get_contents(path, &text, NULL, NULL) ? g_strstrip(text) : NULL;
}

int64_t vt_read_number(int64_t fallback, int base, const char *format, ...)
{
    g_autofree char *path = FORMAT_PATH(format);
    g_autofree char *text = vt_read_text("%s", path);
    char *end = NULL;
    int64_t value = text ? g_ascii_strtoll(text, &end, base) : 0;

    return text && end != text ? value : fallback;
}

GStrv vt_glob(const char *format, ...)
{
    g_autofree char *pattern = FORMAT_PATH(format);
    glob_t found = {0};
    GStrv paths = glob(pattern, 0, NULL, &found) ? g_new0(char *, 1) : g_strdupv(found.gl_pathv);

    globfree(&found);
    return paths;
}

GStrv vt_glob_in(const char *folder, const char *pattern)
{
    g_autoptr(GString) quoted = g_string_new(NULL);

    for (; *folder; folder++)
        g_string_append_printf(quoted, "%s%c", strchr("*?[\\", *folder) ? "\\" : "", *folder);
    return vt_glob("%s/%s", quoted->str, pattern);
}

char *vt_text_field(const char *text, const char *key)
{
    for (const char *line = text; line; line = strchr(line, '\n')) {
        line += *line == '\n';
        if (!g_str_has_prefix(line, key))
            continue;

        const char *rest = line + strlen(key);

        rest += strspn(rest, " \t");
        if (*rest == ':')
            return g_strstrip(g_strndup(rest + 1, strcspn(rest + 1, "\n")));
    }
    return NULL;
}

bool vt_has_capability(const char *root, int capability)
{
    g_autofree char *status = vt_read_text("%s/proc/self/status", root);
    g_autofree char *bits = vt_text_field(status, "CapEff");

    return bits && (g_ascii_strtoull(bits, NULL, 16) >> capability & 1);
}

int vt_last_number(const char *path)
{
    const char *name = strrchr(path, '/');

    return g_ascii_strtoll(name + strcspn(name, G_CSET_DIGITS), NULL, 10);
}
