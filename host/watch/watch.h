#pragma once

/* A watch is a standing order to keep a VM's rings running, and to store them when its trigger
 * fires. docs/watches.md describes it. */

#include "host/job/env.h"
#include "host/trigger/trigger.h"

struct vt_watch;

/* With the watch, once its reach is known or it has to wait; or else with an error. */
typedef void vt_watch_added_fn(void *context, const struct vt_watch *watch, const GError *error);

struct vt_firing {
    int64_t unix_s;
    char *capture, *why;
};

struct vt_watch {
    int64_t id;
    char *address;
    struct vt_subject *subject;
    struct vt_caller *owner;
    struct vt_request request;  /* its scope, buffer and reason; and the length of its windows */
    struct vt_trigger *trigger; /* NULL if it only keeps a ring */
    int64_t max, cooldown_ns, expires_unix_s, added_unix_s;
    int64_t n_fired, last_fired_unix_ns;
    GArray *firings; /* the latest */

    /* The rest lasts only as long as the daemon. */
    struct vt_watch_group *group; /* NULL once it has ended */
    vt_watch_added_fn *added;     /* NULL once that has been called */
    void *added_context;
    bool is_rejected;       /* it has failed before it ever ran */
    const char *blocked_by; /* whatever its group does */
    char *trouble;
    char *fired; /* why, until the capture is stored */
    char *baseline;
    int64_t audit_due_ns;
    bool is_seeing;
    int64_t due_ns, seen_ns;
    uint64_t n_windows, n_seen, n_missed;
};

typedef struct vt_watch vt_watch;

struct vt_watch *vt_watch_new(void);
void vt_watch_free(struct vt_watch *watch);

/* "done" or "expired"; NULL while it lasts. */
const char *vt_watch_end(const struct vt_watch *watch, const struct vt_job_env *env);

bool vt_watch_is_cooling(const struct vt_watch *watch, const struct vt_job_env *env);
bool vt_watch_is_armed(const struct vt_watch *watch, const struct vt_job_env *env);
void vt_watch_note_firing(struct vt_watch *watch, const struct vt_job_env *env,
                          const char *capture_id);

/* If it has fired, there will be no capture of that. */
void vt_watch_miss(struct vt_watch *watch, const struct vt_job_env *env, const GError *why);

/* `trouble` may be NULL. */
void vt_watch_set_trouble(struct vt_watch *watch, const char *trouble);
void vt_watch_set_subject(struct vt_watch *watch, const struct vt_subject *subject);

/* Calls `added`, if that is still to do. `error` may be NULL. */
void vt_watch_answer(struct vt_watch *watch, const GError *error);

/* As its owner's. It points to `request`, which it fills in. */
struct vt_operation vt_watch_operation(const struct vt_watch *watch, struct vt_request *request);

static inline bool vt_watch_decodes(const struct vt_watch *watch)
{
    return watch->trigger && watch->trigger->kind->evaluate_window;
}

static inline bool vt_watch_takes_samples(const struct vt_watch *watch)
{
    return watch->trigger && watch->trigger->kind->takes_samples;
}

/* 0 for a ring. */
static inline uint64_t vt_watch_window_ns(const struct vt_watch *watch)
{
    return vt_watch_decodes(watch) ? watch->request.window_ns : 0;
}

G_DEFINE_AUTOPTR_CLEANUP_FUNC(vt_watch, vt_watch_free)
