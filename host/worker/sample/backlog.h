#pragma once

/* Raw samples, held in memory until the window has closed and the maps are known. Most of a stack
 * is the same from one sample to the next, so each piece of it is held once. */

#include "hv/sample/sample.h"

#include <glib.h>
#include <stdbool.h>

typedef struct vt_backlog vt_backlog;

/* Past three quarters of `max_bytes`, samples keep only their registers. Past all, they are
 * dropped. */
struct vt_backlog *vt_backlog_new(size_t max_bytes);
void vt_backlog_free(struct vt_backlog *backlog);

/* Takes samples that lie back to back. */
void vt_backlog_add(struct vt_backlog *backlog, const uint8_t *bytes, size_t size_bytes);

/* Puts the samples in the order of vCPUs, and then of time. Returns how many there are. */
size_t vt_backlog_sort(struct vt_backlog *backlog);

const struct vt_sample *vt_backlog_sample(const struct vt_backlog *backlog, size_t index);

/* The bytes of its ranges, until the next call; NULL if they were not kept. */
const uint8_t *vt_backlog_stacks(struct vt_backlog *backlog, size_t index);

bool vt_backlog_has_overflowed(const struct vt_backlog *backlog);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(vt_backlog, vt_backlog_free)
