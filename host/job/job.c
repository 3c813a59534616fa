#include "host/job/job.h"

#include "host/job/limits.h"

static int64_t now_ns(const struct vt_job *job)
{
    return vt_env_now_ns(job->env);
}

static void copy_request(struct vt_request *copy, const struct vt_request *request)
{
    *copy = *request;
    copy->vcpus = request->vcpus ? g_array_copy((GArray *)request->vcpus) : NULL;
    copy->only_function = g_strdup(request->only_function);
    copy->reason = g_strdup(request->reason);
    copy->without_pt = g_strdup(request->without_pt);
    copy->kallsyms = g_strdup(request->kallsyms);
}

static void clear_request(struct vt_request *copy)
{
    if (copy->vcpus)
        g_array_unref((GArray *)copy->vcpus);
    g_free((char *)copy->only_function);
    g_free((char *)copy->reason);
    g_free((char *)copy->without_pt);
    g_free((char *)copy->kallsyms);
}

void vt_job_init(struct vt_job *job, struct vt_caller *caller, const char *address,
                 const struct vt_subject *subject, const struct vt_request *request)
{
    job->caller = vt_caller_ref(caller);
    job->address = g_strdup(address);
    job->subject = vt_subject_copy(subject);
    copy_request(&job->request, request);
    job->plan = job->request;
    job->length_ns = request->window_ns;
    job->heard_ns = now_ns(job);
}

void vt_job_free(struct vt_job *job)
{
    vt_job_release(job);
    if (job->kind->clear)
        job->kind->clear(job);
    vt_caller_unref(job->caller);
    clear_request(&job->request);
    g_clear_pointer(&job->found, vt_runner_report_free);
    g_clear_error(&job->error);
    g_free(job->address);
    g_free(job->subject);
    g_free(job);
}

unsigned vt_job_count_vcpus(const struct vt_job *job)
{
    return MAX((job->request.vcpus ?: job->found->vm.vcpus)->len, 1);
}

struct vt_operation vt_job_operation(const struct vt_job *job)
{
    struct vt_operation operation = {.caller = job->caller,
                                     .subject = job->subject,
                                     .request = (struct vt_request *)&job->request,
                                     .is_background = job->priority < VT_PRIORITY_OPERATOR};

    job->kind->describe(job, &operation);
    return operation;
}

bool vt_job_check_method(const struct vt_job *job, const struct vt_method *method, GError **error)
{
    const GArray *unusable = job->found->vm.unusable;

    for (unsigned i = 0; unusable && i < unusable->len; i++) {
        const struct vt_unusable_method *it =
            &g_array_index(unusable, struct vt_unusable_method, i);

        if (g_str_equal(it->name, method->name))
            return vt_fail(error, it->error->code, "%s", it->error->message);
    }
    return true;
}

static bool check_own_method(void *job, GError **error)
{
    return vt_job_check_method(job, vt_job_method(job), error);
}

bool vt_job_authorise(struct vt_job *job, GError **error)
{
    struct vt_operation operation = vt_job_operation(job);

    operation.is_subject_fresh = true;
    operation.check = check_own_method;
    operation.context = job;
    job->owes_record = vt_access_admit(job->env->access, &operation, VT_AUDIT_REQUEST, error);
    return job->owes_record;
}

bool vt_job_reserve(struct vt_job *job, struct vt_caller *owner, uint64_t wanted_bytes,
                    GError **error)
{
    return job->env->reserve(job->env->context, job, owner, wanted_bytes, error);
}

void vt_job_release(struct vt_job *job)
{
    if (job->reservation)
        job->env->release(job->env->context, job);
    job->reservation = NULL;
}

void vt_job_send(struct vt_job *job, const struct vt_runner_order *order)
{
    if (job->has_runner)
        job->env->send(job->env->context, job, order);
}

static void set_deadline(struct vt_job *job, int64_t from_ns)
{
    int64_t limit_ns = vt_job_limit_ns(job->phase, job->length_ns);

    job->deadline_ns = limit_ns == VT_JOB_NO_LIMIT ? limit_ns : from_ns + limit_ns;
}

void vt_job_enter(struct vt_job *job, enum vt_job_phase phase)
{
    job->phase = phase;
    job->is_preempting = false;
    set_deadline(job, now_ns(job));
    if (job->kind->entered)
        job->kind->entered(job);
    job->env->changed(job->env->context);
}

void vt_job_record(struct vt_job *job, enum vt_order_kind kind, const GArray *traceable)
{
    struct vt_runner_order order = {.kind = kind,
                                    .request = job->plan,
                                    .path = job->reservation->path,
                                    .limit_bytes = job->reservation->size_bytes};

    order.request.traceable_pids = traceable;
    job->is_started = true;
    vt_job_send(job, &order);
    vt_job_enter(job, VT_JOB_PREPARING);
}

void vt_job_set_length(struct vt_job *job, int64_t length_ns)
{
    job->length_ns = length_ns;
    vt_job_send(job, &(struct vt_runner_order){.kind = VT_DO_SET_LENGTH, .window_ns = length_ns});
    if (job->phase == VT_JOB_RECORDING)
        set_deadline(job, job->opened_ns);
}

void vt_job_hurry(struct vt_job *job, int64_t within_ns)
{
    if (!vt_job_is_finishing(job))
        job->deadline_ns = MIN(job->deadline_ns, now_ns(job) + within_ns);
}

void vt_job_expect_report(struct vt_job *job)
{
    set_deadline(job, job->opened_ns);
    vt_job_hurry(job, vt_job_limit_ns(VT_JOB_RECORDING, 0));
}

void vt_job_close(struct vt_job *job, const char *why, int64_t grace_ns)
{
    if (job->phase == VT_JOB_RECORDING) {
        vt_job_send(job, &(struct vt_runner_order){.kind = VT_DO_END, .why = why});
        vt_job_enter(job, VT_JOB_CLOSING);
    }
    if (job->phase == VT_JOB_CLOSING)
        vt_job_hurry(job, grace_ns);
}

static void kill_runner(struct vt_job *job)
{
    if (job->has_runner)
        job->env->kill_runner(job->env->context, job);
}

void vt_job_settle(struct vt_job *job)
{
    if (job->is_settled)
        return;
    job->is_settled = true;
    if (job->kind->hear_late)
        job->kind->hear_late(job, NULL);
    if (job->error && job->owes_record) {
        struct vt_operation operation = vt_job_operation(job);

        vt_access_log_error(job->env->access, &operation, job->error);
    }
    if (job->error && !job->is_dropped && vt_job_knows_vm(job) && job->env->count_failure)
        job->env->count_failure(job->env->context, job->subject, job->error);
    if (job->kind->ended)
        job->kind->ended(job);
}

/* `error` is NULL if its capture is stored. */
static void end(struct vt_job *job, const GError *error)
{
    g_clear_error(&job->error);
    job->error = error ? g_error_copy(error) : NULL;
    kill_runner(job);
    vt_job_enter(job, VT_JOB_REAPING);
    if (!job->has_runner || !job->kind->hear_late)
        vt_job_settle(job);
}

void vt_job_fail(struct vt_job *job, const GError *error)
{
    if (!vt_job_is_finishing(job))
        end(job, error);
}

void vt_job_drop(struct vt_job *job, const char *why)
{
    g_autoptr(GError) error = NULL;

    if (vt_job_is_finishing(job))
        return;
    job->is_dropped = true;
    vt_fail(&error, VT_EXIT_FAILED, "the recording was dropped (%s).\nTry again.", why);
    end(job, error);
}

void vt_job_store(struct vt_job *job, struct vt_caller *owner, struct vt_operation *operation,
                  const struct vt_saved_capture *capture)
{
    if (capture->error) {
        vt_job_fail(job, capture->error);
        return;
    }
    operation->description = capture->description;

    g_autoptr(json_object) record = vt_operation_record(operation);

    kill_runner(job);
    vt_job_enter(job, VT_JOB_STORING);
    job->env->commit(job->env->context, job, owner, capture->description, record);
}

void vt_job_stored(struct vt_job *job, const GError *error)
{
    end(job, error);
}

static void take_found(struct vt_job *job, const struct vt_runner_report *report)
{
    g_autoptr(GError) error = NULL;

    job->found = vt_runner_report_copy(report);
    job->found_ns = now_ns(job);
    if (job->kind->admit(job, &error) && !vt_job_has_ended(job))
        vt_job_enter(job, VT_JOB_WAITING);
    else if (error)
        vt_job_fail(job, error);
}

/* A job that shares another's window needs its own runner only if it has to leave that window. */
static void fail_runner(struct vt_job *job, const GError *error)
{
    if (job->is_sharing)
        kill_runner(job);
    else
        vt_job_fail(job, error);
}

static void advance(struct vt_job *job, const struct vt_runner_report *report)
{
    switch (report->kind) {
    case VT_SAY_FAILED:
        fail_runner(job, report->error);
        break;
    case VT_SAY_FOUND:
        take_found(job, report);
        break;
    case VT_SAY_QUEUED:
        job->deadline_ns = VT_JOB_NO_LIMIT;
        break;
    case VT_SAY_OPENED:
        job->opened_ns = report->at_ns;
        job->plan.mode = report->mode ?: job->plan.mode;
        vt_job_enter(job, VT_JOB_RECORDING);
        break;
    case VT_SAY_CLOSED:
        job->memory_bytes = 0;
        if (job->phase < VT_JOB_READING)
            job->length_ns = report->window_ns;
        vt_job_enter(job, VT_JOB_READING);
        break;
    default:
        break;
    }
}

static void take_ticks(struct vt_job *job, const struct vt_tick_usage *ticks)
{
    if (ticks->n_ticks <= job->ticks.n_ticks)
        return;
    job->ticks = *ticks;
    vt_spending_see_ticks(&vt_accounts_get(job->env->accounts, job->subject)->tenant.spending,
                          ticks);
}

void vt_job_hear(struct vt_job *job, const struct vt_runner_report *report)
{
    job->heard_ns = now_ns(job);
    job->cpu_ns = MAX(job->cpu_ns, report->cpu_ns);
    take_ticks(job, &report->ticks);
    if (vt_job_has_ended(job) && !job->is_settled)
        job->kind->hear_late(job, report);
    if (vt_job_is_finishing(job) || report->kind == VT_SAY_ALIVE)
        return;
    advance(job, report);
    if (!vt_job_has_ended(job) && job->kind->hear)
        job->kind->hear(job, report);
    job->env->changed(job->env->context);
}

void vt_job_lose_runner(struct vt_job *job)
{
    g_autoptr(GError) error = NULL;

    job->has_runner = false;
    job->memory_bytes = 0;
    vt_fail(&error, VT_EXIT_FAILED, "the process that was recording it has died.\nTry again.");
    fail_runner(job, error);
    if (vt_job_has_ended(job))
        vt_job_settle(job);
    job->env->changed(job->env->context);
}

void vt_job_check_time(struct vt_job *job)
{
    g_autoptr(GError) error = NULL;

    if (vt_job_is_finishing(job))
        return;
    /* A round gets little time to give way, so it is no fault if it needs more. */
    if (now_ns(job) > job->deadline_ns && job->phase == VT_JOB_CLOSING &&
        job->priority == VT_PRIORITY_PROFILING)
        vt_job_drop(job, "it was slow to end");
    else if (now_ns(job) > job->deadline_ns)
        vt_job_explain_timeout(job->phase, &error);
    else if (job->has_runner && now_ns(job) - job->heard_ns > VT_JOB_SILENCE_NS)
        vt_fail(&error, VT_EXIT_FAILED,
                "the process that was recording it has stopped answering.\nTry again.");
    if (error)
        fail_runner(job, error);
}
