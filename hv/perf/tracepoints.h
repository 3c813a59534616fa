#pragma once

/* KVM's tracepoints, as tracefs describes them. */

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

    /* Of two 32-bit fields of kvm_exit. */
    unsigned exit_reason_offset, isa_offset;
};

bool vt_tracepoints_load(struct vt_tracepoints *tracepoints, const char *root, GError **error);
