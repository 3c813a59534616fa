#pragma once

/* Private to this folder: the tracks of the vCPUs, in which no slice lies inside another. Short
 * slices that are near each other can be folded into one, which has their count and their times.
 *
 * They are fed twice: first to be counted, and after vt_vcpu_tracks_start() to be written. */

#include "decoder/export/perfetto/plan.h"
#include "decoder/export/perfetto/writer.h"
#include "decoder/export/timeline-calls.h"

typedef struct vt_vcpu_tracks vt_vcpu_tracks;

/* Of the plan, counting needs only the export and the levels. */
struct vt_vcpu_tracks *vt_vcpu_tracks_new(const struct vt_perfetto_plan *plan);
void vt_vcpu_tracks_free(struct vt_vcpu_tracks *tracks);

/* A vt_thread_turn_fn. */
void vt_vcpu_tracks_feed_turn(void *tracks, const struct vt_thread_turn *turn);

/* States, exits and these gaps. It ends a feeding, so it follows the turns. */
bool vt_vcpu_tracks_feed_rest(struct vt_vcpu_tracks *tracks, const GArray *gaps, GError **error);

/* These three give upper bounds. */
uint64_t vt_vcpu_tracks_count(const struct vt_vcpu_tracks *tracks);
uint64_t vt_vcpu_tracks_texts(const struct vt_vcpu_tracks *tracks);
uint64_t vt_vcpu_tracks_bytes(const struct vt_vcpu_tracks *tracks, unsigned level);

void vt_vcpu_tracks_start(struct vt_vcpu_tracks *tracks, struct vt_perfetto *writer,
                          unsigned level);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(vt_vcpu_tracks, vt_vcpu_tracks_free)
