#pragma once

/* What the share of the window that lies in no gap says of a capture. Each is NAN if it says
 * nothing. */

#include "decoder/analysis/calls/calls.h"

#include <math.h>

/* Empty streams cover nothing, but their gaps still tell how much is known to be missing. An
 * import's window is only what its packets span, so a gap at an end has no length in it. */
static inline double vt_flow_coverage(const struct vt_capture_info *info,
                                      const struct vt_calls *calls)
{
    bool is_unmeasured = info->empty || (!info->scope && calls->gaps->len);

    if (info->sample_hz)
        return calls->coverage;
    return !vt_capture_has_flow(info) || (is_unmeasured && calls->coverage == 1) ? NAN
                                                                                 : calls->coverage;
}

/* Without PT, the gaps are those of the host's events. */
static inline double vt_events_coverage(const struct vt_capture_info *info,
                                        const struct vt_calls *calls)
{
    return vt_capture_has_flow(info) || info->sample_hz ? NAN : calls->coverage;
}
