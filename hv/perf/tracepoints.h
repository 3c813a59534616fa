#pragma once

/* KVM's and the scheduler's tracepoints, as tracefs describes them. */

#include "hv/error.h"

enum vt_tracepoint {
    VT_TRACEPOINT_ENTRY,
    VT_TRACEPOINT_EXIT,
    VT_TRACEPOINT_NESTED_ENTER,
    VT_TRACEPOINT_NESTED_EXIT_SEEN,
    VT_TRACEPOINT_NESTED_LEFT,
    VT_N_TRACEPOINTS,
};

struct vt_tracepoints {
    int ids[VT_N_TRACEPOINTS];

    /* Of fields of kvm_exit: two of 32 bits, and one of 64. */
    unsigned exit_reason_offset, isa_offset, ip_offset;
};

bool vt_tracepoints_load(struct vt_tracepoints *tracepoints, const char *root, GError **error);

enum {
    VT_SCHED_WAKEUP,
    VT_SCHED_MIGRATE,
    VT_N_SCHED_TRACEPOINTS,
};

struct vt_sched_tracepoints {
    struct vt_sched_tracepoint {
        int id;
        unsigned tid_offset, cpu_offset; /* of the thread, and of where it goes; 32 bits each */
    } points[VT_N_SCHED_TRACEPOINTS];
};

bool vt_sched_tracepoints_load(struct vt_sched_tracepoints *tracepoints, const char *root,
                               GError **error);
