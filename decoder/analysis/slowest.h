#pragma once

/* The longest calls of one function, and where their time went. */

#include "decoder/analysis/calls/calls.h"

enum vt_cause {
    VT_CAUSE_RUNNING,
    VT_CAUSE_INTERRUPTED,
    VT_CAUSE_GUEST_PREEMPTED,
    VT_CAUSE_GUEST_BLOCKED,
    VT_CAUSE_SWITCHED_OUT, /* in the guest, for a reason that is not known */
    VT_CAUSE_HYPERVISOR,
    VT_CAUSE_HOST_PREEMPTED,
    VT_CAUSE_HOST_ASLEEP,
    VT_CAUSE_UNTRACED,
    VT_N_CAUSES,
};

extern const char *const vt_cause_names[VT_N_CAUSES];

/* The time that a call spent in one function, for one cause. */
struct vt_part {
    const struct vt_function *function;
    enum vt_cause cause;
    uint64_t instructions;
    double ticks;
};

struct vt_call {
    const struct vt_thread *thread;
    const struct vt_function *function;
    unsigned vcpu; /* on which it ended */
    uint64_t begin_tsc, end_tsc;
    bool complete; /* both its call and its return were seen */
    uint64_t instructions;
    double ticks[VT_N_CAUSES], wall_ticks;
    GArray *parts; /* largest first */

    const struct vt_node *frame;
    uint32_t n_drops; /* of its stack */
    unsigned level;   /* of interrupts */
    GArray *absences;
};

struct vt_slowest {
    GPtrArray *longest; /* struct vt_call, the longest first */
    uint64_t n_calls;   /* a recursion is one */

    const char *function;
    unsigned limit;
    GHashTable *open;    /* calls, by their threads */
    GHashTable *tallies; /* by thread: its stack's drops, and below them its calls since the last */
};

/* Returns a watcher for vt_calls_follow(). A `limit` of 0 keeps every call. */
struct vt_watcher vt_slowest_init(struct vt_slowest *slowest, const char *function, unsigned limit);
void vt_slowest_finish(struct vt_slowest *slowest);

/* After the flow was followed: sorts the calls, and tells by the host's events why their vCPUs
 * were not in the guest. */
bool vt_slowest_explain(struct vt_slowest *slowest, struct vt_capture *capture, GError **error);
