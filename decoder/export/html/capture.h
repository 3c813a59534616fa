#pragma once

/* The page of a capture: its timeline, its tree of calls and its functions. */

#include "decoder/analysis/calls/calls.h"
#include "decoder/export/export.h"
#include "decoder/export/output.h"

#include <json.h>

/* Follows the calls as vt_html_write_capture() needs them. */
struct vt_calls *vt_html_follow(const struct vt_export *export, GError **error);

bool vt_html_write_capture(const struct vt_export *export, const struct vt_calls *calls,
                           json_object *about, struct vt_output *output, GError **error);
