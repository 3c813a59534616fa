#pragma once

/* What each vCPU did, span by span: the time that `why` splits. */

#include "decoder/export/export.h"
#include "decoder/why/split.h"

/* The part of the window that is selected, which may be empty. */
struct vt_interval vt_timeline_window(const struct vt_export *export);

/* Gives the spans of one selected vCPU after the other's. They cover that part of the window,
 * whichever process is selected; an import has none. A holder lasts only for the call, though its
 * texts are interned, and has yet to pass vt_why_disclose() or vt_why_describe(). */
bool vt_timeline_vcpus_read(const struct vt_export *export, vt_vcpu_span_fn *fn, void *context,
                            GError **error);

/* The exits of `report --exits`. */
bool vt_timeline_exits_read(const struct vt_export *export, vt_exit_fn *fn, void *context,
                            GError **error);
