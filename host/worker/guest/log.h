#pragma once

/* The agent's log of a window: which thread ran where, and how code changed. */

#include "decoder/sideband/marks.h"
#include "host/worker/agent.h"

struct vt_log {
    struct vt_agent *agent;
    struct vt_clock_reading readings[2]; /* before and after the window */
    struct vt_schedule *schedule;
    GArray *changes; /* struct vt_agent_change, in the order of time */

    /* Whether all of it has come, and its times can be placed in the trace. */
    bool is_dated;
    struct vt_timebase base;

    GPtrArray *marks;
};

/* NULL if the agent cannot keep one. */
struct vt_log *vt_log_start(struct vt_agent *agent, bool with_user_space);
void vt_log_free(struct vt_log *log);

/* Ends it. `names`, by pid, are those of the processes before the window; NULL asks for no names.
 */
void vt_log_fetch(struct vt_log *log, GHashTable *names, const struct vt_window *window,
                  uint64_t max_doubt_ticks);

/* Where a vCPU's marks are to go. */
struct vt_marks *vt_log_marks(struct vt_log *log, unsigned vcpu);

/* Gives the rows of threads and turns, and a warning if much is unknown. */
void vt_log_store_turns(struct vt_log *log, uint64_t tsc_hz, vt_row_fn *fn, void *context);
