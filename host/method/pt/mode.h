#pragma once

/* Chooses between thread mode and core mode, by the state of the host and of the VM's neighbours.
 */

#include "host/method/pt/state.h"

/* Sets `mode` and `planned_cpus`. */
bool vt_pt_choose_mode(struct vt_pt_recording *pt, GError **error);

/* Whether core mode may trace these CPUs. */
bool vt_pt_check_neighbours(const struct vt_pt_recording *pt, const cpu_set_t *cpus,
                            GError **error);

/* Whether each vCPU could use only one CPU when the recording began. */
bool vt_pt_is_pinned(const struct vt_pt_recording *pt);

/* Whether each vCPU still has the one CPU that it had when the recording began. */
bool vt_pt_is_still_pinned(const struct vt_pt_recording *pt);
