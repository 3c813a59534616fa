#pragma once

/* A VM's PT and its agent serve one recording at a time, so its watches of one scope share their
 * rings. A group has one run after another, each a job whose rings start empty. */

#include "host/method/method.h"
#include "host/watch/watch.h"

/* With the id of the capture, or else with an error. */
typedef void vt_snapshot_fn(void *context, const char *capture_id, const GError *error);

struct vt_watch_snapshot {
    struct vt_caller *caller;
    char *reason;
    vt_snapshot_fn *done;
    void *context;
    bool is_taken; /* of the run in hand */
};

/* What the members that can be served ask of a run. */
struct vt_ring_needs {
    const char *blocked_by; /* what blocks one of them, if none can be */
    bool has_any, wants_ring, wants_wakes;
    bool has_new_buffer; /* one whose owner still waits for an answer has asked for a size */
    uint64_t window_ns;  /* the shortest of those that are armed; 0 if none is */
    uint64_t buffer_bytes;
};

struct vt_watch_group {
    const struct vt_job_env *env;
    struct vt_subject *subject;
    char *address;
    enum vt_scope scope;
    enum vt_method_choice method;
    GPtrArray *members;   /* the watches that have not ended */
    GPtrArray *snapshots; /* that have been asked for */
    struct vt_job *run;   /* may be NULL */
    bool is_changed;      /* a member's record has to be saved */

    struct vt_ring_needs needs;
    bool may_decode; /* the budget has had room for a window */
    double switches_per_s;
    int64_t reach_ns; /* at the rate that was last gauged */
    const char *blocked_by;
    char *trouble;
    const char *retry_reason; /* what blocks it until `retry_ns` */
    int64_t retry_ns;
    unsigned n_failures;
};

struct vt_watch_group *vt_watch_group_new(const struct vt_job_env *env,
                                          const struct vt_watch *first);
void vt_watch_group_free(struct vt_watch_group *group);

static inline struct vt_watch *vt_watch_group_member(const struct vt_watch_group *group,
                                                     unsigned index)
{
    return group->members->pdata[index];
}

/* What its next run is to record, but for how long. */
struct vt_request vt_watch_group_request(const struct vt_watch_group *group);
const struct vt_method *vt_watch_group_method(const struct vt_watch_group *group);

/* What each nanosecond of its tracing costs. */
double vt_watch_group_rate(const struct vt_watch_group *group);

/* Whether the run in hand is to be stored. */
bool vt_watch_group_wants_capture(const struct vt_watch_group *group);

/* Answers the snapshots of the run in hand. */
void vt_watch_group_deliver(struct vt_watch_group *group, const char *capture_id);
void vt_watch_group_fail_snapshots(struct vt_watch_group *group, const GError *error);

/* Fails all who wait, and waits longer each time before the next run. `reason` must be static. */
void vt_watch_group_fail(struct vt_watch_group *group, const char *reason, const GError *error);
