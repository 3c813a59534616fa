#pragma once

/* Counts instructions by source line. */

#include "decoder/analysis/steps.h"
#include "decoder/image/debug-files.h"

/* What has no line is summed for each function. */
struct vt_line_row {
    struct vt_place place; /* of one of its instructions */
    struct vt_line line;
    uint64_t instructions;
};

/* struct vt_line_row, by falling instructions. NULL if the capture cannot be read. */
GPtrArray *vt_lines_count(struct vt_capture *capture, const struct vt_selection *selection,
                          const struct vt_decoding *decoding, struct vt_debug_files *files,
                          GError **error);
