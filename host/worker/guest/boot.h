#pragma once

/* Reads the code of a guest that boots while the window is open, since little of it is the same
 * afterwards: the decompressor is overwritten, the kernel patches most of its pages, and its init
 * code is freed. The functions come in the order in which a recording calls them. */

#include "decoder/sideband/kernel-events.h"
#include "host/worker/guest/modules.h"
#include "host/worker/guest/versions.h"

typedef struct vt_boot vt_boot;

/* Before the window: whether no kernel is up, or one that has yet to protect its code. */
bool vt_boot_may_come(struct vt_modules *modules);

struct vt_boot *vt_boot_new(struct vt_modules *modules, const struct vt_ram_reader *ram,
                            uint64_t mtc_ticks);
void vt_boot_free(struct vt_boot *boot);

/* Before anything else reads the root. If it is the first to map a kernel that boots, that is read
 * and gets its symbols. Returns whether it maps RAM to itself, and so is no process's. */
bool vt_boot_see_root(struct vt_boot *boot, uint64_t root);

/* Code that runs where it lies in RAM, as a firmware's or a decompressor's, is read from now on. */
void vt_boot_see_survey(struct vt_boot *boot, const struct vt_survey *survey);

/* Reads the code again if that is due. Returns the microseconds until it is. */
int64_t vt_boot_keep_up(struct vt_boot *boot);

void vt_boot_end_window(struct vt_boot *boot);

/* Whether that was not a process, but code from before the kernel. */
bool vt_boot_has_visit(const struct vt_boot *boot, const struct vt_visit *visit);

/* Gives the image its spaces, whose source is the boot. It must have no others yet. Each vCPU has
 * trace up to `heard_tsc`, and no gap ends after `lost_tsc`. Returns whether the kernel's spaces
 * are among them. */
bool vt_boot_settle(struct vt_boot *boot, const struct vt_kernel_events *events, uint64_t heard_tsc,
                    uint64_t lost_tsc);

void vt_boot_load(struct vt_boot *boot, struct vt_space *space, uint64_t gva);
