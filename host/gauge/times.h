#pragma once

/* What the host's scheduler has done with a VM's vCPUs, from /proc. It costs the VM nothing. */

#include "hv/vm/vm.h"

struct vt_times {
    uint64_t running_ns;
    uint64_t waiting_ns;   /* for a CPU that something else had */
    uint64_t throttled_ns; /* by a quota */
};

struct vt_vcpu_times {
    struct vt_vcpu vcpu;
    bool is_known;        /* its thread was there at each reading */
    struct vt_times sum;  /* since the first reading */
    struct vt_times last; /* between the last two */

    /* Private: the kernel's counters, and the wait that it has yet to count. */
    struct vt_times raw;
    int64_t stuck_ns;
    uint64_t advance_ns;
};

struct vt_vm_times {
    pid_t pid;
    int64_t first_ns, read_ns; /* of the first reading and the last; 0 before those */
    int64_t elapsed_ns;        /* between the last two */
    unsigned n_vcpus;
    struct vt_vcpu_times vcpus[];
};

/* It keeps nothing of the VM's, so another thread can use it. g_free() frees it. */
struct vt_vm_times *vt_times_new(const struct vt_vm *vm);

bool vt_times_have_same_threads(const struct vt_vm_times *a, const struct vt_vm_times *b);

/* `now_ns` is of a monotonic clock, and not 0. */
void vt_times_read(struct vt_vm_times *times, const char *root, int64_t now_ns);
