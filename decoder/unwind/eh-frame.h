#pragma once

/* The rules in a file's .eh_frame (LSB, "Exception Frames"). Only the entries that are wanted are
 * read, so a table with pages missing still serves for the rest. It may hold anything. */

#include "decoder/unwind/rule.h"

/* All addresses are the file's own. */
struct vt_eh_frame_extents {
    uint64_t index, index_bytes; /* .eh_frame_hdr; 0 if it has none */
    uint64_t table, table_bytes; /* .eh_frame; needed only without an index */
};

/* Returns whether all of the bytes are there. */
typedef bool vt_eh_frame_read_fn(void *context, uint64_t address, void *bytes, size_t size_bytes);

typedef struct vt_eh_frame vt_eh_frame;

struct vt_eh_frame *vt_eh_frame_new(const struct vt_eh_frame_extents *extents,
                                    vt_eh_frame_read_fn *read, void *context);
void vt_eh_frame_free(struct vt_eh_frame *eh_frame);

/* NULL if it has none there. The bytes that are interpreted are taken from `*budget`. */
struct vt_frame_rule *vt_eh_frame_find(struct vt_eh_frame *eh_frame, uint64_t address,
                                       int64_t *budget);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(vt_eh_frame, vt_eh_frame_free)
