#pragma once

/* What jobs need of the program that runs them: the daemon, a command, or a test. Jobs read no
 * clock and no file themselves. Each operation gets `context` first. */

#include "host/budget/accounts.h"
#include "host/policy/access.h"
#include "host/runner/messages.h"
#include "host/store/store.h"

struct vt_job;

struct vt_job_env {
    void *context;
    const struct vt_access *access;
    struct vt_accounts *accounts;
    struct vt_caller *self; /* who asks for what policy starts */

    int64_t (*now_ns)(void *context); /* of CLOCK_MONOTONIC */
    int64_t (*now_unix_ns)(void *context);
    void (*log)(const char *format, ...) G_GNUC_PRINTF(1, 2);

    /* Something has happened that vt_scheduler_review() has to see. Not from within this call. */
    void (*changed)(void *context);

    /* A runner's answers go to vt_job_hear(), and its end to vt_job_lose_runner(). */
    bool (*start_runner)(void *context, struct vt_job *job, GError **error);
    void (*send)(void *context, struct vt_job *job, const struct vt_runner_order *order);
    void (*kill_runner)(void *context, struct vt_job *job);

    /* Sets `job->reservation`; or resizes that, which with NULL keeps its owner. */
    bool (*reserve)(void *context, struct vt_job *job, struct vt_caller *owner,
                    uint64_t wanted_bytes, GError **error);
    void (*release)(void *context, struct vt_job *job);

    /* Makes the reservation as much larger as it can, up to that size. May be NULL. */
    void (*grow)(void *context, struct vt_job *job, uint64_t wanted_bytes);

    /* Keeps the capture, writes its record to the audit log, and later calls vt_job_stored(). */
    void (*commit)(void *context, struct vt_job *job, struct vt_caller *owner,
                   json_object *description, json_object *record);

    /* The pids of the VMs that the caller's recordings may trace or name; NULL for any. */
    GArray *(*list_traceable)(void *context, const struct vt_caller *caller);

    /* Adds a copy of the subject of each other VM that may use this one's CPUs. May be NULL. */
    void (*add_neighbours)(void *context, const struct vt_subject *subject, GPtrArray *subjects);

    /* For metrics. They may be NULL. */
    void (*count_window)(void *context, const struct vt_job *job,
                         const struct vt_runner_report *report);
    void (*count_failure)(void *context, const struct vt_subject *subject, const GError *error);

    /* Only rounds and watches need these. */
    unsigned most_unwinding; /* rounds of samples that are interrupted; 0 for no limit */
    void (*look_again)(void *context, const char *address);
    bool (*is_absent)(void *context, const struct vt_subject *subject, const char *address);
    bool (*may_reach)(void *context, const char *address, const struct vt_caller *caller,
                      GError **error);
    double (*switches_per_s)(void *context, const struct vt_subject *subject); /* -1 if unknown */
};

static inline const struct vt_config *vt_env_config(const struct vt_job_env *env)
{
    return *env->access->config;
}

static inline int64_t vt_env_now_ns(const struct vt_job_env *env)
{
    return env->now_ns(env->context);
}
