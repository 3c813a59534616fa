#pragma once

/* A job is one recording of one VM: a request, a round of profiling, or a run of a watch's rings.
 * A runner process does whatever can hang or crash, and the job decides. All have one life:
 *
 *     finding ─> waiting ─> preparing ─> recording ─> closing ─> reading ─> storing ─> reaping
 *             admit      reserve                                                          ^
 *        └──────── fails, is dropped, or passes the time limit of its phase ──────────────┘
 *
 * A job ends once, and the audit log then gets its capture or its error. The scheduler frees it
 * when its runner has gone, and never from within a call that it makes. */

#include "host/job/env.h"
#include "host/method/method.h"
#include "host/recording/recording.h"
#include "host/values.h"

#define VT_ENDED_BY_CONSENT "consent-withdrawn"
#define VT_ENDED_BY_DAEMON "daemon-stopped"
#define VT_ENDED_BY_MIGRATION "vm-migrated"
#define VT_ENDED_BY_PREEMPTION "pre-empted"

enum vt_job_phase {
    VT_JOB_FINDING,   /* the runner looks for the VM */
    VT_JOB_WAITING,   /* for its turn, or for other jobs to give way */
    VT_JOB_PREPARING, /* the runner starts the worker, and opens its events */
    VT_JOB_RECORDING,
    VT_JOB_CLOSING, /* it has been told to end */
    VT_JOB_READING, /* the guest's code and names */
    VT_JOB_STORING,
    VT_JOB_REAPING, /* it has ended, and holds its buffers until its runner has gone */
};

/* A job makes those of a lower priority give way, but no request ends another. */
enum vt_priority {
    VT_PRIORITY_PROFILING,
    VT_PRIORITY_WATCH,
    VT_PRIORITY_POLICY, /* a request of the configuration's, such as on-start */
    VT_PRIORITY_OPERATOR,
};

/* Why a job is to end early. */
struct vt_job_interruption {
    const char *why;     /* static; a capture has it as `ended_early` */
    int64_t grace_ns;    /* for releasing its buffers. With 0, what it has recorded is lost */
    const GError *error; /* for a job that has recorded nothing; may be NULL */
};

/* Each but the first two may be NULL. Only the last four are called once the job is finishing. */
struct vt_job_kind {
    /* The runner has found the VM. */
    bool (*admit)(struct vt_job *job, GError **error);
    /* May come again and again. */
    void (*interrupt)(struct vt_job *job, const struct vt_job_interruption *interruption);

    /* Fills in the kind's part of the job's audit records. */
    void (*describe)(const struct vt_job *job, struct vt_operation *operation);
    /* Fits `job->plan` into so much memory, and says how much that takes. */
    bool (*plan)(struct vt_job *job, uint64_t room_bytes, uint64_t *bytes, GError **error);
    /* Another job has what this one needs. */
    void (*wait)(struct vt_job *job, struct vt_job *ahead);
    /* It has its memory, and nothing is in its way. */
    bool (*start)(struct vt_job *job, GError **error);
    void (*hear)(struct vt_job *job, const struct vt_runner_report *report);
    /* At least once a second. */
    void (*review)(struct vt_job *job);

    void (*entered)(struct vt_job *job);
    /* Gets the reports that come after the end, and then NULL. Only then is the end audited. */
    void (*hear_late)(struct vt_job *job, const struct vt_runner_report *report);
    /* Once, after the audit log has the end. */
    void (*ended)(struct vt_job *job);
    /* Frees what the kind has added to the job. */
    void (*clear)(struct vt_job *job);
};

/* It is the first member of its kind's struct. */
struct vt_job {
    const struct vt_job_kind *kind;
    const struct vt_job_env *env;
    enum vt_priority priority;
    struct vt_caller *caller;
    char *address;              /* what the runner looks for */
    struct vt_subject *subject; /* a guess, until the VM is found */
    struct vt_request request;  /* as it was asked for. It owns its members */

    enum vt_job_phase phase;
    struct vt_runner_report *found; /* NULL while finding */
    struct vt_request plan;         /* the request, with its mode and its buffers chosen */
    bool is_preempting;             /* it waits only for lower jobs to give way */
    bool lacks_memory;              /* and some of those have memory that it needs */
    bool is_sharing;                /* another job's runner records for it */
    bool is_started;                /* its runner has been told to record */

    /* What it holds. */
    bool has_runner;
    void *runner; /* the environment's */
    uint64_t memory_bytes;
    uint64_t worker_bytes; /* what it keeps of that while it reads the code */
    struct vt_reservation *reservation;

    int64_t length_ns; /* of its recording, as far as that is known */
    int64_t found_ns, opened_ns, heard_ns, deadline_ns;
    int64_t cpu_ns;
    struct vt_tick_usage ticks;

    bool owes_record; /* of its end, to the audit log */
    bool is_settled;  /* the kind has heard of its end */
    GError *error;    /* NULL unless it has ended without a capture */
    bool is_dropped;  /* on purpose, so that error is no fault */
};

/* For a kind's constructor, which has set `kind`, `env` and `priority`. It copies the rest. */
void vt_job_init(struct vt_job *job, struct vt_caller *caller, const char *address,
                 const struct vt_subject *subject, const struct vt_request *request);

static inline bool vt_job_has_ended(const struct vt_job *job)
{
    return job->phase == VT_JOB_REAPING;
}

/* Whether it is too late to end it. */
static inline bool vt_job_is_finishing(const struct vt_job *job)
{
    return job->phase >= VT_JOB_STORING;
}

/* Until a request's VM is found, its scope and so its method may be unknown too. */
static inline bool vt_job_knows_vm(const struct vt_job *job)
{
    return job->found || job->priority < VT_PRIORITY_POLICY;
}

static inline const struct vt_method *vt_job_method(const struct vt_job *job)
{
    return vt_method_of(&job->request);
}

/* Those that it records; 1 if the VM has none. */
unsigned vt_job_count_vcpus(const struct vt_job *job);

struct vt_operation vt_job_operation(const struct vt_job *job);

/* Refuses a method that the runner has found this host to lack. */
bool vt_job_check_method(const struct vt_job *job, const struct vt_method *method, GError **error);

/* The steps that kinds take. */

/* Has the job authorised and its request audited. */
bool vt_job_authorise(struct vt_job *job, GError **error);
bool vt_job_reserve(struct vt_job *job, struct vt_caller *owner, uint64_t wanted_bytes,
                    GError **error);
void vt_job_release(struct vt_job *job);
void vt_job_send(struct vt_job *job, const struct vt_runner_order *order);

/* Sends one of the orders to record. `traceable` is as the environment lists it. */
void vt_job_record(struct vt_job *job, enum vt_order_kind kind, const GArray *traceable);
void vt_job_set_length(struct vt_job *job, int64_t length_ns);
void vt_job_enter(struct vt_job *job, enum vt_job_phase phase);

/* Tells the runner to end the recording, and gives it so long. */
void vt_job_close(struct vt_job *job, const char *why, int64_t grace_ns);

/* For a recording that reports as it goes: until its next report, it has only the limit's margin.
 */
void vt_job_expect_report(struct vt_job *job);

/* Leaves the phase no more than so long. */
void vt_job_hurry(struct vt_job *job, int64_t within_ns);

/* `operation` is for the audit log, and gets the description. */
void vt_job_store(struct vt_job *job, struct vt_caller *owner, struct vt_operation *operation,
                  const struct vt_saved_capture *capture);

/* These do nothing once it is finishing. */
void vt_job_fail(struct vt_job *job, const GError *error);
void vt_job_drop(struct vt_job *job, const char *why);

/* What the environment tells it. */
void vt_job_hear(struct vt_job *job, const struct vt_runner_report *report);
void vt_job_lose_runner(struct vt_job *job);
void vt_job_stored(struct vt_job *job, const GError *error);

/* For the scheduler. */
void vt_job_check_time(struct vt_job *job);

/* Audits an end that was waiting for the runner to go. */
void vt_job_settle(struct vt_job *job);
void vt_job_free(struct vt_job *job);
