#pragma once

/* Reads those of a stream's messages that match a subject with wildcards, in order. The server does
 * the matching. */

#include "host/fleet/bus/bus.h"

typedef struct vt_tail vt_tail;

struct vt_tail *vt_tail_new(struct vt_bus *bus, enum vt_stream stream, const char *filter, ...)
    G_GNUC_PRINTF(3, 4);
void vt_tail_free(struct vt_tail *tail);

/* Gives all that are stored, the first time; and then those that have arrived, or waits so long
 * for one. After a failure it can go on. */
bool vt_tail_read(struct vt_tail *tail, int wait_ms, vt_letter_fn *fn, void *context,
                  GError **error);

/* How many there are, without fetching them. */
bool vt_tail_count(struct vt_tail *tail, uint64_t *count, GError **error);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(vt_tail, vt_tail_free)
