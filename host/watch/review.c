#include "host/watch/review.h"

/* By the names that the VM has now. */
static double overhead_of(const struct vt_watch_group *group)
{
    struct vt_subject subject = vt_access_update(group->env->access, group->subject);

    return vt_policy_overhead(vt_env_config(group->env), &subject);
}

/* Root can take a QMP socket out of the configuration. */
static const char *what_blocks(const struct vt_watch_group *group, const struct vt_watch *watch,
                               GError **error)
{
    const struct vt_job_env *env = group->env;

    if (!vt_access_allows(env->access, watch->subject, watch->owner, group->scope, error) ||
        !env->may_reach(env->context, watch->address, watch->owner, error))
        return "consent";
    if (!watch->fired && !vt_spending_admit_watch(overhead_of(group), vt_watch_group_rate(group),
                                                  vt_watch_window_ns(watch), error))
        return "overhead";
    return NULL;
}

static void check_member(const struct vt_watch_group *group, struct vt_watch *watch)
{
    const char *before = watch->blocked_by;
    g_autoptr(GError) error = NULL;

    watch->blocked_by = what_blocks(group, watch, &error);
    if (error && !before)
        group->env->log("watch %" G_GINT64_FORMAT " waits: %s", watch->id, error->message);
    if (error || before)
        vt_watch_set_trouble(watch, error ? error->message : NULL);
    if (error)
        vt_watch_miss(watch, group->env, error);
}

static struct vt_ring_needs find_needs(const struct vt_watch_group *group)
{
    struct vt_ring_needs needs = {.blocked_by = "removed"};

    for (unsigned i = 0; i < group->members->len; i++) {
        struct vt_watch *watch = vt_watch_group_member(group, i);

        check_member(group, watch);
        needs.blocked_by = watch->blocked_by ?: needs.blocked_by;
        if (watch->blocked_by)
            continue;
        needs.has_any = true;
        needs.has_new_buffer |= watch->added && watch->request.buffer_bytes;
        needs.wants_ring |= !vt_watch_decodes(watch);
        needs.wants_wakes |= watch->trigger && watch->trigger->kind->needs_wakes;
        needs.buffer_bytes = MAX(needs.buffer_bytes, watch->request.buffer_bytes);
        if (vt_watch_decodes(watch) && vt_watch_is_armed(watch, group->env))
            needs.window_ns = MIN(needs.window_ns ?: UINT64_MAX, watch->request.window_ns);
    }
    return needs;
}

/* Why no run may go on. */
static const char *why_stop(const struct vt_watch_group *group,
                            const struct vt_scheduler *scheduler)
{
    const struct vt_ring_needs *needs = &group->needs;

    if (!needs->has_any)
        return needs->blocked_by;
    if (vt_watch_group_wants_capture(group))
        return NULL;
    if (scheduler->is_stopping)
        return VT_ENDED_BY_DAEMON;
    if (scheduler->is_paused && vt_watch_group_method(group)->costs_overhead)
        return VT_ENDED_BY_PAUSE;
    if (needs->wants_ring || group->may_decode)
        return NULL;
    return needs->window_ns ? "overhead" : "cooldown";
}

/* Why none may begin, beside those reasons. */
static const char *why_wait(const struct vt_watch_group *group,
                            const struct vt_scheduler *scheduler)
{
    const struct vt_job_env *env = group->env;
    const struct vt_method *method = vt_watch_group_method(group);

    if (env->is_absent(env->context, group->subject, group->address))
        return "not-running";
    if (vt_scheduler_has_request_for(scheduler, group->subject, method))
        return "request";
    if (method->costs_overhead &&
        vt_spending_is_overdrawn(vt_accounts_spending(env->accounts, group->subject),
                                 overhead_of(group)))
        return "overhead";
    return vt_env_now_ns(env) < group->retry_ns ? group->retry_reason : NULL;
}

static bool has_room_to_decode(const struct vt_watch_group *group)
{
    const struct vt_account *account = vt_accounts_find(group->env->accounts, group->subject);

    return !account ||
           vt_spending_has_room_for_trigger(&account->tenant.spending, overhead_of(group),
                                            vt_watch_group_rate(group), group->needs.window_ns);
}

static void stand_down(struct vt_watch_group *group)
{
    bool is_absent = g_str_equal(group->blocked_by, "not-running");
    g_autoptr(GError) error = NULL;

    vt_fail(
        &error, is_absent ? VT_EXIT_UNSUPPORTED : VT_EXIT_REFUSED,
        "its ring is not running (%s).\nSee 'virt-trace watch list', or use 'virt-trace record'.",
        group->blocked_by);
    vt_watch_group_fail_snapshots(group, error);
    if (group->run)
        vt_job_drop(group->run, group->blocked_by);
}

void vt_watch_group_review(struct vt_watch_group *group, struct vt_scheduler *scheduler)
{
    const struct vt_job_env *env = group->env;
    struct vt_job *run = group->run;

    if (run && run->phase == VT_JOB_STORING)
        return;
    if (!run && vt_watch_group_method(group)->costs_overhead) {
        double switches_per_s = env->switches_per_s(env->context, group->subject);

        group->switches_per_s = switches_per_s < 0 ? group->switches_per_s : switches_per_s;
    }
    group->needs = find_needs(group);
    group->may_decode =
        group->needs.window_ns && ((group->may_decode && run) || has_room_to_decode(group));
    group->blocked_by = why_stop(group, scheduler);
    if (!group->blocked_by && (!run || !run->is_started))
        group->blocked_by = why_wait(group, scheduler);
    if (group->blocked_by)
        stand_down(group);
    else if (run)
        vt_ring_run_update(run);
    else
        vt_ring_run_submit(scheduler, group);
}

void vt_watch_group_hear_alarm(struct vt_watch_group *group, const char *alarm)
{
    for (unsigned i = 0; i < group->members->len; i++) {
        struct vt_watch *watch = vt_watch_group_member(group, i);
        bool listens = vt_watch_is_armed(watch, group->env) && !watch->fired &&
                       watch->trigger->kind->evaluate_alarm;
        const char *why = listens ? watch->trigger->kind->evaluate_alarm(alarm) : NULL;

        if (why && group->run && vt_ring_run_can_keep(group->run)) {
            watch->fired = g_strdup(why);
            vt_ring_run_keep(group->run);
        } else if (why) {
            watch->n_missed++;
            group->env->log("watch %" G_GINT64_FORMAT " had no ring running as %s", watch->id, why);
        }
    }
}
