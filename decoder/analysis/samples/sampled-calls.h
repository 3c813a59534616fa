#pragma once

/* What following calls gives for a capture that was sampled: a profile with only its times. */

#include "decoder/analysis/calls/calls.h"
#include "decoder/analysis/samples/samples.h"

/* `slices` may be NULL. */
struct vt_calls *vt_sampled_calls_read(struct vt_capture *capture,
                                       const struct vt_selection *selection,
                                       struct vt_slices *slices, GError **error);

/* A stack that is not whole lies beneath vt_unknown_callers. */
struct vt_profile *vt_sampled_calls_profile(const struct vt_calls *calls);
