#pragma once

/* The host kernel's counters of how busy a vCPU thread and the host are. What a kernel lacks reads
 * as 0. */

#include <glib.h>
#include <sched.h>
#include <stdbool.h>
#include <stdint.h>

#define VT_ANY_NODE (-1)

/* Since the thread began. */
struct vt_thread_load {
    uint64_t age_ns;
    uint64_t running_ns, waiting_ns; /* on a CPU, and in a run queue */
    uint64_t switches;
    uint64_t throttled_ns; /* of its cgroup and those above, in version 1 or 2 */
    int node;              /* of the CPU on which it last ran */
};

/* False if the thread has gone. */
bool vt_load_read_thread(const char *root, pid_t pid, pid_t tid, struct vt_thread_load *load);

/* A cgroup's use of its CPU quota. Periods count only while it has one, and runs. */
struct vt_quota {
    char *cgroup;
    uint64_t periods, throttled_periods;
    uint64_t throttled_ns; /* summed over the CPUs */
};

/* Of the thread's cgroup and those above it. The array frees their names. */
GArray *vt_load_read_quotas(const char *root, pid_t pid, pid_t tid);

/* What this process's cgroup and those above it can still take, counting the page cache as free.
 * UINT64_MAX if none has a limit. */
uint64_t vt_load_read_memory_room(const char *root);

/* Of a process's cgroup, unless that is the root. */
struct vt_paging_load {
    bool is_known;
    uint64_t major_faults, stall_ns;
};

void vt_load_read_paging(const char *root, pid_t pid, struct vt_paging_load *load);

/* Time in which some task waited for a resource: since boot, and as a share of the last 10 s. */
struct vt_stall {
    uint64_t total_ns;
    double recent;
};

struct vt_host_load {
    struct vt_stall cpu, memory;
    uint64_t free_bytes, total_bytes;
};

void vt_load_read_host(const char *root, struct vt_host_load *load);
