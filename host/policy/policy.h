#pragma once

/* Decides who may see how much of which VM. */

#include "host/budget/planner.h"
#include "host/objects.h"
#include "host/policy/caller.h"
#include "host/policy/config.h"
#include "host/session/plan.h"

/* What sections are matched with. It owns nothing, and each may be NULL. */
struct vt_subject {
    const char *name, *uuid, *project, *project_name;
};

struct vt_subject vt_subject_of_vm(const struct vt_vm *vm);

/* As the keys "vm", "uuid", "project" and "project_name". */
struct vt_subject vt_subject_of_json(json_object *object);
void vt_subject_to_json(const struct vt_subject *subject, json_object *object);

/* Whether they are one VM: by UUID, or if neither has one by name. */
bool vt_subject_is(const struct vt_subject *a, const struct vt_subject *b);

/* What the daemon and the fleet know it by. */
static inline const char *vt_subject_key(const struct vt_subject *subject)
{
    return subject->uuid ?: subject->name;
}

/* The value that the VM's sections give a key; NULL if none does. */
const struct vt_value *vt_policy_value(const struct vt_config *config,
                                       const struct vt_subject *subject, enum vt_key key);

/* The VM's value of a key that any section can have, or else the host's. */
int64_t vt_policy_number(const struct vt_config *config, const struct vt_subject *subject,
                         enum vt_key key);

/* As a share. */
double vt_policy_overhead(const struct vt_config *config, const struct vt_subject *subject);

unsigned vt_policy_weight(const struct vt_config *config, const struct vt_subject *subject);

struct vt_limits vt_policy_limits(const struct vt_config *config);

struct vt_grant {
    enum vt_allow allow;
    const char *why; /* it is no more than that */
};

struct vt_grant vt_policy_grant(const struct vt_config *config, const struct vt_subject *subject,
                                const struct vt_caller *caller, int64_t now_s);

/* Refuses a scope that goes beyond a grant. */
bool vt_grant_check(const struct vt_grant *grant, enum vt_scope scope, GError **error);

/* Checks a request, and if it names no scope gives it the most that is allowed. */
bool vt_policy_admit(const struct vt_config *config, const struct vt_grant *grant,
                     struct vt_request *request, GError **error);

/* Whether any VM can have `allow = none`. */
bool vt_policy_may_shun(const struct vt_config *config);

/* The pids of those among the VMs whose CPUs may be traced; NULL if that holds for any VM. `vms`
 * may be NULL. */
GArray *vt_policy_list_tolerant(const struct vt_config *config, const GPtrArray *vms);
