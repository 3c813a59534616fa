#include "host/watch/add.h"

#include "host/job/lookup.h"
#include "host/recording/lock.h"
#include "hv/perf/tracepoints.h"
#include "hv/vm/provider.h"

#define MAX_OF_USER 16
#define MAX_OF_ROOT 128
#define MAX_APPLICANTS 32
#define MAX_ENDED 64
#define MAX_BURST 100
#define MIN_COOLDOWN_S 10

struct applicant {
    struct vt_watches *watches;
    struct vt_watch *watch;
    struct vt_job *lookup;
    struct vt_request request; /* as the audit log has it */
    struct vt_operation operation;
};

static const struct vt_method *method_of(const struct vt_watch *watch)
{
    return vt_method_of(&watch->request);
}

static bool check_company(const struct vt_watches *watches, const struct vt_watch *watch,
                          GError **error)
{
    unsigned own = 0;

    for (unsigned i = 0; i < watches->all->len; i++) {
        const struct vt_watch *other = watches->all->pdata[i];

        own += other->group && other->owner->uid == watch->owner->uid;
        if (other->group && vt_subject_is(other->subject, watch->subject) &&
            method_of(other)->holds_agent && method_of(watch)->holds_agent &&
            (other->request.scope != watch->request.scope ||
             other->request.method != watch->request.method))
            return vt_fail(error, VT_EXIT_REFUSED,
                           "it has one ring, which watch %" G_GINT64_FORMAT
                           " keeps at scope %s.\nUse that --scope or host, or remove that watch.",
                           other->id, vt_scope_names[other->request.scope]);
    }
    return own < (watch->owner->uid ? MAX_OF_USER : MAX_OF_ROOT) ||
           vt_fail(error, VT_EXIT_REFUSED,
                   "you have %u watches already.\nRemove one with 'virt-trace watch rm'.", own);
}

/* One that could never fire would pass for a VM with nothing wrong. */
static bool check_trigger(const struct vt_watch *watch, GError **error)
{
    const struct vt_trigger_kind *kind = watch->trigger->kind;

    if (kind->evaluate_window && watch->request.scope == VT_SCOPE_HOST)
        return vt_fail(error, VT_EXIT_USAGE,
                       "that trigger needs the guest's code, which --scope host does not see.\n"
                       "Leave out --scope.");
    if (watch->owner->uid && (!watch->max || watch->max > MAX_BURST) &&
        watch->cooldown_ns < MIN_COOLDOWN_S * VT_SECOND_NS)
        return vt_fail(error, VT_EXIT_REFUSED,
                       "it could flood the store and the audit log.\nGive a --cooldown of %ds or "
                       "more, or a --max of up to %d.",
                       MIN_COOLDOWN_S, MAX_BURST);
    if (kind->evaluate_alarm && !vt_provider_of(watch->address)->has_alarms)
        return vt_fail(
            error, VT_EXIT_UNSUPPORTED,
            "that trigger needs libvirt's events, and libvirt does not run this VM.\nTake "
            "a snapshot from whatever hears its QMP events.");
    return !kind->evaluate_event || vt_tracepoints_load(&(struct vt_tracepoints){0}, "", error);
}

/* Before it costs the other watches their ring. */
static bool check_budget(const struct vt_watch *watch, const struct vt_job *lookup, GError **error)
{
    const struct vt_config *config = vt_env_config(lookup->env);
    struct vt_request request = watch->request;
    uint64_t used_bytes;

    request.mode = VT_MODE_THREAD;
    request.rate_hz = vt_request_rate_for(request.window_ns);

    double rate = vt_accounts_rate(lookup->env->accounts, watch->subject, &request, request.mode,
                                   lookup->found->vm.switches_per_s);

    return vt_plan_fit(&request, vt_job_count_vcpus(lookup), 0, config->host[VT_KEY_MEMORY].number,
                       &used_bytes, error) &&
           (!method_of(watch)->costs_overhead ||
            vt_spending_admit_watch(vt_policy_overhead(config, watch->subject), rate,
                                    vt_watch_window_ns(watch), error));
}

/* Policy has settled the scope. */
static bool check(void *pointer, GError **error)
{
    struct applicant *applicant = pointer;
    struct vt_watches *watches = applicant->watches;
    struct vt_watch *watch = applicant->watch;
    const struct vt_job *lookup = applicant->lookup;

    watch->request.has_scope = true;
    watch->request.scope = applicant->request.scope;
    if (!vt_job_check_method(lookup, method_of(watch), error)) {
        if (vt_watch_decodes(watch) && method_of(watch)->is_exclusive)
            g_prefix_error(error, "that trigger needs PT, which sees every call, and ");
        return false;
    }
    if (watches->scheduler->is_paused && method_of(watch)->costs_overhead)
        return vt_fail_paused(error);
    if (!lookup->found->vm.vcpus->len)
        return vt_fail(error, VT_EXIT_UNSUPPORTED, "it is stopped.\nStart it first.");
    if (watch->trigger && !check_trigger(watch, error))
        return false;
    if (vt_watch_end(watch, lookup->env))
        return vt_fail(error, VT_EXIT_USAGE,
                       "it would have expired already.\nGive a later --expires.");
    if (!check_company(watches, watch, error) || !check_budget(watch, lookup, error))
        return false;
    applicant->operation.watch = watch->id = ++watches->last_id;
    return true;
}

/* Without PT, a watch that can do without it does so, unless its scope was chosen. One that cannot
 * asks for the least that would do, so that a refusal says what is lacking. */
static void choose_scope(struct vt_watch *watch, const struct vt_job *lookup)
{
    struct vt_request *request = &watch->request;
    struct vt_grant grant =
        vt_policy_grant(vt_env_config(lookup->env), watch->subject, watch->owner);

    if (request->has_scope)
        return;
    if (!vt_watch_decodes(watch) && !vt_job_check_method(lookup, &vt_method_pt, NULL)) {
        request->has_scope = true;
        request->scope = VT_SCOPE_HOST;
    } else if (vt_watch_decodes(watch) && grant.allow < VT_ALLOW_KERNEL) {
        request->has_scope = true;
        request->scope = VT_SCOPE_KERNEL;
    }
}

static void forget_ended(struct vt_watches *watches)
{
    for (unsigned i = watches->all->len, count = 0; i-- > 0;)
        if (!((struct vt_watch *)watches->all->pdata[i])->group && ++count > MAX_ENDED)
            vt_watches_remove(watches, watches->all->pdata[i]);
}

/* The VM is found again by its address, whatever it is called by then. */
static bool admit(struct applicant *applicant, GError **error)
{
    struct vt_watch *watch = applicant->watch;
    const struct vt_found_vm *vm = &applicant->lookup->found->vm;

    vt_watch_set_subject(watch, &vm->subject);
    g_free(watch->address);
    watch->address = g_strdup(vm->address);
    choose_scope(watch, applicant->lookup);
    if (vt_watch_takes_samples(watch) &&
        !vt_job_check_method(applicant->lookup, &vt_method_pt, NULL))
        watch->request.method = VT_METHOD_SAMPLE;
    applicant->operation = vt_watch_operation(watch, &applicant->request);
    applicant->operation.is_subject_fresh = true;
    applicant->operation.check = check;
    applicant->operation.context = applicant;
    return vt_access_admit(applicant->lookup->env->access, &applicant->operation, VT_AUDIT_CONTROL,
                           error);
}

static void audit_failure(const struct vt_watch *watch, const struct vt_job_env *env,
                          const GError *error)
{
    struct vt_request request;
    struct vt_operation operation = vt_watch_operation(watch, &request);

    vt_access_log_error(env->access, &operation, error);
}

static void on_found(void *pointer, const struct vt_job *lookup, const GError *not_found)
{
    g_autofree struct applicant *applicant = pointer;
    struct vt_watches *watches = applicant->watches;
    struct vt_watch *watch = applicant->watch;
    g_autoptr(GError) error = NULL;

    g_ptr_array_remove(watches->applicants, applicant);
    if (not_found)
        audit_failure(watch, lookup->env, not_found);
    if (not_found || !admit(applicant, &error)) {
        vt_watch_answer(watch, not_found ?: error);
        vt_watch_free(watch);
        return;
    }
    forget_ended(watches);
    vt_watches_insert(watches, watch);
    if (vt_watches_save(watches, &error))
        return;
    audit_failure(watch, lookup->env, error);
    vt_watch_answer(watch, error);
    vt_watches_remove(watches, watch);
}

static bool check_room(const struct vt_watches *watches, GError **error)
{
    if (watches->damage)
        return vt_fail(error, VT_EXIT_FAILED, "%s", watches->damage->message);
    if (watches->scheduler->is_stopping)
        return vt_fail(error, VT_EXIT_FAILED, "the daemon is stopping.\nTry again in a moment.");
    return watches->applicants->len < MAX_APPLICANTS ||
           vt_fail(error, VT_EXIT_FAILED,
                   "the daemon is adding many watches.\nTry again in a moment.");
}

bool vt_watches_add(struct vt_watches *watches, struct vt_watch *watch, GError **error)
{
    if (!check_room(watches, error)) {
        vt_watch_free(watch);
        return false;
    }

    struct applicant *applicant = g_new(struct applicant, 1);

    *applicant = (struct applicant){.watches = watches, .watch = watch};
    g_ptr_array_add(watches->applicants, applicant);
    applicant->lookup =
        vt_lookup_submit(watches->scheduler, watch->owner, watch->address, on_found, applicant);
    return true;
}

void vt_watches_cancel(struct vt_watches *watches, const void *added_context)
{
    for (unsigned i = watches->applicants->len; i-- > 0;) {
        struct applicant *applicant = watches->applicants->pdata[i];

        if (applicant->watch->added_context == added_context)
            vt_job_drop(applicant->lookup, VT_ENDED_BY_USER);
    }
    for (unsigned i = 0; i < watches->all->len; i++) {
        struct vt_watch *watch = watches->all->pdata[i];

        if (watch->added && watch->added_context == added_context)
            vt_watch_answer(watch, NULL);
    }
}
