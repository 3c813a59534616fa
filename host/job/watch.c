#include "host/job/watch.h"

#include "host/job/limits.h"
#include "host/recording/wakes.h"

/* The agent's log is finite, and only a new run starts a new one. */
#define RUN_WITH_AGENT_NS VT_RING_MAX_REACH_NS
#define RUN_NS (60 * VT_MINUTE_NS)

/* A ring whose size nobody chose takes no more than this part of `memory`, if it can. */
#define MEMORY_PARTS 4

/* libvirt's word of a panic can come after the end of QEMU. */
#define LATE_ALARM_NS (5 * VT_SECOND_NS)

/* Room in the store: while a ring runs; and for a capture's code and names, and a vCPU's events. */
#define RUNNING_BYTES (1u << 20)
#define CODE_BYTES (64u << 20)
#define EVENTS_BYTES (16u << 20)

struct run {
    struct vt_job job;
    struct vt_watch_group *group;
    const char *failing_on; /* what a failure would now be for lack of */
    uint64_t asked_buffer_bytes;
    bool has_wakes, is_gauged, is_frozen, is_saving;
    bool decodes;           /* by the runner's word, once it is frozen */
    int64_t alarm_until_ns; /* 0 unless its VM has gone, and libvirt may yet say why */
    char *armed;            /* what the runner was last told to judge */
    char *triggers;         /* of the watches that its capture is for */
    int64_t charged_ns, charged_cpu_ns, charged_ticks_ns;
};

/* One capture serves all who want it. It belongs to the first watch that has fired, or else to the
 * first who has asked for a snapshot. */
struct claim {
    int64_t watch; /* or 0 */
    struct vt_caller *caller;
    const char *reason;
};

static struct run *run_of(const struct vt_job *job)
{
    return (struct run *)job;
}

static struct claim find_claim(const struct vt_watch_group *group)
{
    for (unsigned i = 0; i < group->members->len; i++) {
        const struct vt_watch *watch = vt_watch_group_member(group, i);

        if (watch->fired)
            return (struct claim){watch->id, watch->owner, watch->request.reason};
    }

    const struct vt_watch_snapshot *snapshot = group->snapshots->pdata[0];

    return (struct claim){0, snapshot->caller, snapshot->reason};
}

/* The runner's word is newer than the inventory's: the VM may have other names by now. */
static bool admit(struct vt_job *job, GError **error)
{
    struct vt_watch_group *group = run_of(job)->group;
    const struct vt_subject *subject = &job->found->vm.subject;
    g_autoptr(GError) refusal = NULL;
    bool is_granted = false;

    if (!vt_subject_is(subject, group->subject))
        return vt_fail(error, VT_EXIT_FAILED,
                       "another VM has taken its place.\nRemove the watch, and add it again.");
    g_free(job->subject);
    g_free(group->subject);
    job->subject = vt_subject_copy(subject);
    group->subject = vt_subject_copy(subject);
    group->switches_per_s = job->found->vm.switches_per_s;
    for (unsigned i = 0; i < group->members->len; i++) {
        struct vt_watch *watch = vt_watch_group_member(group, i);
        struct vt_grant grant = vt_policy_grant(vt_env_config(job->env), subject, watch->owner);

        vt_watch_set_subject(watch, subject);
        is_granted |= vt_grant_check(&grant, group->scope, refusal ? NULL : &refusal);
    }
    if (refusal && !is_granted) {
        g_propagate_error(error, g_steal_pointer(&refusal));
        return false;
    }
    return vt_job_check_method(job, vt_job_method(job), error);
}

static bool fit(struct vt_job *job, uint64_t buffer_bytes, uint64_t room_bytes, uint64_t *bytes,
                GError **error)
{
    struct vt_request one_window = job->request;

    /* A run of samples ends with its first window. */
    one_window.window_ns = 2 * run_of(job)->group->needs.window_ns;
    job->plan = job->request;
    job->plan.buffer_bytes = buffer_bytes;
    job->plan.backlog_bytes = vt_plan_backlog_bytes(&one_window, vt_job_count_vcpus(job));
    return vt_plan_fit(&job->plan, vt_job_count_vcpus(job), 0, room_bytes, bytes, error);
}

/* A size that does not fit is refused only while its owner still waits for an answer. Otherwise one
 * watch would stop them all. */
static bool fit_rings(struct vt_job *job, uint64_t room_bytes, uint64_t *bytes, GError **error)
{
    const struct vt_ring_needs *needs = &run_of(job)->group->needs;
    uint64_t part_bytes = vt_env_config(job->env)->host[VT_KEY_MEMORY].number / MEMORY_PARTS;

    if (needs->has_new_buffer)
        return fit(job, needs->buffer_bytes, room_bytes, bytes, error);
    return (needs->buffer_bytes && fit(job, needs->buffer_bytes, room_bytes, bytes, NULL)) ||
           fit(job, 0, MIN(room_bytes, part_bytes), bytes, NULL) ||
           fit(job, 0, room_bytes, bytes, error);
}

static bool plan(struct vt_job *job, uint64_t room_bytes, uint64_t *bytes, GError **error)
{
    struct run *run = run_of(job);
    uint64_t wakes_bytes =
        run->group->needs.wants_wakes ? vt_wakes_memory_bytes(vt_job_count_vcpus(job)) : 0;

    run->asked_buffer_bytes = run->group->needs.buffer_bytes;
    run->has_wakes = run->group->needs.wants_wakes;
    if (!fit_rings(job, room_bytes - MIN(wakes_bytes, room_bytes), bytes, error)) {
        run->failing_on = "memory";
        return false;
    }
    *bytes += wakes_bytes;
    return true;
}

/* Runs can be very short, and whoever could fill the audit log could stop all tracing. */
static bool audit_start(const struct vt_job *job, struct vt_watch *watch, GError **error)
{
    struct vt_request request;
    struct vt_operation operation = vt_watch_operation(watch, &request);
    int64_t now_ns = vt_env_now_ns(job->env);

    if (watch->blocked_by || now_ns < watch->audit_due_ns)
        return true;
    request.window_ns = request.window_ns ?: job->request.window_ns;
    operation.is_background = operation.needs_no_reason = true;
    if (!vt_access_admit(job->env->access, &operation, VT_AUDIT_REQUEST, error))
        return false;
    watch->audit_due_ns = now_ns + VT_MINUTE_NS;
    return true;
}

/* Tells the runner which triggers to judge, if that has changed. */
static void arm(struct run *run)
{
    const struct vt_watch_group *group = run->group;
    g_autoptr(GArray) triggers = g_array_new(false, false, sizeof(struct vt_armed_trigger));
    struct vt_runner_order order = {.kind = VT_DO_ARM,
                                    .window_ns = group->may_decode ? group->needs.window_ns : 0,
                                    .with_wakes = run->has_wakes,
                                    .triggers = triggers};
    g_autoptr(GString) armed = g_string_new(NULL);

    g_string_printf(armed, "%" G_GINT64_FORMAT, order.window_ns);
    for (unsigned i = 0; i < group->members->len; i++) {
        const struct vt_watch *watch = vt_watch_group_member(group, i);

        if (!vt_watch_is_armed(watch, group->env) ||
            (vt_watch_decodes(watch) && !group->may_decode))
            continue;

        struct vt_armed_trigger trigger = {watch->id, watch->trigger->text, watch->baseline};

        g_array_append_val(triggers, trigger);
        g_string_append_printf(armed, " %" G_GINT64_FORMAT, watch->id);
    }
    if (!g_strcmp0(run->armed, armed->str))
        return;
    g_free(run->armed);
    run->armed = g_strdup(armed->str);
    vt_job_send(&run->job, &order);
}

/* The rings run if the owner of any of their watches has room. */
static bool reserve_for_any_member(struct run *run, GError **error)
{
    const GPtrArray *members = run->group->members;

    for (unsigned i = 0; i + 1 < members->len; i++)
        if (vt_job_reserve(&run->job, vt_watch_group_member(run->group, i)->owner, RUNNING_BYTES,
                           NULL))
            return true;
    return vt_job_reserve(&run->job,
                          members->len ? vt_watch_group_member(run->group, members->len - 1)->owner
                                       : run->job.caller,
                          RUNNING_BYTES, error);
}

static bool start(struct vt_job *job, GError **error)
{
    struct run *run = run_of(job);

    if (!reserve_for_any_member(run, error)) {
        run->failing_on = "store";
        return false;
    }
    for (unsigned i = 0; i < run->group->members->len; i++)
        if (!audit_start(job, vt_watch_group_member(run->group, i), error))
            return false;
    vt_job_record(job, VT_DO_RECORD_RINGS, NULL);
    arm(run);
    return true;
}

static void charge(struct run *run, int64_t age_ns)
{
    struct vt_job *job = &run->job;

    if (!job->is_started || !vt_job_method(job)->costs_overhead)
        return;

    struct vt_account *account = vt_accounts_get(job->env->accounts, job->subject);
    int64_t traced_ns = MAX(age_ns - run->charged_ns, 0);
    double rate = vt_watch_group_rate(run->group);
    int64_t costly_ns = traced_ns;

    /* Ticks are charged as they were measured. */
    if (vt_job_method(job)->takes_samples)
        costly_ns = (job->ticks.worst_ns - run->charged_ticks_ns) / rate;
    vt_spending_charge_watch(
        &account->tenant.spending, vt_policy_overhead(vt_env_config(job->env), job->subject), rate,
        MAX(costly_ns, 0), (job->cpu_ns - run->charged_cpu_ns) / vt_job_count_vcpus(job));
    account->traced_ns += traced_ns;
    run->charged_ns += traced_ns;
    run->charged_cpu_ns = job->cpu_ns;
    run->charged_ticks_ns = job->ticks.worst_ns;
}

static void take_verdict(struct vt_watch *watch, const struct vt_trigger_verdict *verdict,
                         int64_t window_ns)
{
    if (verdict->error) {
        vt_watch_set_trouble(watch, verdict->error->message);
        return;
    }
    watch->fired = watch->fired ?: g_strdup(verdict->fired);
    if (!vt_watch_decodes(watch))
        return;
    vt_watch_set_trouble(watch, NULL);
    g_free(watch->baseline);
    watch->baseline = g_strdup(verdict->baseline);
    watch->seen_ns += window_ns * verdict->coverage;
    watch->n_seen += verdict->n_seen;
    watch->n_windows++;
}

static void take_verdicts(struct vt_watch_group *group, const struct vt_runner_report *report)
{
    for (unsigned i = 0; i < report->verdicts->len; i++) {
        const struct vt_trigger_verdict *verdict =
            &g_array_index(report->verdicts, struct vt_trigger_verdict, i);

        for (unsigned j = 0; j < group->members->len; j++) {
            struct vt_watch *watch = vt_watch_group_member(group, j);

            if (watch->id == verdict->watch && !watch->blocked_by)
                take_verdict(watch, verdict, report->window_ns);
        }
    }
}

static void mark_snapshots(struct vt_watch_group *group, bool is_taken)
{
    for (unsigned i = 0; i < group->snapshots->len; i++)
        ((struct vt_watch_snapshot *)group->snapshots->pdata[i])->is_taken = is_taken;
}

/* It has run well, and nobody wants what it holds. */
static void discard(struct run *run)
{
    run->group->n_failures = 0;
    g_clear_pointer(&run->group->trouble, g_free);
    vt_job_drop(&run->job, "nothing has fired");
}

/* A window that is judged may be copied, and so needs its room twice. */
static void have_rings_written(struct run *run)
{
    struct vt_job *job = &run->job;
    uint64_t wanted_bytes =
        CODE_BYTES + 2 * job->memory_bytes + (uint64_t)EVENTS_BYTES * vt_job_count_vcpus(job);
    bool is_wanted = vt_watch_group_wants_capture(run->group);
    g_autoptr(GError) error = NULL;

    run->alarm_until_ns = 0;
    if (vt_job_reserve(job, is_wanted ? find_claim(run->group).caller : NULL,
                       wanted_bytes << run->decodes, &error)) {
        vt_job_send(job, &(struct vt_runner_order){.kind = VT_DO_KEEP,
                                                   .limit_bytes = job->reservation->size_bytes >>
                                                                  run->decodes});
        return;
    }
    run->failing_on = "store";
    vt_job_fail(job, error);
}

static void take_frozen(struct run *run, const struct vt_runner_report *report)
{
    struct vt_job *job = &run->job;
    bool has_gone = !g_strcmp0(report->ended, VT_ENDED_BY_STOP);

    run->is_frozen = true;
    run->decodes = report->decodes;
    job->length_ns = MIN(report->window_ns, run->group->reach_ns);
    vt_job_enter(job, VT_JOB_READING);
    take_verdicts(run->group, report);
    mark_snapshots(run->group, true);
    if (job->env->count_window)
        job->env->count_window(job->env->context, job, report);
    if (vt_job_method(job)->costs_overhead)
        vt_accounts_get(job->env->accounts, job->subject)->n_windows++;
    if (vt_watch_group_wants_capture(run->group) || (run->decodes && !has_gone))
        have_rings_written(run);
    else if (has_gone)
        run->alarm_until_ns = vt_env_now_ns(job->env) + LATE_ALARM_NS;
    else
        discard(run);
}

static void take_judged(struct run *run, const struct vt_runner_report *report)
{
    const struct vt_watch_group *group = run->group;
    g_autoptr(GString) triggers = g_string_new(NULL), whys = g_string_new(NULL);

    take_verdicts(run->group, report);
    if (!vt_watch_group_wants_capture(group)) {
        discard(run);
        return;
    }
    for (unsigned i = 0; i < group->members->len; i++) {
        const struct vt_watch *watch = vt_watch_group_member(group, i);

        if (!watch->fired)
            continue;
        g_string_append_printf(triggers, "%s%s", triggers->len ? "; " : "", watch->trigger->text);
        g_string_append_printf(whys, "%s%s", whys->len ? "; " : "", watch->fired);
    }
    run->triggers = triggers->len ? g_strdup(triggers->str) : NULL;
    run->is_saving = true;

    struct claim claim = find_claim(group);
    struct vt_capture_part part = {.user = vt_caller_name(claim.caller),
                                   .reason = claim.reason,
                                   .trigger = run->triggers,
                                   .fired = whys->len ? whys->str : NULL};
    g_autoptr(GArray) parts = g_array_new(false, false, sizeof part);

    vt_job_send(&run->job, &(struct vt_runner_order){.kind = VT_DO_SAVE,
                                                     .parts = g_array_append_val(parts, part)});
}

/* Whoever wanted it may have been removed meanwhile, or have lost consent. */
static void take_done(struct run *run, const struct vt_saved_capture *capture)
{
    struct vt_job *job = &run->job;

    if (!vt_watch_group_wants_capture(run->group)) {
        discard(run);
        return;
    }

    struct claim claim = find_claim(run->group);
    struct vt_operation operation = {.name = claim.watch ? "watch" : "snapshot",
                                     .caller = claim.caller,
                                     .subject = job->subject,
                                     .request = &job->request,
                                     .reason = claim.reason,
                                     .trigger = run->triggers,
                                     .watch = claim.watch,
                                     .is_background = claim.watch};

    if (capture->description)
        vt_json_number_if(capture->description, "watch", claim.watch, claim.watch);
    run->failing_on = "store";
    vt_job_store(job, claim.caller, &operation, capture);
}

static void take_gauge(struct run *run, int64_t reach_ns)
{
    /* Whether there is room to store it shows only later. */
    if (g_strcmp0(run->group->retry_reason, "store") != 0)
        g_clear_pointer(&run->group->trouble, g_free);
    run->is_gauged = true;
    run->group->reach_ns = reach_ns;
}

static void hear(struct vt_job *job, const struct vt_runner_report *report)
{
    struct run *run = run_of(job);

    charge(run, run->is_frozen ? 0 : report->window_ns);
    if (job->phase == VT_JOB_RECORDING)
        vt_job_expect_report(job);
    if (report->kind == VT_SAY_GAUGED)
        take_gauge(run, report->reach_ns);
    else if (report->kind == VT_SAY_FROZEN)
        take_frozen(run, report);
    else if (report->kind == VT_SAY_JUDGED)
        take_judged(run, report);
    else if (report->kind == VT_SAY_DONE)
        take_done(run, &g_array_index(report->captures, struct vt_saved_capture, 0));
}

/* A capture that somebody wants is waited for. */
static void interrupt(struct vt_job *job, const struct vt_job_interruption *interruption)
{
    if (!vt_watch_group_wants_capture(run_of(job)->group))
        vt_job_drop(job, interruption->why);
}

static void review(struct vt_job *job)
{
    if (run_of(job)->alarm_until_ns && vt_env_now_ns(job->env) > run_of(job)->alarm_until_ns)
        vt_job_drop(job, VT_ENDED_BY_STOP);
}

static void announce(struct vt_watch_group *group, const char *capture_id)
{
    for (unsigned i = 0; i < group->members->len; i++) {
        struct vt_watch *watch = vt_watch_group_member(group, i);

        if (!watch->fired)
            continue;
        group->env->log("watch %" G_GINT64_FORMAT " on %s has stored @%s: %s", watch->id,
                        watch->subject->name, capture_id, watch->fired);
        vt_watch_note_firing(watch, group->env, capture_id);
        group->is_changed = true;
    }
    group->n_failures = 0;
    g_clear_pointer(&group->trouble, g_free);
    vt_watch_group_deliver(group, capture_id);
}

static void ended(struct vt_job *job)
{
    struct run *run = run_of(job);
    struct vt_watch_group *group = run->group;

    if (job->opened_ns && !run->is_frozen)
        charge(run, vt_env_now_ns(job->env) - job->opened_ns);
    if (!job->error) {
        announce(group, job->reservation->id);
    } else if (!job->is_dropped) {
        vt_watch_group_fail(group, run->failing_on, job->error);
    } else {
        for (unsigned i = 0; i < group->members->len; i++)
            vt_watch_miss(vt_watch_group_member(group, i), job->env, job->error);
        mark_snapshots(group, false);
    }
}

static void clear(struct vt_job *job)
{
    struct run *run = run_of(job);

    run->group->run = NULL;
    run->group->may_decode = false;
    g_free(run->armed);
    g_free(run->triggers);
}

void vt_ring_run_submit(struct vt_scheduler *scheduler, struct vt_watch_group *group)
{
    static const struct vt_job_kind kind = {.admit = admit,
                                            .interrupt = interrupt,
                                            .plan = plan,
                                            .start = start,
                                            .hear = hear,
                                            .review = review,
                                            .ended = ended,
                                            .clear = clear};
    struct vt_request request = vt_watch_group_request(group);
    struct run *run = g_new(struct run, 1);

    *run = (struct run){.job = {.kind = &kind, .env = group->env, .priority = VT_PRIORITY_WATCH},
                        .group = group,
                        .failing_on = "failure"};
    request.window_ns = vt_method_of(&request)->holds_agent ? RUN_WITH_AGENT_NS : RUN_NS;
    vt_job_init(&run->job, group->env->self, group->address, group->subject, &request);
    group->run = &run->job;
    vt_scheduler_submit(scheduler, &run->job);
}

bool vt_ring_run_is_gauged(const struct vt_job *job)
{
    return job->phase == VT_JOB_RECORDING && run_of(job)->is_gauged;
}

bool vt_ring_run_can_keep(const struct vt_job *job)
{
    return job->phase >= VT_JOB_RECORDING && !vt_job_is_finishing(job) && !run_of(job)->is_saving;
}

void vt_ring_run_keep(struct vt_job *job)
{
    if (run_of(job)->alarm_until_ns) {
        have_rings_written(run_of(job));
    } else if (job->phase == VT_JOB_RECORDING) {
        mark_snapshots(run_of(job)->group, true);
        vt_job_close(job, "frozen", VT_JOB_GRACE_NS);
    }
}

/* A snapshot waits until a new ring has something in it. */
void vt_ring_run_update(struct vt_job *job)
{
    struct run *run = run_of(job);
    const struct vt_ring_needs *needs = &run->group->needs;

    if (job->phase != VT_JOB_PREPARING && job->phase != VT_JOB_RECORDING)
        return;
    arm(run);
    if (run->is_gauged && run->group->snapshots->len)
        vt_ring_run_keep(job);
    else if (needs->wants_wakes > run->has_wakes ||
             (needs->buffer_bytes > run->asked_buffer_bytes && vt_job_method(job)->is_exclusive))
        vt_job_drop(job, "a new watch needs other rings");
}
