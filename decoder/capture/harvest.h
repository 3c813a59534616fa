#pragma once

/* Decodes streams to learn which code ran, and gives the rows that store that much of an image. */

#include "decoder/capture/format.h"
#include "decoder/flow/flow.h"

typedef struct vt_harvest vt_harvest;

struct vt_harvest *vt_harvest_new(struct vt_image *image, const struct vt_pt_params *params);
void vt_harvest_free(struct vt_harvest *harvest);

/* The caller feeds the flow one vCPU's chunks, and finishes it. */
struct vt_flow *vt_harvest_flow(struct vt_harvest *harvest, const struct vt_resident *residents,
                                size_t n_residents);

/* Gives every space, and of their pages, maps, modules and symbols, those that ran. */
void vt_harvest_store(struct vt_harvest *harvest, vt_row_fn *fn, void *context);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(vt_harvest, vt_harvest_free)
