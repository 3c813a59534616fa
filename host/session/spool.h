#pragma once

/* Compresses and writes on a thread of its own, so that a slow disk does not cost trace. */

#include "decoder/capture/writer.h"

typedef struct vt_spool vt_spool;

struct vt_spool *vt_spool_new(struct vt_writer *writer);

/* Waits until all has been written. */
void vt_spool_free(struct vt_spool *spool);

/* Copies the chunk. Waits only while the backlog is too large. */
void vt_spool_add_chunk(struct vt_spool *spool, const struct vt_chunk *chunk);

/* Takes over an array that owns its rows. Never waits. */
void vt_spool_add_rows(struct vt_spool *spool, enum vt_table table, GPtrArray *rows);
