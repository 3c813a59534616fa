#pragma once

/* Compresses chunks, for one thread. It keeps its memory from one to the next. */

#include "decoder/pt/chunk.h"

#include <glib.h>
#include <stdbool.h>

typedef struct vt_chunk_packer vt_chunk_packer;

/* One that `hurries` takes a sixth less time, and its frames are up to a tenth larger. */
struct vt_chunk_packer *vt_chunk_packer_new(bool hurries);
void vt_chunk_packer_free(struct vt_chunk_packer *packer);

/* A floating row of the table `chunks`. */
GVariant *vt_chunk_packer_pack(struct vt_chunk_packer *packer, const struct vt_chunk *chunk);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(vt_chunk_packer, vt_chunk_packer_free)
