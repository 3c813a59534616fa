#include "host/job/scheduler.h"

#include "host/job/limits.h"
#include "host/recording/lock.h"

/* If reviews are further apart, it is we who have stood still. */
#define STALL_NS (10 * VT_SECOND_NS)

void vt_scheduler_init(struct vt_scheduler *scheduler, const struct vt_job_env *env)
{
    *scheduler = (struct vt_scheduler){.env = env, .jobs = g_ptr_array_new()};
}

void vt_scheduler_finish(struct vt_scheduler *scheduler)
{
    for (unsigned i = 0; i < scheduler->jobs->len; i++) {
        struct vt_job *job = vt_scheduler_job(scheduler, i);

        vt_job_drop(job, VT_ENDED_BY_DAEMON);
        if (vt_job_has_ended(job))
            vt_job_settle(job);
    }
    if (!scheduler->jobs->len)
        g_clear_pointer(&scheduler->jobs, g_ptr_array_unref);
}

void vt_scheduler_submit(struct vt_scheduler *scheduler, struct vt_job *job)
{
    const struct vt_job_env *env = scheduler->env;

    if (!scheduler->jobs->len)
        scheduler->reviewed_ns = vt_env_now_ns(env);
    g_ptr_array_add(scheduler->jobs, job);
    vt_job_enter(job, VT_JOB_FINDING);
    job->has_runner = env->start_runner(env->context, job, &job->error);
}

/* Requests are equals in all but the order in which they start. */
static enum vt_priority rank_of(const struct vt_job *job)
{
    return MIN(job->priority, VT_PRIORITY_POLICY);
}

static bool holds_hardware(const struct vt_job *job)
{
    return job->memory_bytes && vt_job_method(job)->is_exclusive;
}

struct vt_jobs_usage vt_scheduler_usage(const struct vt_scheduler *scheduler,
                                        enum vt_priority least)
{
    struct vt_jobs_usage usage = {.bytes = scheduler->other_bytes};

    for (unsigned i = 0; i < scheduler->jobs->len; i++) {
        const struct vt_job *job = vt_scheduler_job(scheduler, i);

        if (job->priority < least)
            continue;
        usage.bytes += job->memory_bytes;
        if (job->phase == VT_JOB_READING && job->is_started)
            usage.bytes += job->worker_bytes;
        usage.is_unsettled |= job->is_preempting;
        usage.has_overhead |= job->memory_bytes && vt_job_method(job)->costs_overhead;
        if (!holds_hardware(job))
            continue;

        usage.is_unsettled |= job->plan.mode == VT_MODE_AUTO;
        usage.mode = usage.mode ?: job->plan.mode;
    }
    return usage;
}

uint64_t vt_scheduler_room_bytes(const struct vt_scheduler *scheduler, enum vt_priority least)
{
    uint64_t all_bytes = vt_env_config(scheduler->env)->host[VT_KEY_MEMORY].number;

    return all_bytes - MIN(vt_scheduler_usage(scheduler, least).bytes, all_bytes);
}

static bool is_on_vm(const struct vt_job *job, const struct vt_subject *subject)
{
    return vt_job_knows_vm(job) && vt_subject_is(job->subject, subject);
}

/* From when its scope is known until its runner has gone. */
static bool claims_agent(const struct vt_job *job, const struct vt_subject *subject)
{
    bool is_over = vt_job_is_finishing(job) && !(job->is_started && job->has_runner);

    return !is_over && is_on_vm(job, subject) && vt_job_method(job)->holds_agent;
}

bool vt_scheduler_wants_agent(const struct vt_scheduler *scheduler,
                              const struct vt_subject *subject)
{
    for (unsigned i = 0; i < scheduler->jobs->len; i++)
        if (rank_of(vt_scheduler_job(scheduler, i)) == VT_PRIORITY_POLICY &&
            claims_agent(vt_scheduler_job(scheduler, i), subject))
            return true;
    return false;
}

bool vt_scheduler_has_request_for(const struct vt_scheduler *scheduler,
                                  const struct vt_subject *subject, const struct vt_method *method)
{
    struct vt_jobs_usage requests = vt_scheduler_usage(scheduler, VT_PRIORITY_POLICY);

    return (method->is_exclusive && (requests.is_unsettled || requests.mode == VT_MODE_CORE)) ||
           (method->holds_agent && vt_scheduler_wants_agent(scheduler, subject));
}

static bool needs_agent_of(const struct vt_job *job, const struct vt_job *other)
{
    return vt_job_method(job)->holds_agent && claims_agent(other, job->subject);
}

static bool needs_other_mode(const struct vt_job *job, const struct vt_job *other)
{
    return vt_job_method(job)->is_exclusive && holds_hardware(other) &&
           other->plan.mode != job->plan.mode;
}

/* A VM has one request's window at a time. Of two requests in different modes, the second fails. */
static bool is_ahead(const struct vt_job *other, const struct vt_job *job)
{
    if (rank_of(other) > rank_of(job))
        return (other->is_preempting &&
                (other->lacks_memory || vt_job_method(job)->is_exclusive)) ||
               needs_agent_of(job, other) || needs_other_mode(job, other);
    if (rank_of(other) < rank_of(job) || !other->is_started || !other->has_runner)
        return false;
    return needs_agent_of(job, other) ||
           (rank_of(job) == VT_PRIORITY_POLICY && is_on_vm(other, job->subject));
}

static struct vt_job *find_ahead(const struct vt_scheduler *scheduler, const struct vt_job *job)
{
    for (unsigned i = 0; i < scheduler->jobs->len; i++)
        if (is_ahead(vt_scheduler_job(scheduler, i), job))
            return vt_scheduler_job(scheduler, i);
    return NULL;
}

/* The mode that is in use, if it will serve. With none in use, the runner chooses. */
static enum vt_mode choose_mode(const struct vt_scheduler *scheduler, const struct vt_job *job)
{
    const struct vt_account *account = vt_accounts_find(scheduler->env->accounts, job->subject);
    enum vt_mode firm = job->request.mode ?: vt_scheduler_usage(scheduler, VT_PRIORITY_WATCH).mode;
    enum vt_mode of_rounds = vt_scheduler_usage(scheduler, VT_PRIORITY_PROFILING).mode;

    if (firm || of_rounds != VT_MODE_CORE)
        return firm ?: of_rounds;
    return account && account->tenant.facts.has_own_cpus ? VT_MODE_CORE : VT_MODE_THREAD;
}

/* Those that have the best claim to stay come first. */
static int compare_claims(const void *left, const void *right)
{
    const struct vt_job *a = *(struct vt_job *const *)left, *b = *(struct vt_job *const *)right;

    if (a->priority != b->priority)
        return a->priority > b->priority ? -1 : 1;
    return (a->memory_bytes > b->memory_bytes) - (a->memory_bytes < b->memory_bytes);
}

static void interrupt(struct vt_job *job, const char *why, int64_t grace_ns, const GError *error)
{
    if (!vt_job_is_finishing(job))
        job->kind->interrupt(job, &(struct vt_job_interruption){why, grace_ns, error});
}

/* Ends the lower jobs that are in its way, and returns whether they have all gone. One that has the
 * VM's agent would need that until it is stored, and so is dropped. */
static bool make_way(const struct vt_scheduler *scheduler, struct vt_job *job, uint64_t left_bytes)
{
    int64_t grace_ns = vt_env_config(scheduler->env)->host[VT_KEY_SLOT].number / 2;
    g_autoptr(GPtrArray) lower = g_ptr_array_new();
    uint64_t held_bytes = 0, staying_bytes = 0;
    bool is_clear = true;

    for (unsigned i = 0; i < scheduler->jobs->len; i++) {
        struct vt_job *other = vt_scheduler_job(scheduler, i);

        if (rank_of(other) < rank_of(job)) {
            g_ptr_array_add(lower, other);
            held_bytes += other->memory_bytes;
        }
    }
    g_ptr_array_sort(lower, compare_claims);
    for (unsigned i = 0; i < lower->len; i++) {
        struct vt_job *other = lower->pdata[i];
        bool has_agent = needs_agent_of(job, other), has_mode = needs_other_mode(job, other);
        bool fits =
            other->phase < VT_JOB_CLOSING && staying_bytes + other->memory_bytes <= left_bytes;

        is_clear &= !has_agent && !has_mode;
        if (has_agent || has_mode || (!fits && other->memory_bytes && held_bytes > left_bytes))
            interrupt(other, VT_ENDED_BY_PREEMPTION, has_agent ? 0 : grace_ns, NULL);
        else
            staying_bytes += other->memory_bytes;
    }
    job->lacks_memory = held_bytes > left_bytes;
    return is_clear && !job->lacks_memory;
}

static bool place(struct vt_scheduler *scheduler, struct vt_job *job, GError **error)
{
    uint64_t room_bytes = vt_scheduler_room_bytes(scheduler, rank_of(job)) + job->memory_bytes;
    uint64_t bytes = job->memory_bytes;

    job->is_preempting = false;
    job->plan = job->request;
    if (vt_job_method(job)->is_exclusive)
        job->plan.mode = choose_mode(scheduler, job);

    struct vt_job *ahead = find_ahead(scheduler, job);

    if (ahead && job->kind->wait)
        job->kind->wait(job, ahead);
    if (ahead)
        return true;
    if (job->kind->plan && !job->kind->plan(job, room_bytes, &bytes, error))
        return false;
    job->is_preempting = !make_way(scheduler, job, room_bytes - bytes);
    if (job->is_preempting)
        return true;
    job->memory_bytes = bytes;
    return job->kind->start(job, error);
}

static void place_all(struct vt_scheduler *scheduler, enum vt_priority priority)
{
    for (unsigned i = 0; i < scheduler->jobs->len; i++) {
        struct vt_job *job = vt_scheduler_job(scheduler, i);
        g_autoptr(GError) error = NULL;

        if (job->priority == priority && job->phase == VT_JOB_WAITING && !job->is_sharing &&
            !place(scheduler, job, &error))
            vt_job_fail(job, error);
    }
}

/* Their runners may have stood still with us, or have reports on the way. */
static void excuse_stall(struct vt_scheduler *scheduler)
{
    int64_t now_ns = vt_env_now_ns(scheduler->env), stall_ns = now_ns - scheduler->reviewed_ns;

    scheduler->reviewed_ns = now_ns;
    for (unsigned i = 0; stall_ns > STALL_NS && i < scheduler->jobs->len; i++) {
        struct vt_job *job = vt_scheduler_job(scheduler, i);

        job->heard_ns = now_ns;
        job->deadline_ns += job->deadline_ns == VT_JOB_NO_LIMIT ? 0 : stall_ns;
    }
}

/* A job that is finding its VM has an error if its runner could not be started. */
static void check(const struct vt_scheduler *scheduler, struct vt_job *job)
{
    g_autoptr(GError) error = job->phase == VT_JOB_FINDING ? g_steal_pointer(&job->error) : NULL;

    if (error)
        vt_job_fail(job, error);
    vt_job_check_time(job);
    if (!vt_job_is_finishing(job) && job->kind->review)
        job->kind->review(job);
    if (scheduler->is_stopping)
        interrupt(job, VT_ENDED_BY_DAEMON, VT_JOB_GRACE_NS, NULL);
    if (scheduler->is_paused && vt_job_knows_vm(job) && vt_job_method(job)->costs_overhead) {
        g_autoptr(GError) refusal = NULL;

        vt_fail_paused(&refusal);
        interrupt(job, VT_ENDED_BY_PAUSE, VT_JOB_PAUSE_GRACE_NS, refusal);
    }
}

void vt_scheduler_review(struct vt_scheduler *scheduler)
{
    excuse_stall(scheduler);
    for (unsigned i = 0; i < scheduler->jobs->len; i++)
        check(scheduler, vt_scheduler_job(scheduler, i));
    for (int priority = VT_PRIORITY_OPERATOR; priority >= 0; priority--)
        place_all(scheduler, priority);
    for (unsigned i = 0; i < scheduler->jobs->len;) {
        struct vt_job *job = vt_scheduler_job(scheduler, i);

        if (!vt_job_has_ended(job) || job->has_runner) {
            i++;
            continue;
        }
        vt_job_free(g_ptr_array_steal_index(scheduler->jobs, i));
        scheduler->env->changed(scheduler->env->context);
    }
}

void vt_scheduler_interrupt(struct vt_scheduler *scheduler, const struct vt_subject *subject,
                            const char *why)
{
    for (unsigned i = 0; i < scheduler->jobs->len; i++) {
        struct vt_job *job = vt_scheduler_job(scheduler, i);

        if (job->priority != VT_PRIORITY_WATCH && is_on_vm(job, subject))
            interrupt(job, why, VT_JOB_GRACE_NS, NULL);
    }
}
