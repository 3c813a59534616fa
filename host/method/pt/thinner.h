#pragma once

/* A thread that pauses and resumes the sources of a `why`, as duty.h decides. A slice can be
 * shorter than a millisecond, so the thread that drains the host events would be too late for it.
 */

#include "host/method/pt/source.h"

struct vt_thinner;

/* Starts the sources (struct vt_pt_source), and returns once their first rates are known. */
struct vt_thinner *vt_thinner_start(struct vt_recording *recording, const GPtrArray *sources);

/* For a source that has been started since, and one that is about to be stopped. */
void vt_thinner_add(struct vt_thinner *thinner, struct vt_pt_source *source);
void vt_thinner_remove(struct vt_thinner *thinner, const struct vt_pt_source *source);

/* Another session can make the window longer. */
void vt_thinner_set_window(struct vt_thinner *thinner, uint64_t window_ns);

/* No source is resumed after this. */
void vt_thinner_stop(struct vt_thinner *thinner);

/* Once the sources have finished: frees it. If it has thinned the trace, the capture gets a warning
 * that says why. Returns whether it has. */
bool vt_thinner_finish(struct vt_thinner *thinner);
