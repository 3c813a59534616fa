#pragma once

/* Decides who may see how much of which VM. */

#include "host/budget/planner.h"
#include "host/policy/caller.h"
#include "host/policy/config.h"
#include "host/recording/plan.h"

/* The value that the VM's sections give a key; NULL if none does. */
const struct vt_value *vt_policy_value(const struct vt_config *config,
                                       const struct vt_subject *subject, enum vt_key key);

/* The VM's value of a key that any section can have, or else the host's. */
int64_t vt_policy_number(const struct vt_config *config, const struct vt_subject *subject,
                         enum vt_key key);

/* As a share. */
double vt_policy_overhead(const struct vt_config *config, const struct vt_subject *subject);

unsigned vt_policy_weight(const struct vt_config *config, const struct vt_subject *subject);
enum vt_method_choice vt_policy_method(const struct vt_config *config,
                                       const struct vt_subject *subject);

struct vt_limits vt_policy_limits(const struct vt_config *config);

struct vt_grant {
    enum vt_allow allow;
    const char *why; /* it is no more than that */

    /* What has decided; NULL if that is the default. They last as long as the configuration. */
    const struct vt_section *section;
    const struct vt_target *target;
};

struct vt_grant vt_policy_grant(const struct vt_config *config, const struct vt_subject *subject,
                                const struct vt_caller *caller);

/* Whether the VM has `allow = none`, for root too. */
bool vt_policy_shuns(const struct vt_config *config, const struct vt_subject *subject);

/* Notes the names of the VMs that are restricted, and the grants that have expired, and stores
 * that. `vms` has all the host's that are known. After an error it holds until the process ends. */
bool vt_policy_observe(const struct vt_config *config, const GPtrArray *vms, GError **error);

/* Refuses a scope that goes beyond a grant. */
bool vt_grant_check(const struct vt_grant *grant, enum vt_scope scope, GError **error);

/* Checks a request, and if it names no scope gives it the most that is allowed. */
bool vt_policy_admit(const struct vt_config *config, const struct vt_grant *grant,
                     struct vt_request *request, GError **error);

/* Whether any VM can have `allow = none`. */
bool vt_policy_may_shun(const struct vt_config *config);

/* The pids of those among the VMs whose CPUs may be traced; NULL if that holds for any VM. `vms`
 * may be NULL. */
GArray *vt_policy_list_traceable_pids(const struct vt_config *config, const GPtrArray *vms);
