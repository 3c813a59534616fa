#pragma once

/* The worker's way through a recording's trace, on all jobs. Each chunk is surveyed once, while the
 * window is open if the jobs keep up, and decoded once afterwards. Chunks wait in the capture, so
 * to fall behind costs no memory. The functions come in the order in which a recording calls them.
 */

#include "decoder/capture/executed-code.h"
#include "decoder/capture/writer.h"
#include "host/worker/guest/guest.h"

struct vt_trace_source {
    /* The struct vt_listed_chunk whose ids are above this one, by id. */
    GArray *(*list)(int64_t after_id);
    /* A chunk's frame; empty if it has been dropped. */
    GBytes *(*fetch)(int64_t id);
};

typedef struct vt_trace vt_trace;

struct vt_trace *vt_trace_new(const struct vt_trace_source *source, struct vt_chunk_pool *pool,
                              struct vt_guest *guest, const struct vt_pt_params *params);
void vt_trace_free(struct vt_trace *trace);

/* Hands new chunks to the jobs without waiting, and shows the guest the surveys that they have
 * made. Returns whether more chunks are waiting. */
bool vt_trace_follow(struct vt_trace *trace);

/* After vt_guest_end_window(): gives the guest a survey of each chunk that the capture has kept. */
void vt_trace_survey(struct vt_trace *trace);

/* `log` gets the marks, unless it is NULL. */
void vt_trace_decode(struct vt_trace *trace, struct vt_executed_code *executed, struct vt_log *log);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(vt_trace, vt_trace_free)
