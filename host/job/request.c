#include "host/job/request.h"

#include "host/job/limits.h"
#include "host/job/sharing.h"

#define MAX_OF_USER 16
#define MAX_OF_ROOT 128
#define NAME_FORM "^[A-Za-z][\\w.-]{0,64}\\z"

static struct vt_session *session_of(const struct vt_job *job)
{
    return (struct vt_session *)job;
}

static void describe(const struct vt_job *job, struct vt_operation *operation)
{
    operation->name = session_of(job)->operation;
    operation->session = session_of(job)->name;
}

/* Where samples cannot be had either, PT's error stands. */
static void choose_method(struct vt_job *job)
{
    struct vt_request sampled = job->request;
    g_autoptr(GError) missing = NULL;

    if (!vt_method_may_fall_back(&sampled) ||
        vt_job_check_method(job, vt_job_method(job), &missing))
        return;
    vt_method_fall_back(&sampled, missing);
    if (vt_job_check_method(job, vt_method_of(&sampled), NULL))
        job->request = sampled;
    else
        g_free((char *)sampled.without_pt);
}

static bool admit(struct vt_job *job, GError **error)
{
    choose_method(job);
    g_free(job->subject);
    job->subject = vt_subject_copy(&job->found->vm.subject);
    return vt_job_authorise(job, error);
}

static bool plan(struct vt_job *job, uint64_t room_bytes, uint64_t *bytes, GError **error)
{
    unsigned n_vcpus = vt_job_count_vcpus(job), n_cpus = job->found->vm.n_cpus;

    if (!vt_plan_fit(&job->plan, n_vcpus, n_cpus, room_bytes, bytes, error))
        return false;
    job->worker_bytes = vt_plan_jobs_bytes(&job->plan, n_vcpus, n_cpus);
    return vt_window_check_overhead(session_of(job), job->plan.mode, error);
}

/* Only a newcomer joins, so that none passes those in the queue again and again. */
static void wait_behind(struct vt_job *job, struct vt_job *ahead)
{
    struct vt_session *session = session_of(job), *leader = vt_session_of(ahead);

    if (session->was_queued || !leader || vt_job_is_finishing(ahead) ||
        vt_window_try_to_join(leader, session))
        return;
    session->was_queued = true;
    VT_SESSION_TELL(session, queued);
}

static bool start(struct vt_job *job, GError **error)
{
    return vt_window_open(session_of(job), error);
}

static void hear(struct vt_job *job, const struct vt_runner_report *report)
{
    if (job->is_started)
        vt_window_hear(session_of(job), report);
}

/* One whose window has not opened has nothing to keep. */
static void interrupt(struct vt_job *job, const struct vt_job_interruption *interruption)
{
    struct vt_session *session = session_of(job);
    g_autoptr(GError) early = NULL;

    if (session->leader && vt_window_is_open(session->leader)) {
        vt_window_leave(session, interruption);
        return;
    }
    vt_fail(&early, VT_EXIT_FAILED, "the session ended before its window opened (%s).\nTry again.",
            interruption->why);
    vt_job_fail(job, interruption->error ?: early);
}

static void stop(struct vt_session *session, const char *why, const GError *error)
{
    if (vt_job_is_finishing(&session->job))
        return;
    if (session->leader && vt_window_is_closed(session->leader))
        vt_window_give_up(session);
    else
        interrupt(&session->job, &(struct vt_job_interruption){why, VT_JOB_GRACE_NS, error});
}

static void review(struct vt_job *job)
{
    struct vt_session *session = session_of(job);
    g_autoptr(GError) error = NULL;

    if (!job->found)
        return;
    if (!vt_access_allows(job->env->access, job->subject, job->caller, job->request.scope, &error))
        stop(session, VT_ENDED_BY_CONSENT, error);
    else if (session->leader && vt_window_has_unwilling_neighbour(session->leader))
        stop(session, VT_ENDED_BY_CONSENT, NULL);
    else if (!session->leader && vt_env_now_ns(job->env) > session->start_by_ns)
        stop(session, "its deadline has passed", NULL);
}

static void ended(struct vt_job *job)
{
    vt_window_forget(session_of(job));
    VT_SESSION_TELL(session_of(job), ended);
}

static void clear(struct vt_job *job)
{
    struct vt_session *session = session_of(job);

    if (job->is_started && vt_job_method(job)->costs_overhead)
        vt_accounts_get(job->env->accounts, job->subject)->tenant.spending.request_debt_ns +=
            job->cpu_ns / MAX(job->found->vm.vcpus->len, 1);
    g_clear_pointer(&session->members, g_ptr_array_unref);
    g_clear_pointer(&session->slowed, g_ptr_array_unref);
    g_free(session->name);
}

static const struct vt_job_kind request_kind = {
    .admit = admit,
    .interrupt = interrupt,
    .clear = clear,
    .describe = describe,
    .plan = plan,
    .wait = wait_behind,
    .start = start,
    .hear = hear,
    .review = review,
    .ended = ended,
};

struct vt_session *vt_session_of(struct vt_job *job)
{
    return job->kind == &request_kind && !vt_job_has_ended(job) ? session_of(job) : NULL;
}

struct vt_session *vt_session_find(const struct vt_scheduler *scheduler, const char *name)
{
    for (unsigned i = 0; i < scheduler->jobs->len; i++) {
        struct vt_session *session = vt_session_of(vt_scheduler_job(scheduler, i));

        if (session && !g_strcmp0(session->name, name))
            return session;
    }
    return NULL;
}

unsigned vt_sessions_count(const struct vt_scheduler *scheduler, const struct vt_caller *caller)
{
    unsigned count = 0;

    for (unsigned i = 0; i < scheduler->jobs->len; i++) {
        struct vt_job *job = vt_scheduler_job(scheduler, i);

        count += vt_session_of(job) && (!caller || job->caller->uid == caller->uid);
    }
    return count;
}

const char *vt_session_state(const struct vt_session *session)
{
    if (!session->job.found)
        return "finding";
    if (session->leader)
        return vt_window_is_closed(session->leader) ? "storing" : "recording";
    return vt_job_is_finishing(&session->job) ? "storing" : "queued";
}

void vt_session_end(struct vt_session *session)
{
    if (!vt_job_is_finishing(&session->job))
        interrupt(&session->job,
                  &(struct vt_job_interruption){VT_ENDED_BY_USER, VT_JOB_GRACE_NS, NULL});
}

void vt_session_stop(struct vt_session *session)
{
    stop(session, VT_ENDED_BY_USER, NULL);
}

static bool check_setup(const struct vt_scheduler *scheduler, const struct vt_session_setup *setup,
                        GError **error)
{
    const struct vt_caller *caller = setup->caller;
    unsigned own = vt_sessions_count(scheduler, caller);

    if (scheduler->is_stopping)
        return vt_fail(error, VT_EXIT_FAILED, "the daemon is stopping.\nTry again in a moment.");
    if (own >= (caller->uid && !caller->is_fleet ? MAX_OF_USER : MAX_OF_ROOT))
        return vt_fail(
            error, VT_EXIT_REFUSED,
            "you have %u sessions already.\nWait for one, or see 'virt-trace sessions list'.", own);
    if (setup->name && !g_regex_match_simple(NAME_FORM, setup->name, G_REGEX_RAW, 0))
        return vt_fail(
            error, VT_EXIT_USAGE,
            "that is no name for a session.\nStart it with a letter, and use letters, digits "
            "and ._-");
    return !setup->name || !vt_session_find(scheduler, setup->name) ||
           vt_fail(error, VT_EXIT_FAILED, "there is a session %s already.\nChoose another --name.",
                   setup->name);
}

struct vt_session *vt_session_submit(struct vt_scheduler *scheduler,
                                     const struct vt_session_setup *setup, GError **error)
{
    if (!check_setup(scheduler, setup, error))
        return NULL;

    const struct vt_job_env *env = scheduler->env;
    struct vt_session *session = g_new(struct vt_session, 1);

    *session = (struct vt_session){
        .job = {.kind = &request_kind,
                .env = env,
                .priority = setup->caller == env->self ? VT_PRIORITY_POLICY : VT_PRIORITY_OPERATOR,
                .owes_record = true},
        .operation = setup->operation,
        .name = setup->name ? g_strdup(setup->name)
                            : g_strdup_printf("%" G_GUINT64_FORMAT, ++scheduler->n_sessions),
        .made_unix_s = env->now_unix_ns(env->context) / VT_SECOND_NS,
        .start_by_ns =
            setup->start_within_ns ? vt_env_now_ns(env) + setup->start_within_ns : VT_JOB_NO_LIMIT,
        .listener = setup->listener,
        .context = setup->context};
    vt_job_init(&session->job, setup->caller, setup->address, setup->guess, setup->request);
    vt_scheduler_submit(scheduler, &session->job);
    return session;
}
