#pragma once

/* Raw samples, held in memory until the window has closed and the maps are known. Most of a stack
 * is the same from one sample to the next, so they are compressed as one stream. */

#include "hv/sample/sample.h"

#include <glib.h>
#include <stdbool.h>

/* What a reader may allocate for each sample. That counts as held too. */
#define VT_BACKLOG_READER_BYTES 48

/* `stacks` has the bytes of the sample's ranges; NULL if they were not kept. */
typedef void vt_backlog_fn(void *context, const struct vt_sample *sample, const uint8_t *stacks);

typedef struct vt_backlog vt_backlog;

/* Past seven eighths of `max_bytes`, samples keep only their registers. Past all, they are dropped.
 * The compressor itself takes 6 MiB more. */
struct vt_backlog *vt_backlog_new(size_t max_bytes);
void vt_backlog_free(struct vt_backlog *backlog);

/* Takes samples that lie back to back. */
void vt_backlog_add(struct vt_backlog *backlog, const uint8_t *bytes, size_t size_bytes);

/* Gives the samples in the order in which they came. None may be added afterwards. */
void vt_backlog_read(struct vt_backlog *backlog, vt_backlog_fn *fn, void *context);

bool vt_backlog_has_overflowed(const struct vt_backlog *backlog);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(vt_backlog, vt_backlog_free)
