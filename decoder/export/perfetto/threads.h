#pragma once

/* Private to this folder: a track for each guest thread, with a slice for each call. */

#include "decoder/export/perfetto/plan.h"
#include "decoder/export/perfetto/writer.h"
#include "decoder/export/timeline-calls.h"

/* An upper bound. */
uint64_t vt_thread_tracks_bytes(const struct vt_perfetto_plan *plan,
                                const struct vt_timeline_calls *calls, unsigned level);

/* `turn` hears of the turns meanwhile. `*is_cut` is set if calls were folded for their depth. */
bool vt_thread_tracks_write(struct vt_perfetto *writer, const struct vt_perfetto_plan *plan,
                            struct vt_timeline_calls *calls, unsigned level,
                            vt_thread_turn_fn *turn, void *context, bool *is_cut, GError **error);
