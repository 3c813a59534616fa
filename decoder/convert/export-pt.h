#pragma once

#include "decoder/analysis/selection.h"
#include "decoder/capture/capture.h"

/* Makes a new folder, mode 0700, with each selected vCPU's stream, the code, and a manifest. A
 * stream is cut only at chunks, and never by process. */
bool vt_export_pt(struct vt_capture *capture, const struct vt_selection *selection,
                  const char *folder, GError **error);
