#pragma once

/* The causes that `why` names, and how large one must be. docs/investigating.md has the rules. */

#include "decoder/analysis/exits/exits.h"

/* Of the window, on the vCPU that suffered most. */
#define VT_FINDING_MIN_SHARE 0.10

#define VT_FINDING_NEIGHBOUR "neighbour"
#define VT_FINDING_SIBLING "sibling"
#define VT_FINDING_THROTTLED "throttled"
#define VT_FINDING_SPINNING "spinning"
#define VT_FINDING_EXITS "exits"
#define VT_FINDING_IO "io"
#define VT_FINDING_MEMORY "memory"
#define VT_FINDING_BLOCKED "blocked"

/* Beside the types of holder in decoder/capture/format.h. */
#define VT_CULPRIT_OTHERS "others" /* several, none of which is large alone; or unknown ones */
#define VT_CULPRIT_CGROUP "cgroup"
#define VT_CULPRIT_FUNCTION "function"
#define VT_CULPRIT_DISK "disk"
#define VT_CULPRIT_HOST "host"
#define VT_CULPRIT_GUEST "guest" /* its own doing, but that of no one function */

/* It owns nothing. The name and the UUID may be NULL. */
struct vt_culprit {
    const char *type, *name, *uuid;
};

/* What does not apply to its kind is 0 or NULL. */
struct vt_finding {
    const char *kind;
    double share;
    struct vt_culprit culprit;
    int vcpu; /* -1 if it is of the VM as a whole */

    struct vt_site site; /* of a culprit that is a function */
    uint64_t ip;
    const char *caller, *reason;
    double per_s;        /* exits, requests or faults */
    uint64_t latency_ns; /* of a disk; 0 if it is stalled */
    /* With a busy sibling; or of spinning, with a wait of `other_vcpu` for a CPU. */
    double overlap;
    int other_vcpu;
    bool is_hang;
    bool is_estimated; /* from slices of the flow, or from samples */
};

/* Whether it is one of the kernel's idle loops, which can poll, or halt without an exit. */
bool vt_site_is_idle(const struct vt_site *site);

/* Appends one to an array of them, if it is large enough. Returns whether it was. */
bool vt_findings_offer(GArray *findings, const struct vt_finding *finding);

/* Sorts them by falling share. Of those with the same kind and culprit it keeps the first, and it
 * drops those whose share has been set to 0. */
void vt_findings_settle(GArray *findings);
