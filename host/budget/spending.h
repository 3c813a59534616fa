#pragma once

/* The model of overhead, and what each VM has been charged by it. A cost is in nanoseconds by which
 * the VM is slowed. docs/budgets.md has the reasons. */

#include "host/budget/backoff.h"
#include "host/budget/sliding-sum.h"
#include "host/recording/plan.h"
#include "hv/sample/usage.h"

struct vt_model {
    double pt_cost;   /* the share by which PT slows what it traces */
    double switch_ns; /* to stop and start PT once */
};

/* What each nanosecond of a window costs. */
static inline double vt_model_rate(const struct vt_model *model, enum vt_mode mode,
                                   double switches_per_s)
{
    return model->pt_cost + (mode == VT_MODE_CORE ? 0 : switches_per_s * model->switch_ns / 1e9);
}

/* Of a VM's rounds of samples. */
struct vt_sampling {
    bool is_chosen; /* its round is one; or its last was, or its next is to be */
    unsigned rate_hz;
    uint64_t buffer_bytes, backlog_bytes;
    int64_t length_ns, waited_ns;

    /* What the round may cost; its CPU time for each vCPU. */
    double allowed_bytes, allowed_cpu_ns;
    /* How many times longer than `round` its rounds have to be for that: now, and at most. Beyond
     * the most, they have a lower rate. */
    double thrift, most_stretch;
    double reach_ns; /* how long a round can be; 0 unless one was too long */
    int64_t cpu_ns;  /* of the last round, which the next is charged as it begins */
};

/* Those of one VM. All zeros is a VM that has cost nothing. */
struct vt_spending {
    struct vt_sliding_sum spent;   /* on anything */
    struct vt_sliding_sum tracing; /* the part of that which is not our own CPU time */
    int64_t reserved_ns;           /* to requests whose windows are open */
    int64_t debt_ns;               /* measured beyond what was planned, and not yet in `spent` */
    int64_t request_debt_ns;       /* likewise, the CPU time of requests */

    /* The planner's own. */
    struct vt_backoff backoff;
    double served_ns, owed_ns;
    unsigned first_vcpu, n_chosen;
    uint64_t events_bytes;
    int64_t round_ns, stalled_ns, planned_cpu_ns, planned_bytes;
    unsigned n_windows;
    struct vt_sampling sampling;

    /* What its rounds have taught; 0 until one has. */
    double cpu_per_traced, stored_per_raw, interest;
    double tick_ns; /* any sampling teaches this */
};

/* The host's. */
struct vt_host_spending {
    struct vt_sliding_sum stored; /* in bytes */
    int64_t debt_bytes;
    int64_t sampled_debt_bytes; /* of rounds of samples, which are paid for first */

    bool has_time;
    int64_t time_ns;
    double served_ns; /* of the VM that has had least */
    double level;     /* the part of their shares that the store's rate has let VMs have */
    enum vt_mode mode;
    uint64_t random;
};

/* What each nanosecond of sampling costs a vCPU that runs all the time. */
static inline double vt_spending_tick_rate(const struct vt_spending *spending, unsigned rate_hz)
{
    return rate_hz * (spending->tick_ns ?: VT_GUESSED_TICK_NS) / 1e9;
}

/* Learns what a tick costs the VM. */
void vt_spending_see_ticks(struct vt_spending *spending, const struct vt_tick_usage *ticks);

/* What a request's window costs in the minute in which it costs most. */
int64_t vt_request_cost_ns(double rate, uint64_t window_ns);

/* Refuses a request that does not fit in the VM's `overhead`, and says what would. `whom` names the
 * VM in that message. */
bool vt_spending_admit(const struct vt_spending *spending, double overhead, double rate,
                       uint64_t window_ns, const char *whom, GError **error);

/* Refuses a watch that could never run within `overhead`, and says what would do. `window_ns` is 0
 * for a ring, which traces all the time. */
bool vt_spending_admit_watch(double overhead, double rate, uint64_t window_ns, GError **error);

/* The most of the time that such a watch can be given, before its CPU time is paid for. */
double vt_spending_watch_share(double overhead, double rate, bool has_windows);

/* Whether a trigger's window, and its decoding, may be afforded now. */
bool vt_spending_has_room_for_trigger(const struct vt_spending *spending, double overhead,
                                      double rate, uint64_t window_ns);

/* What a watch has traced, and its CPU time. Neither ever has a request refused. */
void vt_spending_charge_watch(struct vt_spending *spending, double overhead, double rate,
                              int64_t traced_ns, int64_t cpu_ns);

void vt_spending_charge_tracing(struct vt_spending *spending, int64_t cost_ns);

/* What a round came to. */
struct vt_outcome {
    int64_t traced_ns, cpu_ns; /* the second for each of the VM's vCPUs */
    uint64_t raw_bytes, stored_bytes;
    double drift;      /* of its profile from those before, from 0 to 1; negative if unknown */
    bool was_too_long; /* for the agent's log, or for the worker's memory */
};

void vt_spending_settle(struct vt_spending *spending, struct vt_host_spending *host,
                        const struct vt_outcome *outcome);

/* What has to outlast a restart. It is restored as if all had just been spent. */
struct vt_balance {
    int64_t spent_ns, tracing_ns, debt_ns, request_debt_ns;
};

struct vt_balance vt_spending_balance(const struct vt_spending *spending);
void vt_spending_restore(struct vt_spending *spending, const struct vt_balance *balance);

/* Whether watches and rounds owe so much CPU time that no ring may start. */
bool vt_spending_is_overdrawn(const struct vt_spending *spending, double overhead);
