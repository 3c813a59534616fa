#pragma once

/* Finds out which of the guest's threads ran where in the flow. */

#include "decoder/capture/format.h"
#include "decoder/sideband/marks.h"
#include "host/worker/guest.h"

typedef struct vt_thread_log vt_thread_log;

/* Has the agent start its log. NULL if it cannot. */
struct vt_thread_log *vt_thread_log_start(struct vt_agent *agent, struct vt_guest *guest);
void vt_thread_log_free(struct vt_thread_log *log);

/* After the window. Names are left out unless `named`. */
void vt_thread_log_fetch(struct vt_thread_log *log, bool named);

/* Where a vCPU's marks are to go. */
struct vt_marks *vt_thread_log_marks(struct vt_thread_log *log, unsigned vcpu);

/* Gives the rows, and a warning if much is unknown. */
void vt_thread_log_store(struct vt_thread_log *log, uint64_t tsc_hz, vt_row_fn *fn, void *context);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(vt_thread_log, vt_thread_log_free)
