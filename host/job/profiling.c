#include "host/job/profiling.h"

#include "host/job/limits.h"
#include "host/worker/link.h"
#include "hv/perf/pt-usage.h"

/* Room for code and names, and for so many times the trace that is expected. */
#define CODE_BYTES (32u << 20)
#define TRACE_MARGIN 3

/* Room for samples, before they are packed. */
#define MIN_SAMPLES_BYTES (2u << 20)
#define MAX_SAMPLES_BYTES (16u << 20)

/* The planner makes a round up to four times as long as `round`, and slots may come late. */
#define LENGTH_MARGIN 10

#define FIRST_RETRY_NS (5 * VT_SECOND_NS)
#define MAX_RETRY_DOUBLINGS 9u

/* For how long a job that needs the VM's agent waits for a round's samples to be unwound. */
#define UNWINDING_NS (2 * VT_SECOND_NS)

/* For how long rounds of samples wait their turn to be unwound, when the daemon stops. */
#define STOPPING_NS (30 * VT_SECOND_NS)

/* For how long a VM is sampled once PT could not be had for it. */
#define AVOID_PT_NS (10 * VT_MINUTE_NS)

struct reader {
    void (*done)(void *context);
    void *context;
};

struct round {
    struct vt_job job;
    struct vt_account *account;
    GArray *places; /* unsigned: of the request's vCPUs among those that the planner chose */
    uint64_t wanted_bytes;
    GQueue booked;   /* of struct vt_slot_plan, whose starts are of the monotonic clock */
    GArray *windows; /* struct vt_traced_window */
    struct vt_outcome outcome;
    struct vt_fingerprint fingerprint;
    GArray *readers;

    /* Of a round of samples. */
    int64_t charged_ns;
    bool has_closed;
    int64_t give_way_ns; /* by when it has to; 0 unless another job needs its agent */
    int64_t stop_ns;     /* likewise; 0 unless the daemon is stopping */
};

static struct round *round_of(const struct vt_job *job)
{
    return (struct round *)job;
}

static bool is_sampled(const struct round *round)
{
    return vt_job_method(&round->job)->takes_samples;
}

static enum vt_phase planner_phase_of(const struct vt_job *job)
{
    if (job->phase <= VT_JOB_PREPARING)
        return VT_PHASE_PREPARING;
    if (job->phase == VT_JOB_RECORDING)
        return VT_PHASE_READY;
    return job->memory_bytes ? VT_PHASE_CLOSING : VT_PHASE_STORING;
}

/* The planner knows a round by its account, and reckons its memory from that. */
static void update_account(struct vt_job *job)
{
    struct round *round = round_of(job);
    struct vt_tenant *tenant = &round->account->tenant;

    tenant->facts.phase = planner_phase_of(job);
    tenant->facts.n_booked = round->booked.length;
    tenant->facts.booked_bytes = 0;
    for (const GList *item = round->booked.head; item; item = item->next) {
        uint64_t bytes = 0;

        for (unsigned i = 0; i < round->places->len; i++)
            bytes += ((const struct vt_slot_plan *)item->data)->buffer_bytes[i];
        tenant->facts.booked_bytes = MAX(tenant->facts.booked_bytes, bytes);
    }
    job->memory_bytes = vt_tenant_memory_bytes(tenant);
}

static void describe(const struct vt_job *job, struct vt_operation *operation)
{
    operation->name = "profile";
    operation->windows = job->is_started ? round_of(job)->windows : NULL;
}

/* Nothing is wrong, but it cannot begin now. */
static bool put_off(struct round *round, const char *why)
{
    round->account->retry_reason = why;
    round->account->retry_ns = vt_env_now_ns(round->job.env) + FIRST_RETRY_NS;
    vt_job_drop(&round->job, why);
    return true;
}

static bool has_same_vcpus(const struct vt_account *account, const GArray *vcpus)
{
    if (vcpus->len != account->tenant.facts.n_vcpus)
        return false;
    for (unsigned i = 0; i < vcpus->len; i++)
        if (g_array_index(vcpus, unsigned, i) != account->vcpus[i].index)
            return false;
    return true;
}

static bool admit(struct vt_job *job, GError **error)
{
    const struct vt_found_vm *vm = &job->found->vm;

    if (!vt_subject_is(&vm->subject, job->subject))
        return vt_fail(error, VT_EXIT_FAILED, "another VM has taken its name.\nGive each a UUID.");
    g_free(job->subject);
    job->subject = vt_subject_copy(&vm->subject);
    if (has_same_vcpus(round_of(job)->account, vm->vcpus))
        return vt_job_check_method(job, vt_job_method(job), error);
    job->env->look_again(job->env->context, job->address);
    return put_off(round_of(job), "vcpus-changed");
}

/* Rounds can reserve a quarter of the store, and each that may begin has its part of that. Those of
 * samples share half of it. */
static uint64_t room_bytes_of(const struct round *round)
{
    uint64_t all_bytes = vt_env_config(round->job.env)->host[VT_KEY_STORE].number / 4;
    unsigned count = MAX(round->job.env->accounts->n_profiled, 1);

    if (is_sampled(round))
        return CLAMP(all_bytes / 2 / count, MIN_SAMPLES_BYTES, MAX_SAMPLES_BYTES);
    return MIN(round->wanted_bytes, MAX(all_bytes / MIN(count, VT_MAX_ROUNDS), CODE_BYTES / 2));
}

/* With no other VM traceable, core mode is only for CPUs that are this one's alone. */
static bool start(struct vt_job *job, GError **error)
{
    g_autoptr(GArray) none = g_array_new(false, false, sizeof(pid_t));

    if (!vt_job_reserve(job, job->caller, room_bytes_of(round_of(job)), NULL))
        return put_off(round_of(job), "store");
    if (!vt_job_authorise(job, error))
        return false;
    vt_job_record(job, VT_DO_RECORD_ROUND, none);
    return true;
}

static struct vt_vcpu_facts *facts_at(const struct round *round, unsigned index)
{
    struct vt_tenant *tenant = &round->account->tenant;
    unsigned place = g_array_index(round->places, unsigned, index);

    return &tenant->facts.vcpus[vt_tenant_chosen(tenant, place)];
}

static void book(struct round *round, int64_t slot_ns)
{
    struct vt_slot_plan *booked = g_memdup2(&round->account->tenant.slot_plan, sizeof *booked);
    g_autoptr(GArray) vcpus = g_array_new(false, false, sizeof(struct vt_vcpu_use));

    booked->start_ns += slot_ns;
    for (unsigned i = 0; i < round->places->len; i++) {
        struct vt_vcpu_use use = {
            .buffer_bytes = booked->buffer_bytes[g_array_index(round->places, unsigned, i)],
            .node = facts_at(round, i)->node};

        g_array_append_val(vcpus, use);
    }
    g_queue_push_tail(&round->booked, booked);
    update_account(&round->job);
    vt_job_send(&round->job, &(struct vt_runner_order){.kind = VT_DO_BOOK,
                                                       .at_ns = booked->start_ns,
                                                       .window_ns = booked->window_ns,
                                                       .vcpus = vcpus});
}

/* A round of samples has one window, which lasts until the round is told to end. */
static void book_samples(struct round *round)
{
    struct vt_job *job = &round->job;
    g_autoptr(GArray) vcpus =
        g_array_set_size(g_array_new(false, true, sizeof(struct vt_vcpu_use)), round->places->len);
    struct vt_traced_window window = {job->env->now_unix_ns(job->env->context), 1, 0};

    g_array_append_val(round->windows, window);
    round->account->n_windows++;
    vt_job_send(job, &(struct vt_runner_order){.kind = VT_DO_BOOK,
                                               .at_ns = job->opened_ns,
                                               .window_ns = job->length_ns,
                                               .vcpus = vcpus});
}

/* Charges for what the runner has reported of that window, which has lasted so long. */
static void count_samples(struct round *round, int64_t window_ns)
{
    const struct vt_tick_usage *ticks = &round->job.ticks;
    struct vt_account *account = round->account;

    g_array_index(round->windows, struct vt_traced_window, 0).window_ns = MAX(window_ns, 1);
    account->traced_ns += MAX(window_ns - round->outcome.traced_ns, 0);
    round->outcome.traced_ns = MAX(round->outcome.traced_ns, window_ns);
    vt_spending_charge_tracing(&account->tenant.spending,
                               MAX(ticks->worst_ns - round->charged_ns, 0));
    round->charged_ns = MAX(round->charged_ns, ticks->worst_ns);
    account->tenant.facts.n_ticks = ticks->n_ticks;
}

static void follow_samples(struct round *round)
{
    if (is_sampled(round) && round->windows->len && !round->has_closed)
        count_samples(round, vt_env_now_ns(round->job.env) - round->job.opened_ns);
}

static void take_samples(struct round *round, const struct vt_runner_report *report)
{
    struct vt_job *job = &round->job;

    if (!round->windows->len)
        return;
    round->has_closed = true;
    count_samples(round, report->window_ns);
    g_array_index(round->windows, struct vt_traced_window, 0).start_unix_ns = report->start_unix_ns;
    if (job->env->count_window)
        job->env->count_window(job->env->context, job, report);
}

/* On a busy host, a window can close late. */
static void take_window(struct vt_job *job, const struct vt_runner_report *report)
{
    if (report->kind != VT_SAY_SAMPLED)
        return;
    if (is_sampled(round_of(job))) {
        take_samples(round_of(job), report);
        return;
    }

    struct round *round = round_of(job);
    g_autofree struct vt_slot_plan *booked = g_queue_pop_head(&round->booked);
    struct vt_traced_window window = {report->start_unix_ns, MAX(report->window_ns, 1),
                                      report->raw_bytes};

    update_account(job);
    vt_spending_charge_tracing(&round->account->tenant.spending,
                               MAX(window.window_ns - booked->window_ns, 0) * booked->cost_rate);
    for (unsigned i = 0; i < round->places->len; i++) {
        const struct vt_vcpu_use *use = &g_array_index(report->vcpus, struct vt_vcpu_use, i);

        facts_at(round, i)->exits_per_s = 1e9 * use->exits / window.window_ns;
        vt_vcpu_facts_see_trace(facts_at(round, i), use->raw_bytes, use->buffer_bytes,
                                window.window_ns);
    }
    round->account->n_windows++;
    round->account->traced_ns += window.window_ns;
    round->outcome.traced_ns += window.window_ns;
    round->outcome.raw_bytes += report->raw_bytes;
    g_array_append_val(round->windows, window);
    if (job->env->count_window)
        job->env->count_window(job->env->context, job, report);
}

static bool was_too_long(json_object *description)
{
    json_object *warning;

    for (size_t i = 0; (warning = vt_json_get_item(description, "warnings", i)); i++)
        if (g_str_has_prefix(json_object_get_string(warning), VT_WORKER_LOG_LOST) ||
            g_str_has_prefix(json_object_get_string(warning), VT_WORKER_BACKLOG_FULL))
            return true;
    return false;
}

static void store(struct round *round, const struct vt_runner_report *done)
{
    struct vt_job *job = &round->job;

    if (!done->captures->len) {
        vt_job_drop(job, "it had no window");
        return;
    }

    const struct vt_saved_capture *capture =
        &g_array_index(done->captures, struct vt_saved_capture, 0);
    struct vt_operation operation = vt_job_operation(job);

    memcpy(round->fingerprint.bins, done->fingerprint->data, sizeof round->fingerprint.bins);
    round->outcome.stored_bytes = capture->size_bytes;
    round->outcome.was_too_long = was_too_long(capture->description);
    if (capture->description)
        vt_json_number(capture->description, "vm_vcpus", round->account->tenant.facts.n_vcpus);
    vt_job_store(job, job->caller, &operation, capture);
}

static void hear(struct vt_job *job, const struct vt_runner_report *report)
{
    if (report->kind == VT_SAY_OPENED && is_sampled(round_of(job)))
        book_samples(round_of(job));
    if (report->kind == VT_SAY_CLOSED) {
        round_of(job)->has_closed = true;
        g_queue_clear_full(&round_of(job)->booked, g_free);
    }
    if (report->kind == VT_SAY_DONE)
        store(round_of(job), report);
    else
        take_window(job, report);
}

/* The windows that were due may have been open as the runner died. */
static void take_last_report(struct vt_job *job, const struct vt_runner_report *report)
{
    if (report) {
        take_window(job, report);
        return;
    }

    struct round *round = round_of(job);
    const struct vt_job_env *env = round->job.env;
    struct vt_slot_plan *booked;

    follow_samples(round);
    while ((booked = g_queue_pop_head(&round->booked))) {
        int64_t ago_ns = vt_env_now_ns(env) - booked->start_ns;
        struct vt_traced_window window = {env->now_unix_ns(env->context) - ago_ns,
                                          booked->window_ns, -1};

        if (ago_ns >= 0)
            g_array_append_val(round->windows, window);
        g_free(booked);
    }
}

static bool has_room_to_unwind(const struct vt_job_env *env)
{
    unsigned count = 0;
    GHashTableIter iter;
    void *account;

    g_hash_table_iter_init(&iter, env->accounts->by_key);
    while (g_hash_table_iter_next(&iter, NULL, &account)) {
        const struct vt_job *job = ((const struct vt_account *)account)->round;

        count += job && is_sampled(round_of(job)) && job->phase > VT_JOB_RECORDING &&
                 !vt_job_is_finishing(job);
    }
    return !env->most_unwinding || count < env->most_unwinding;
}

/* All of a host's rounds can be interrupted at once, and unwinding them together would be its
 * largest burst of CPU and memory. Only the daemon's stop can wait. */
static void wait_or_drop(struct round *round, const char *why)
{
    int64_t now_ns = vt_env_now_ns(round->job.env);

    if (g_str_equal(why, VT_ENDED_BY_DAEMON))
        round->stop_ns = round->stop_ns ?: now_ns + STOPPING_NS;
    if (!g_str_equal(why, VT_ENDED_BY_DAEMON) || now_ns >= round->stop_ns)
        vt_job_drop(&round->job, why);
}

/* Samples are soon unwound, and they are of the time just before whatever a request is to look
 * into. */
static void interrupt(struct vt_job *job, const struct vt_job_interruption *interruption)
{
    struct round *round = round_of(job);
    int64_t now_ns = vt_env_now_ns(job->env);

    if (!interruption->grace_ns && is_sampled(round) && !round->give_way_ns)
        round->give_way_ns = now_ns + UNWINDING_NS;

    int64_t grace_ns = interruption->grace_ns ?: round->give_way_ns - now_ns;

    if (grace_ns <= 0 || job->phase < VT_JOB_RECORDING)
        vt_job_drop(job, interruption->why);
    else if (job->phase == VT_JOB_RECORDING && is_sampled(round) && !has_room_to_unwind(job->env))
        wait_or_drop(round, interruption->why);
    else
        vt_job_close(job, interruption->why, grace_ns);
}

static void review(struct vt_job *job)
{
    if (!vt_access_allows(job->env->access, job->subject, job->caller, job->request.scope, NULL))
        vt_job_drop(job, VT_ENDED_BY_CONSENT);
}

/* Where core mode fails, thread mode is tried first. */
static bool finds_pt_busy(const struct round *round, const GError *error)
{
    return round->job.request.mode == VT_MODE_THREAD &&
           g_str_has_prefix(error->message, VT_PT_BUSY);
}

static void note_failure(struct round *round, const GError *error)
{
    const struct vt_job_env *env = round->job.env;
    struct vt_account *account = round->account;

    if (g_strcmp0(account->trouble, error->message) != 0)
        env->log("cannot profile %s: %s", account->key, error->message);
    g_free(account->trouble);
    account->trouble = g_strdup(error->message);
    account->avoids_core_mode |=
        round->job.request.mode == VT_MODE_CORE &&
        (error->code != VT_EXIT_FAILED || g_str_has_prefix(error->message, VT_PT_BUSY));
    if (finds_pt_busy(round, error))
        account->avoids_pt_until_ns = vt_env_now_ns(env) + AVOID_PT_NS;
    account->retry_reason = "failure";
    account->retry_ns =
        vt_env_now_ns(env) + (FIRST_RETRY_NS << MIN(account->n_failures, MAX_RETRY_DOUBLINGS));
    account->n_failures++;
}

static void ended(struct vt_job *job)
{
    struct round *round = round_of(job);
    struct vt_account *account = round->account;

    if (job->error) {
        round->outcome.stored_bytes = 0;
    } else {
        round->outcome.drift = vt_baseline_update(&account->baseline, &round->fingerprint);
        account->n_failures = 0;
        g_clear_pointer(&account->trouble, g_free);
    }
    if (job->error && !job->is_dropped)
        note_failure(round, job->error);
    for (unsigned i = 0; i < round->readers->len; i++)
        g_array_index(round->readers, struct reader, i)
            .done(g_array_index(round->readers, struct reader, i).context);
}

static void clear(struct vt_job *job)
{
    struct round *round = round_of(job);
    struct vt_tenant *tenant = &round->account->tenant;

    g_queue_clear_full(&round->booked, g_free);
    update_account(job);
    tenant->facts.phase = VT_PHASE_IDLE;
    round->account->round = NULL;
    round->outcome.cpu_ns = job->cpu_ns / tenant->facts.n_vcpus;
    vt_tenant_settle(tenant, &job->env->accounts->spending, &round->outcome);
    vt_accounts_save(job->env->accounts);
    g_array_unref(round->places);
    g_array_unref(round->windows);
    g_array_unref(round->readers);
}

static const struct vt_job_kind round_kind = {
    .admit = admit,
    .interrupt = interrupt,
    .clear = clear,
    .describe = describe,
    .start = start,
    .hear = hear,
    .review = review,
    .entered = update_account,
    .hear_late = take_last_report,
    .ended = ended,
};

/* A request lists its vCPUs in rising order, and those that were chosen may wrap around. */
static GArray *list_vcpus(const struct vt_account *account, GArray *places)
{
    const struct vt_tenant *tenant = &account->tenant;
    GArray *vcpus = g_array_new(false, false, sizeof(unsigned));

    for (unsigned i = 0, count = tenant->facts.n_vcpus; i < count; i++) {
        unsigned place = (i + count - tenant->spending.first_vcpu) % count;

        if (place < tenant->spending.n_chosen) {
            g_array_append_val(vcpus, account->vcpus[i].index);
            g_array_append_val(places, place);
        }
    }
    return vcpus;
}

static void ask_for_samples(struct vt_request *request, const struct vt_tenant *tenant,
                            bool lacks_pt)
{
    request->method = VT_METHOD_SAMPLE;
    request->mode = VT_MODE_AUTO;
    request->fill = VT_PT_FILL_DRAIN;
    request->rate_hz = tenant->spending.sampling.rate_hz;
    request->buffer_bytes = tenant->spending.sampling.buffer_bytes;
    request->backlog_bytes = tenant->spending.sampling.backlog_bytes;
    if (lacks_pt)
        request->without_pt = "this host cannot use Intel PT.";
    else if (tenant->facts.method == VT_METHOD_AUTO)
        request->without_pt = "PT's share of the budget would have left the VM unseen.";
    else
        request->without_pt = "its 'method' is sample, or another program was using PT.";
}

static void begin(struct vt_scheduler *scheduler, struct vt_account *account,
                  const struct vt_host_facts *facts)
{
    const struct vt_job_env *env = scheduler->env;
    struct round *round = g_new(struct round, 1);

    *round = (struct round){
        .job = {.kind = &round_kind, .env = env, .priority = VT_PRIORITY_PROFILING},
        .account = account,
        .places = g_array_new(false, false, sizeof(unsigned)),
        .wanted_bytes = CODE_BYTES + TRACE_MARGIN * account->tenant.slot_plan.round_bytes,
        .windows = g_array_new(false, false, sizeof(struct vt_traced_window)),
        .readers = g_array_new(false, false, sizeof(struct reader))};

    g_autoptr(GArray) vcpus = list_vcpus(account, round->places);
    struct vt_request request = {.window_ns = vt_env_config(env)->host[VT_KEY_ROUND].number,
                                 .vcpus = vcpus,
                                 .has_scope = true,
                                 .scope = account->scope,
                                 .mode = env->accounts->spending.mode,
                                 .events_bytes = account->tenant.spending.events_bytes,
                                 .fill = VT_PT_FILL_STOP,
                                 .reason = vt_key_name(VT_KEY_PROFILE)};

    if (account->tenant.spending.sampling.is_chosen)
        ask_for_samples(&request, &account->tenant, facts->lacks_pt);
    vt_job_init(&round->job, env->self, account->address, account->subject, &request);
    round->job.length_ns *= LENGTH_MARGIN;
    account->round = &round->job;
    vt_scheduler_submit(scheduler, &round->job);
}

/* The planner has spaced out the ends of those that go on being profiled. */
static void end_as_planned(const struct vt_account *account)
{
    const char *why = account->blocked_by ?: "planned";

    if (account->tenant.facts.is_profiled && account->round->phase == VT_JOB_RECORDING)
        vt_job_close(account->round, why, VT_JOB_GRACE_NS);
    else
        interrupt(account->round, &(struct vt_job_interruption){why, VT_JOB_GRACE_NS, NULL});
}

static void carry_out(struct vt_scheduler *scheduler, struct vt_account *account,
                      const struct vt_host_facts *facts, int64_t now_ns)
{
    switch (account->tenant.slot_plan.action) {
    case VT_ACTION_BEGIN:
        begin(scheduler, account, facts);
        break;
    case VT_ACTION_WINDOW:
        book(round_of(account->round), now_ns);
        break;
    case VT_ACTION_END:
        end_as_planned(account);
        break;
    case VT_ACTION_NONE:
        break;
    }
}

/* Spending is saved before anything is traced on its account. */
void vt_profiling_run_slot(struct vt_scheduler *scheduler, struct vt_host_facts *facts,
                           const GPtrArray *accounts)
{
    const struct vt_job_env *env = scheduler->env;
    struct vt_limits limits = vt_policy_limits(vt_env_config(env));
    struct vt_jobs_usage above = vt_scheduler_usage(scheduler, VT_PRIORITY_WATCH);
    int64_t now_ns = vt_env_now_ns(env);

    for (unsigned i = 0; i < accounts->len; i++) {
        const struct vt_account *account = accounts->pdata[i];

        if (account->round && !account->round->is_settled)
            follow_samples(round_of(account->round));
    }
    facts->request_bytes = above.bytes;
    facts->request_mode = above.mode;
    facts->request_waits = above.is_unsettled;
    vt_planner_plan(&limits, facts, &env->accounts->spending, (void *)accounts->pdata,
                    accounts->len, now_ns);
    vt_accounts_save(env->accounts);
    for (unsigned i = 0; i < accounts->len; i++)
        carry_out(scheduler, accounts->pdata[i], facts, now_ns);
}

bool vt_round_flush(struct vt_job *job, void (*done)(void *context), void *context)
{
    if (!job->is_settled)
        follow_samples(round_of(job));
    if (job->is_settled || !round_of(job)->outcome.traced_ns)
        return false;
    g_array_append_vals(round_of(job)->readers, (&(struct reader){done, context}), 1);
    vt_job_close(job, "read", VT_JOB_GRACE_NS);
    return true;
}
