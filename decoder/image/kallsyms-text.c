#include "decoder/image/kallsyms-text.h"

#include "decoder/file.h"

#include <string.h>

#define MAX_KALLSYMS_BYTES (64u << 20)

void vt_module_add_kallsyms(struct vt_module *module, const char *text)
{
    g_auto(GStrv) lines = g_strsplit(text, "\n", -1);

    for (char **line = lines; *line; line++) {
        char *rest;
        uint64_t address = g_ascii_strtoull(*line, &rest, 16);

        if (strlen(rest) < 4)
            continue;
        rest[3 + strcspn(rest + 3, "\t\r ")] = '\0';
        vt_module_add_kernel_symbol(module, address, rest[1], rest + 3);
    }
}

char *vt_kallsyms_load(const char *path, GError **error)
{
    g_autofree char *bytes = vt_file_read(path, MAX_KALLSYMS_BYTES, NULL, error);

    if (!bytes)
        return NULL;

    g_autofree char *text =
        g_utf8_make_valid(bytes + (g_str_has_prefix(bytes, "\xef\xbb\xbf") ? 3 : 0), -1);
    struct vt_module *trial = vt_module_new(0, path, NULL);

    vt_module_add_kallsyms(trial, text);

    bool usable = trial->symbols->len ||
                  vt_decoder_fail(error,
                                  "%s gives the address of no function.\n"
                                  "Copy /proc/kallsyms as root; others see only zeros.",
                                  path);

    vt_module_free(trial);
    return usable ? g_steal_pointer(&text) : NULL;
}
