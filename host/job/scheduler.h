#pragma once

/* Owns all jobs, and decides which may have what there is only so much of: `memory`, a VM's agent,
 * and PT, which has one mode at a time on the whole host. */

#include "host/job/job.h"

struct vt_scheduler {
    const struct vt_job_env *env;
    GPtrArray *jobs; /* oldest first */
    bool is_paused;  /* no job may trace or sample */
    bool is_stopping;
    uint64_t other_bytes; /* of `memory`, which top's counters have */
    uint64_t n_sessions;  /* so far, for naming them */
    int64_t reviewed_ns;
};

/* Of the jobs of some priority and higher. */
struct vt_jobs_usage {
    uint64_t bytes;    /* with `other_bytes` */
    enum vt_mode mode; /* AUTO if none holds the hardware in a mode that is known */
    bool has_overhead; /* one has events that slow a VM */
    bool is_unsettled; /* one waits for others to give way, or has yet to learn its mode */
};

void vt_scheduler_init(struct vt_scheduler *scheduler, const struct vt_job_env *env);

/* Drops the jobs that are left, and audits that. It is for a program that is about to exit. */
void vt_scheduler_finish(struct vt_scheduler *scheduler);

/* Takes over the job, and starts its runner. If that fails, so does the job, at the next review. */
void vt_scheduler_submit(struct vt_scheduler *scheduler, struct vt_job *job);

/* Ends the jobs that may not go on, starts those that can start, and frees those that are over.
 * Call it when the environment is told of a change, and each second while there are jobs. */
void vt_scheduler_review(struct vt_scheduler *scheduler);

/* Ends one VM's requests and rounds. Its rings go on, since they would only begin again, empty. */
void vt_scheduler_interrupt(struct vt_scheduler *scheduler, const struct vt_subject *subject,
                            const char *why);

static inline struct vt_job *vt_scheduler_job(const struct vt_scheduler *scheduler, unsigned index)
{
    return scheduler->jobs->pdata[index];
}

struct vt_jobs_usage vt_scheduler_usage(const struct vt_scheduler *scheduler,
                                        enum vt_priority least);

/* What is left of `memory` beside the jobs of that priority and higher. */
uint64_t vt_scheduler_room_bytes(const struct vt_scheduler *scheduler, enum vt_priority least);

/* Whether a request has, or waits for, something that a recording in thread mode would need. */
bool vt_scheduler_has_request_for(const struct vt_scheduler *scheduler,
                                  const struct vt_subject *subject, const struct vt_method *method);

/* Whether a request has the VM's agent, or waits for it. */
bool vt_scheduler_wants_agent(const struct vt_scheduler *scheduler,
                              const struct vt_subject *subject);
