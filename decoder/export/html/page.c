#include "decoder/export/html/page.h"

#include "decoder/export/html/assets.h"

#include <inttypes.h>
#include <string.h>

/* A browser has trouble with much more. */
#define MAX_BUDGET_BYTES (UINT64_C(256) << 20)

bool vt_html_check(GError **error)
{
    return *vt_html_before ||
           vt_decoder_fail(error, "this virt-trace was built without the libraries for HTML.\n"
                                  "Install npm, and build it again after 'meson setup "
                                  "--reconfigure -Dhtml=enabled build'.");
}

/* JSON has '<' only in its strings. Without any, none of them can end the element around it. */
static GString *serialise(json_object *data)
{
    const char *text = json_object_to_json_string_ext(data, JSON_C_TO_STRING_NOSLASHESCAPE);
    g_autofree char *valid = g_utf8_make_valid(text, -1);
    GString *safe = g_string_sized_new(strlen(valid));

    for (const char *at = valid; *at; at++)
        if (*at == '<' || *at == '>')
            g_string_append_printf(safe, "\\u%04x", *at);
        else
            g_string_append_c(safe, *at);
    return safe;
}

static bool save(struct vt_output *output, const GString *data, GError **error)
{
    vt_output_text(output, vt_html_before);
    vt_output_write(output, data->str, data->len);
    vt_output_text(output, vt_html_after);
    return vt_output_commit(output, error);
}

bool vt_html_write(const struct vt_html_page *page, vt_html_fill_fn *fill, void *context,
                   GError **error)
{
    uint64_t max_bytes = page->max_bytes ?: VT_HTML_MAX_BYTES;
    uint64_t viewer_bytes = strlen(vt_html_before) + strlen(vt_html_after);
    uint64_t budget_bytes = MIN(max_bytes - MIN(viewer_bytes, max_bytes), MAX_BUDGET_BYTES);

    for (;; budget_bytes = budget_bytes * 2 / 3) {
        json_object *data = json_object_new_object();

        json_object_object_add(data, "about", json_object_get(page->about));
        json_object_object_add(data, "version", json_object_new_string(VT_VERSION));
        fill(context, data, budget_bytes);

        g_autoptr(GString) text = serialise(data);

        json_object_put(data);
        if (viewer_bytes + text->len < max_bytes)
            return save(page->output, text, error);
        if (!budget_bytes) {
            g_set_error(error, VT_DECODER_ERROR, VT_DECODER_ERROR_USAGE,
                        "the page does not fit in %" PRIu64 " bytes, even with all calls folded.\n"
                        "It needs a --max-size of %" PRIu64 "K or more.",
                        max_bytes, (viewer_bytes + text->len) / 1024 + 1);
            return false;
        }
    }
}
