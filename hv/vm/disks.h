#pragma once

/* QEMU's counters of a VM's disks. */

#include "hv/vm/vm.h"

/* Of the reads, writes and flushes that have completed. Their time includes QEMU's throttling. */
struct vt_disk {
    char *name;
    uint64_t requests, busy_ns;
};

/* Returns an array of them, which frees their names. It waits for 5 s at most. */
GArray *vt_vm_read_disks(const struct vt_vm *vm, GError **error);
