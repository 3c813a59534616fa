#pragma once

/* The per-function profile of a capture. */

#include "decoder/analysis/selection.h"
#include "decoder/analysis/stack.h"
#include "decoder/capture/capture.h"

/* The causes of gaps that decoding finds. */
#define VT_GAP_NO_CODE "no-code"
#define VT_GAP_MISMATCH "code-mismatch"
#define VT_GAP_LOST "lost"

struct vt_profile {
    uint64_t instructions, calls, decode_errors;
    GPtrArray *rows; /* struct vt_row, by falling time and instructions */
    GArray *gaps;    /* struct vt_gap, by time */
    double coverage; /* NAN if there are gaps and no times */

    struct vt_functions *functions;
};

typedef struct vt_profile vt_profile;

/* The capture must outlive the result. */
struct vt_profile *vt_profile_build(struct vt_capture *capture,
                                    const struct vt_selection *selection, enum vt_engine engine,
                                    GError **error);
void vt_profile_free(struct vt_profile *profile);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(vt_profile, vt_profile_free)
