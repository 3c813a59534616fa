#pragma once

/* How much of a timeline is folded. Level 0 keeps all, and the last folds all. Each between them
 * folds what is shorter than a round number of nanoseconds. */

#include "decoder/capture/capture.h"

#define VT_N_LEVELS 80

struct vt_levels {
    uint64_t min_ticks[VT_N_LEVELS]; /* of what each keeps */
};

/* Fails, and says why, for a capture that has no times. */
bool vt_levels_init(struct vt_levels *levels, const struct vt_capture *capture, GError **error);

/* The last level that keeps something so long. */
unsigned vt_levels_find(const struct vt_levels *levels, uint64_t ticks);

/* What a level keeps lasts at least so long. UINT64_MAX for the last. */
uint64_t vt_level_ns(unsigned level);
