#pragma once

/* The job of one request to record, which the manual calls a session. A VM has one window at a
 * time: a session leads its own, or shares one whose filters match and gets a copy of it. */

#include "host/job/scheduler.h"

struct vt_session;

/* Any may be NULL. `ended` comes last; the job then has its `error`, or else its capture. */
struct vt_session_listener {
    void (*queued)(void *context, const struct vt_session *session);
    void (*opened)(void *context, const struct vt_session *session);
    void (*closed)(void *context, const struct vt_session *session,
                   const struct vt_runner_report *report);
    void (*ended)(void *context, const struct vt_session *session);
    void (*warned)(void *context, const struct vt_session *session, const char *warning);
};

struct vt_session_setup {
    const char *operation; /* static */
    const char *name;      /* NULL for a number */
    struct vt_caller *caller;
    const char *address;
    const struct vt_subject *guess; /* for the audit log, should the VM not be found */
    const struct vt_request *request;
    int64_t start_within_ns; /* 0 for no limit */
    const struct vt_session_listener *listener;
    void *context;
};

struct vt_session {
    struct vt_job job;
    const char *operation;
    char *name;
    int64_t made_unix_s, start_by_ns;
    const struct vt_session_listener *listener;
    void *context;
    bool was_queued;

    /* Its part of a window. */
    struct vt_session *leader; /* itself, or another; NULL while it is queued */
    int64_t joined_ns, left_ns;
    const char *left_because; /* NULL unless it has left early */
    bool has_given_up;

    /* A leader's. */
    GPtrArray *members; /* itself first */
    GPtrArray *slowed;  /* the subjects of the VMs that its window slows, its own first */
    struct vt_cost_hold *hold;
};

/* The scheduler owns it. */
struct vt_session *vt_session_submit(struct vt_scheduler *scheduler,
                                     const struct vt_session_setup *setup, GError **error);

/* NULL if the job is of another kind, or has ended. */
struct vt_session *vt_session_of(struct vt_job *job);
struct vt_session *vt_session_find(const struct vt_scheduler *scheduler, const char *name);

/* Those of one user, or with NULL all. */
unsigned vt_sessions_count(const struct vt_scheduler *scheduler, const struct vt_caller *caller);

/* "finding", "queued", "recording" or "storing". */
const char *vt_session_state(const struct vt_session *session);

/* Ends its part of the window, as its user asks. */
void vt_session_end(struct vt_session *session);

/* The same; but once the window has closed, no more of the guest's code is read for it. */
void vt_session_stop(struct vt_session *session);
