#pragma once

/* One HTML file: the viewer, and the data that it shows. docs/html.md describes it. */

#include "decoder/export/output.h"

#include <json.h>
#include <stdint.h>

#define VT_HTML_MAX_BYTES 10000000

struct vt_html_page {
    struct vt_output *output;
    uint64_t max_bytes; /* 0 for VT_HTML_MAX_BYTES */
    json_object *about; /* what the page opens on; page/data.js has its members */
};

/* Adds the members that grow with a capture. They should shrink with `budget_bytes`, but need not
 * meet it. */
typedef void vt_html_fill_fn(void *context, json_object *data, uint64_t budget_bytes);

/* Fails if this build cannot write pages. */
bool vt_html_check(GError **error);

/* Fills it with ever smaller budgets until it fits, and commits the output. */
bool vt_html_write(const struct vt_html_page *page, vt_html_fill_fn *fill, void *context,
                   GError **error);
