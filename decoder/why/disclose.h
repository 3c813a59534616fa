#pragma once

/* The rule of --for-tenant: nothing names the host, its users and processes, or another VM. */

#include "decoder/capture/capture.h"
#include "decoder/why/findings.h"

#define VT_WHY_IMPORT_WARNING                                                                   \
    "an import holds all that was traced, and --for-tenant cannot tell the host's code from a " \
    "guest's"

struct vt_culprit vt_why_disclose(const struct vt_culprit *culprit, bool for_tenant);

/* Such as "the VM web-2". The caller frees it. */
char *vt_why_describe(const struct vt_culprit *culprit, bool for_tenant);

/* Takes from an open capture's `info` and `warnings` all text that the host or its users wrote. Its
 * holders, readings and the CPUs of its events remain, and are the reader's to leave out. */
void vt_why_withhold(struct vt_capture *capture);
