#pragma once

/* Finds the ORC tables of a running Linux and of its modules. The symbols that point to them may be
 * missing, so they are found by their shape. Only the pages that are needed are read. The memory
 * may hold anything: at most 128 MiB are read. */

#include "decoder/image/kernel-layout.h"
#include "decoder/image/module-kallsyms.h"
#include "decoder/unwind/rule.h"

typedef struct vt_orc_tables vt_orc_tables;

/* The kernel's code begins at `first_gva`. NULL if it has no table. */
struct vt_orc_tables *vt_orc_tables_find(vt_kernel_read_fn *read, void *context,
                                         uint64_t first_gva);
void vt_orc_tables_free(struct vt_orc_tables *tables);

/* Its table is sought when it is first needed. */
void vt_orc_tables_add_module(struct vt_orc_tables *tables, const struct vt_loaded_module *module);

/* Whether the address is of the kernel's image, or of a module that has a table. */
bool vt_orc_tables_cover(struct vt_orc_tables *tables, uint64_t gva);

/* NULL if they have none there. */
struct vt_frame_rule *vt_orc_tables_rule(struct vt_orc_tables *tables, uint64_t gva);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(vt_orc_tables, vt_orc_tables_free)
