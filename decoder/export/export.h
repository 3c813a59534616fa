#pragma once

/* What every format is asked for. docs/exports.md describes the formats. */

#include "decoder/analysis/selection.h"
#include "decoder/capture/reader.h"
#include "decoder/profile/side.h"

struct vt_export {
    struct vt_capture *capture; /* what an export leaves out is added to its warnings */
    const struct vt_selection *selection;
    const struct vt_decoding *decoding;
    const char *path; /* a file or a folder, which appears only once it is whole */
    bool for_tenant;  /* nothing may name the host, its users and processes, or another VM */
    enum vt_weight weight;
    bool has_weight;    /* the user chose it */
    uint64_t max_bytes; /* 0 for the format's own limit */
    unsigned tables;    /* a bit for each enum vt_sql_table; 0 leaves the choice to the format */
};

typedef bool vt_export_fn(const struct vt_export *export, GError **error);
