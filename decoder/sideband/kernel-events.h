#pragma once

/* What a guest's kernel did that puts its own code or that of its processes in doubt. */

#include "decoder/sideband/survey.h"

/* With page-table isolation, Linux keeps the root for user mode in the page after the kernel's. */
#define VT_USER_ROOT_BIT UINT64_C(0x1000)

typedef struct vt_kernel_events vt_kernel_events;

/* `watched` is what the surveys look for: nothing, if the trace lacks some of the kernel's flow. */
struct vt_kernel_events *vt_kernel_events_new(const struct vt_watched *watched,
                                              const struct vt_pt_params *params);
void vt_kernel_events_free(struct vt_kernel_events *events);

/* Give it one vCPU's chunks after the other's, and then settle it. */
void vt_kernel_events_add(struct vt_kernel_events *events, const struct vt_survey *survey);
void vt_kernel_events_settle(struct vt_kernel_events *events);

/* Whether the kernel's flow was searched at all; and whether it was between two times. */
bool vt_kernel_events_are_known(const struct vt_kernel_events *events);
bool vt_kernel_events_cover(const struct vt_kernel_events *events, uint64_t begin_tsc,
                            uint64_t end_tsc);

/* Whether anything wrote past a page's protection, through ptrace or /proc/PID/mem, between two
 * times. The trace does not show to which process. */
bool vt_kernel_events_has_write(const struct vt_kernel_events *events, uint64_t begin_tsc,
                                uint64_t end_tsc);

/* Whether a process changed the protection of any of its pages, between two times. */
bool vt_kernel_events_has_mprotect(const struct vt_kernel_events *events, uint64_t root,
                                   uint64_t begin_tsc, uint64_t end_tsc);

/* When it last did so between two times; 0 if it did not. */
uint64_t vt_kernel_events_last_mprotect(const struct vt_kernel_events *events, uint64_t root,
                                        uint64_t begin_tsc, uint64_t end_tsc);

/* Whether a uprobe fired in this page, under this root. */
bool vt_kernel_events_has_probe(const struct vt_kernel_events *events, uint64_t root, uint64_t gva);

/* Whether a task left a root for good, by an exit or an exec, between two times; and whether one
 * began on it. A root that changes hands has both, with no user code in between. */
bool vt_kernel_events_has_exit(const struct vt_kernel_events *events, uint64_t root,
                               uint64_t begin_tsc, uint64_t end_tsc);
bool vt_kernel_events_has_start(const struct vt_kernel_events *events, uint64_t root,
                                uint64_t begin_tsc, uint64_t end_tsc);

/* When a task first began to leave a root between two times, if no loss can hide an earlier one;
 * or 0. Its pages are still mapped then. */
uint64_t vt_kernel_events_first_exit(const struct vt_kernel_events *events, uint64_t root,
                                     uint64_t begin_tsc, uint64_t end_tsc);

/* The times at which functions of one of the kinds for a boot ran, in order. */
GArray *vt_kernel_events_times(const struct vt_kernel_events *events, enum vt_watched_kind kind);

/* Two times for each loss that a chunk shows: when it began, and when it ended. */
GArray *vt_kernel_events_losses(const struct vt_kernel_events *events);

/* The time up to which each of the guest's vCPUs has trace; 0 if one has none. */
uint64_t vt_kernel_events_heard_tsc(const struct vt_kernel_events *events, size_t n_vcpus);

/* When the kernel patched its own code or unloaded a module, as far as the trace shows. */
struct vt_kernel_patching {
    bool was_seen, has_unloaded;
    bool has_boot; /* the trace began before the kernel did */
    uint64_t first_tsc, last_tsc;
};

const struct vt_kernel_patching *vt_kernel_events_patching(const struct vt_kernel_events *events);

/* Whether vCPU 0 ran as a CPU does out of reset, with no root; and whether it had one before. */
bool vt_kernel_events_has_boot(const struct vt_kernel_events *events);
bool vt_kernel_events_has_reboot(const struct vt_kernel_events *events);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(vt_kernel_events, vt_kernel_events_free)
