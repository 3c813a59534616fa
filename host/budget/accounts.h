#pragma once

/* An account for each VM that is profiled, or has been charged for tracing. */

#include "decoder/profile/fingerprint.h"
#include "host/budget/planner.h"
#include "host/policy/policy.h"
#include "hv/load.h"

struct vt_accounts {
    struct vt_config *const *config; /* where the configuration in force is */
    GHashTable *by_key;
    struct vt_host_spending spending;
    unsigned n_profiled;
    bool is_active; /* something has been charged, which only the planner's slots pay off */

    /* Called before anything is traced on an account, and afterwards. May be NULL. */
    void (*save)(struct vt_accounts *accounts);
    bool has_saved_any;
};

struct vt_account {
    struct vt_tenant tenant; /* first, so that an account can pass for it */
    char *key;               /* the VM's UUID, or else its name */
    unsigned n_holds;
    uint64_t n_windows, traced_ns;

    /* The rest is for profiling. The VM is as it was when it last had no round. */
    struct vt_job *round; /* may be NULL */
    bool is_present;
    struct vt_subject *subject;
    char *address;
    pid_t pid;
    struct vt_vcpu *vcpus;
    struct vt_thread_load *loads;
    int64_t measured_ns;

    enum vt_scope scope;
    const char *blocked_by; /* why it is not profiled, although its policy asks for that */
    char *trouble;          /* of its last round, if that failed */
    unsigned n_failures;
    int64_t retry_ns;
    const char *retry_reason; /* what blocks it until then */
    bool avoids_core_mode;
    int64_t avoids_pt_until_ns; /* since PT could not be had for it */
    struct vt_baseline baseline;
};

void vt_accounts_init(struct vt_accounts *accounts, struct vt_config *const *config);
void vt_accounts_finish(struct vt_accounts *accounts);
void vt_accounts_save(struct vt_accounts *accounts);

/* NULL if it has none. */
struct vt_account *vt_accounts_find(const struct vt_accounts *accounts,
                                    const struct vt_subject *subject);
struct vt_account *vt_accounts_get(struct vt_accounts *accounts, const struct vt_subject *subject);

/* All zeros if it has no account. */
const struct vt_spending *vt_accounts_spending(const struct vt_accounts *accounts,
                                               const struct vt_subject *subject);

/* What each nanosecond of such a recording is expected to cost the VM. */
double vt_accounts_rate(const struct vt_accounts *accounts, const struct vt_subject *subject,
                        const struct vt_request *request, enum vt_mode mode, double switches_per_s);

/* The share of a VM's `overhead` that a request could have now. */
double vt_accounts_spare(const struct vt_accounts *accounts, const struct vt_subject *subject);

bool vt_account_is_settled(const struct vt_account *account);

/* Refuses a window that would pass the `overhead` of one of the VMs that it slows. `slowed` has
 * their struct vt_subject, and the traced VM's first. `rate` is what a nanosecond costs. */
bool vt_accounts_admit(const struct vt_accounts *accounts, const GPtrArray *slowed, double rate,
                       uint64_t window_ns, GError **error);

/* Holds what a window is to cost, until it is settled for what it did cost. */
struct vt_cost_hold *vt_accounts_hold(struct vt_accounts *accounts, const GPtrArray *slowed,
                                      double rate, uint64_t window_ns);
void vt_cost_hold_resize(struct vt_cost_hold *hold, uint64_t window_ns);
/* Replaces the rate that was foreseen with one that was measured. */
void vt_cost_hold_set_rate(struct vt_cost_hold *hold, double rate);
void vt_cost_hold_settle(struct vt_cost_hold *hold, uint64_t window_ns);
