#pragma once

/* Splits a vCPU's time by what kept it. */

#include "decoder/why/surroundings.h"

enum vt_use {
    VT_USE_GUEST,
    VT_USE_HYPERVISOR,
    VT_USE_WAITING,
    VT_USE_THROTTLED,
    VT_USE_BLOCKED,
    VT_USE_HALTED,
    VT_USE_UNKNOWN,
    VT_N_USES,
};

extern const char *const vt_use_names[VT_N_USES];

/* A stay in one use. Throttling is known only as a sum, so here it is a wait like any other. */
struct vt_vcpu_span {
    unsigned vcpu;
    enum vt_use use;
    uint64_t begin_tsc, end_tsc;
    const struct vt_culprit *holder; /* who had the CPU during a wait; NULL if unknown */
    int64_t reason;                  /* of the exit that took it out of the guest, or -1 */
};

typedef void vt_vcpu_span_fn(void *context, const struct vt_vcpu_span *span);

/* Gives spans that cover the window, in order. Each exit ends one. */
bool vt_split_walk(struct vt_capture *capture, const struct vt_surroundings *surroundings,
                   unsigned vcpu, struct vt_interval window, vt_vcpu_span_fn *fn, void *context,
                   GError **error);

struct vt_split {
    unsigned vcpu;
    double ticks[VT_N_USES];
    double page_ticks; /* of those blocked, after a touch of memory */
    GArray *waits;     /* struct vt_interval: throttled or not */
    GArray *holders;   /* struct vt_held, the largest first: they add up to the time waiting */
    GArray *siblings;  /* likewise, but of the whole window */

    const char *cgroup;       /* whose quota throttled it most, or NULL */
    double throttled_periods; /* the share of its periods in which that ran out */
};

/* From `window.begin_tsc` to its end. Clear it even if this fails. */
bool vt_split_read(struct vt_split *split, struct vt_capture *capture,
                   const struct vt_surroundings *surroundings, unsigned vcpu,
                   struct vt_interval window, GError **error);
void vt_split_clear(struct vt_split *split);

/* Tells the waits that a CPU quota caused from the others, for all the vCPUs together. */
void vt_splits_settle(struct vt_split *splits, unsigned count,
                      const struct vt_surroundings *surroundings, double window_ticks);
