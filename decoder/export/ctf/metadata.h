#pragma once

/* Private to this folder: the text that tells a reader how the streams are laid out. */

#include "decoder/export/facts.h"
#include "decoder/export/output.h"
#include "decoder/export/timeline-clock.h"

enum vt_ctf_event {
    VT_CTF_CALL_ENTRY,
    VT_CTF_CALL_EXIT,
    VT_CTF_VCPU_STATE,
    VT_CTF_VM_EXIT,
    VT_CTF_GAP,
    VT_CTF_N_EVENTS,
};

/* Returns whether its clock could be tied to the wall's. */
bool vt_ctf_write_metadata(struct vt_output *folder, const struct vt_timeline_clock *clock,
                           const struct vt_export *export, const struct vt_calls *totals);
