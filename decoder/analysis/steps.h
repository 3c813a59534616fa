#pragma once

/* Goes through the selected steps of one vCPU's flow, in order and without stacks. */

#include "decoder/analysis/selection.h"
#include "decoder/capture/reader.h"

typedef void vt_step_fn(void *context, struct vt_block *step, uint64_t tsc);

bool vt_steps_each(struct vt_capture *capture, struct vt_codebook *book, unsigned vcpu,
                   const struct vt_selection *selection, const struct vt_decoding *decoding,
                   vt_step_fn *fn, void *context, GError **error);
