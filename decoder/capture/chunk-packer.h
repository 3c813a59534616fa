#pragma once

/* Compresses chunks, for one thread. It keeps its memory from one to the next. */

#include "decoder/pt/chunk.h"

#include <glib.h>

typedef struct vt_chunk_packer vt_chunk_packer;

struct vt_chunk_packer *vt_chunk_packer_new(void);
void vt_chunk_packer_free(struct vt_chunk_packer *packer);

/* A floating row of the table `chunks`. */
GVariant *vt_chunk_packer_pack(struct vt_chunk_packer *packer, const struct vt_chunk *chunk);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(vt_chunk_packer, vt_chunk_packer_free)
