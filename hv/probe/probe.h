#pragma once

/* Whether this host, this user and a VM can be traced, and if not, why and what to do. */

#include "hv/vm/vm.h"

enum vt_probe_status {
    VT_PROBE_OK,
    VT_PROBE_WARNING, /* recording works, with less; or this could not be checked */
    VT_PROBE_FAILED,
};

struct vt_probe_result {
    /* Of a host: pt, kvm, perf-permission, pt-vmx, pt-mode, nested-paging, pt-free, locked-memory,
     * lockdown, address-filters, mtc, sampling, tracepoints, libvirt. Those that ask more about PT
     * are left out where there is none, and sampling where no samples can be taken.
     * Of a VM: vm, and unless that failed, vm-ram and vm-agent. */
    const char *id;
    enum vt_probe_status status;
    char *found;
    char *fix;             /* a sentence; NULL if OK */
    enum vt_hv_error code; /* if FAILED, the error that it amounts to */
};

/* "ok", "warning" or "failed". */
const char *vt_probe_status_name(enum vt_probe_status status);

/* Each returns an array that owns its struct vt_probe_result. `hv` may be NULL. */
GPtrArray *vt_probe_host(struct vt_hv *hv, const char *root);
GPtrArray *vt_probe_vm(const struct vt_vm *vm);

/* Can this user record guests with PT on this host? Fails with the first result that says no:
 * UNSUPPORTED for what the host lacks, REFUSED for permission. Takes milliseconds and needs no
 * libvirt. A busy PMU and the locked-memory limit are left to vt_pt_event_open(), which knows the
 * mode and the size. */
bool vt_probe_check_pt(const char *root, GError **error);

/* The same for samples, with or without their stacks. */
bool vt_probe_check_sampling(const char *root, GError **error);
