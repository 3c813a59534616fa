#pragma once

/* Private to this folder: measures a request's rates while its window is open. It asks for more
 * room in the store when they call for that, and warns at once of what will not fit. */

#include "host/recording/state.h"

typedef struct vt_rate_monitor vt_rate_monitor;

struct vt_rate_monitor *vt_rate_monitor_new(struct vt_recording *recording);
void vt_rate_monitor_free(struct vt_rate_monitor *monitor);

/* As the window opens, and before anybody is told so. It may take 2 ms. */
void vt_rate_monitor_start(struct vt_rate_monitor *monitor);

/* Call it whenever the window wakes. Returns in how many microseconds it wants to be called. */
int64_t vt_rate_monitor_poll(struct vt_rate_monitor *monitor);

/* Once the window's buffers have been flushed, and before they are closed. */
void vt_rate_monitor_stop(struct vt_rate_monitor *monitor);

/* Once all has reached the writer. The capture gets a warning only of what was really lost. */
void vt_rate_monitor_finish(struct vt_rate_monitor *monitor);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(vt_rate_monitor, vt_rate_monitor_free)
