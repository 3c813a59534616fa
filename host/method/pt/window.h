#pragma once

/* PT's operations on one window, as struct vt_method describes them. Each window has new events: a
 * new event begins with a PSB+, so the sieve never relies on what a CPU had loaded before. */

#include "host/method/method.h"

bool vt_pt_window_open(struct vt_recording *recording, GError **error);
enum vt_draining vt_pt_window_start(struct vt_recording *recording);
void vt_pt_window_drain(struct vt_recording *recording);
void vt_pt_window_add_fills(struct vt_recording *recording, GArray *fills);
void vt_pt_window_add_buffer_uses(struct vt_recording *recording, uint64_t tsc, bool interrupts,
                                  GArray *uses);
void vt_pt_window_stop(struct vt_recording *recording);
void vt_pt_window_flush(struct vt_recording *recording);
void vt_pt_window_close(struct vt_recording *recording);
