#pragma once

/* Decodes one stream in this thread, as its chunks come. */

#include "decoder/flow/flow.h"

typedef struct vt_feeder vt_feeder;

struct vt_feeder *vt_feeder_new(const struct vt_flow_options *options, vt_stretch_fn *fn,
                                void *context);

/* A vt_chunk_fn on a feeder, which takes the chunks in order. They may hold anything. */
void vt_feeder_add(void *pointer, const struct vt_chunk *chunk);

/* Hands over the last stretches, and frees the feeder. */
void vt_feeder_finish(struct vt_feeder *feeder);
