#pragma once

/* The .eh_frame of each file that a guest's processes map. It comes from the agent. Without one
 * that gives it, it comes from those of its pages that a live process has in its page tables. */

#include "decoder/unwind/eh-frame.h"
#include "host/worker/guest/modules.h"

typedef struct vt_file_tables vt_file_tables;

struct vt_file_tables *vt_file_tables_new(struct vt_modules *modules);
void vt_file_tables_free(struct vt_file_tables *tables);

/* NULL if none can be found. `root`, which may be NULL, is the table of a live process that has the
 * map; it must last as long as `tables`. */
struct vt_eh_frame *vt_file_tables_get(struct vt_file_tables *tables, const struct vt_map *map,
                                       const uint64_t *root);

/* Whether a part of a table was wanted from RAM, and was not there. */
bool vt_file_tables_has_missed(const struct vt_file_tables *tables);
