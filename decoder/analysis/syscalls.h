#pragma once

/* A guest's system calls, from its kernel's flow. A trace has no registers, so a call is known by
 * the handler that the kernel's dispatcher chooses, and lasts for as long as the dispatcher's
 * frame. */

#include "decoder/analysis/calls/calls.h"

/* One system call in one process. */
struct vt_syscall_row {
    const struct vt_process *process;
    const char *name; /* interned; NULL if no handler was reached, as when seccomp refused it */
    bool is_32_bit;

    uint64_t unfinished; /* calls that began, and were not seen to return */
    GArray *latencies;   /* of those that returned, in ticks: uint64_t, rising */
    double total_ticks, wall_ticks;
};

struct vt_syscalls {
    GPtrArray *rows; /* by falling running time */
    bool is_muddled; /* a call was lost from sight among threads that cannot be told apart */

    const struct vt_selection *selection;
    GHashTable *found; /* rows */
    GHashTable *tasks; /* the call that each thread is in */
};

/* Returns a watcher for vt_calls_follow(), whose result must outlive the rows. */
struct vt_watcher vt_syscalls_init(struct vt_syscalls *syscalls,
                                   const struct vt_selection *selection);
void vt_syscalls_finish(struct vt_syscalls *syscalls);

/* After the flow was followed: sorts the rows and their latencies. */
void vt_syscalls_settle(struct vt_syscalls *syscalls);

/* The least latency that so many percent of the calls did not exceed; 0 if none returned. */
uint64_t vt_syscall_percentile(const struct vt_syscall_row *row, unsigned percent);
