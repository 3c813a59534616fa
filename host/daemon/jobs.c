#include "host/daemon/jobs.h"

#include "host/budget/meter.h"
#include "host/daemon/balances.h"
#include "host/daemon/fleet/tickets.h"
#include "host/daemon/metrics.h"
#include "host/daemon/slots.h"
#include "host/daemon/visibility.h"
#include "host/job/request.h"
#include "host/job/runners.h"
#include "host/recording/lock.h"

/* Twice as many as the planner ends at once. */
#define MOST_UNWINDING 16

#define REVIEW_MS 1000

struct release_waiter {
    void (*done)(void *context);
    void *context;
};

static int64_t now_ns(G_GNUC_UNUSED void *daemon)
{
    return g_get_monotonic_time() * 1000;
}

static int64_t now_unix_ns(G_GNUC_UNUSED void *daemon)
{
    return g_get_real_time() * 1000;
}

static gboolean on_review(void *daemon)
{
    vt_jobs_review(daemon);
    return G_SOURCE_REMOVE;
}

static void review_soon(void *pointer)
{
    struct vt_daemon *daemon = pointer;

    if (daemon->is_review_due)
        return;
    g_clear_handle_id(&daemon->review_timer, g_source_remove);
    daemon->review_timer = g_idle_add_full(G_PRIORITY_DEFAULT, on_review, daemon, NULL);
    daemon->is_review_due = true;
}

void vt_jobs_review(struct vt_daemon *daemon)
{
    struct vt_scheduler *scheduler = &daemon->scheduler;

    g_clear_handle_id(&daemon->review_timer, g_source_remove);
    daemon->is_review_due = false;
    scheduler->is_paused = !vt_check_not_paused(NULL);
    vt_watches_review(&daemon->watches);
    vt_scheduler_review(scheduler);
    if (daemon->accounts.is_active)
        vt_slots_wake(daemon->slots);
    while (daemon->release_waiters.length &&
           !vt_scheduler_usage(scheduler, VT_PRIORITY_PROFILING).has_overhead) {
        g_autofree struct release_waiter *waiter = g_queue_pop_head(&daemon->release_waiters);

        waiter->done(waiter->context);
    }
    if (scheduler->is_stopping && !scheduler->jobs->len)
        g_main_loop_quit(daemon->loop);
    if (!daemon->review_timer && (scheduler->jobs->len || daemon->watches.groups->len))
        daemon->review_timer = g_timeout_add(REVIEW_MS, on_review, daemon);
}

void vt_jobs_await_release(struct vt_daemon *daemon, void (*done)(void *context), void *context)
{
    struct release_waiter waiter = {done, context};

    g_queue_push_tail(&daemon->release_waiters, g_memdup2(&waiter, sizeof waiter));
    vt_jobs_review(daemon);
}

static bool start_runner(void *daemon, struct vt_job *job, GError **error)
{
    return vt_runner_start_process(job, ((struct vt_daemon *)daemon)->uri, error);
}

/* The fleet's ticket is spent before the window can open. */
static bool reserve(void *pointer, struct vt_job *job, struct vt_caller *owner,
                    uint64_t wanted_bytes, GError **error)
{
    struct vt_daemon *daemon = pointer;
    enum vt_store_kind kind =
        job->priority == VT_PRIORITY_PROFILING ? VT_STORE_ROUND : VT_STORE_REQUEST;

    if (job->reservation)
        return vt_store_resize(daemon->store, job->reservation, owner, wanted_bytes, error);
    job->reservation =
        vt_store_reserve(daemon->store, job->subject, owner, kind, wanted_bytes, error);
    if (job->reservation && !vt_ticket_spend(daemon, job->caller, vt_subject_key(job->subject),
                                             job->reservation->id, error))
        vt_job_release(job);
    return job->reservation;
}

static void grow(void *daemon, struct vt_job *job, uint64_t wanted_bytes)
{
    vt_store_grow(((struct vt_daemon *)daemon)->store, job->reservation, wanted_bytes);
}

static void release(void *pointer, struct vt_job *job)
{
    const struct vt_daemon *daemon = pointer;

    if (!vt_job_has_ended(job))
        vt_ticket_refund(daemon, job->caller, vt_subject_key(job->subject));
    vt_store_release(daemon->store, job->reservation);
}

static void on_stored(void *job, G_GNUC_UNUSED const struct vt_store_entry *entry,
                      const GError *error)
{
    vt_job_stored(job, error);
}

static void commit(void *pointer, struct vt_job *job, struct vt_caller *owner,
                   json_object *description, json_object *record)
{
    struct vt_daemon *daemon = pointer;

    vt_visibility_identify_neighbours(daemon, description);
    vt_store_commit(daemon->store, job->reservation, owner, description, record, on_stored, job);
}

static GArray *list_traceable(void *daemon, const struct vt_caller *caller)
{
    return vt_visibility_list_traceable_pids(daemon, caller);
}

/* libvirt does not tell us of new pinning. */
static cpu_set_t read_cpus(struct vt_vm *vm)
{
    vt_vm_read_pinning(vm);
    return vt_plan_allowed_cpus(vm);
}

static void add_neighbours(void *pointer, const struct vt_subject *subject, GPtrArray *subjects)
{
    const struct vt_daemon *daemon = pointer;
    struct vt_vm *own = (struct vt_vm *)vt_inventory_find(daemon->inventory, subject);

    if (!own)
        return;

    g_autoptr(GPtrArray) vms = vt_inventory_all(daemon->inventory);
    cpu_set_t traced = read_cpus(own);

    for (unsigned i = 0; i < vms->len; i++) {
        struct vt_subject other = vt_subject_of_vm(vms->pdata[i]);
        cpu_set_t cpus = read_cpus(vms->pdata[i]);

        CPU_AND(&cpus, &cpus, &traced);
        if (vms->pdata[i] != own && CPU_COUNT(&cpus))
            g_ptr_array_add(subjects, vt_subject_copy(&other));
    }
}

static void count_window(void *daemon, const struct vt_job *job,
                         const struct vt_runner_report *report)
{
    vt_metrics_count_window(((struct vt_daemon *)daemon)->metrics, job->subject,
                            job->request.vcpus ?: job->found->vm.vcpus, report->window_ns,
                            report->raw_bytes);
}

static void count_failure(void *daemon, const struct vt_subject *subject, const GError *error)
{
    vt_metrics_count_failure(((struct vt_daemon *)daemon)->metrics, subject,
                             error->code == VT_EXIT_REFUSED);
}

static void look_again(void *daemon, const char *address)
{
    vt_inventory_look_again(((struct vt_daemon *)daemon)->inventory, address);
}

static bool is_absent(void *daemon, const struct vt_subject *subject, const char *address)
{
    return vt_inventory_is_absent(((struct vt_daemon *)daemon)->inventory, subject, address);
}

static bool may_reach(void *daemon, const char *address, const struct vt_caller *caller,
                      GError **error)
{
    return vt_inventory_may_reach(((struct vt_daemon *)daemon)->inventory, address, caller, error);
}

static double switches_per_s(void *daemon, const struct vt_subject *subject)
{
    const struct vt_vm *vm = vt_inventory_find(((struct vt_daemon *)daemon)->inventory, subject);

    return vm ? vt_meter_switches_per_s(vm) : -1;
}

void vt_jobs_init(struct vt_daemon *daemon)
{
    g_autofree char *watches_path = vt_store_beside(daemon->store, "watches.json");

    daemon->env = (struct vt_job_env){
        .context = daemon,
        .access = &daemon->access,
        .accounts = &daemon->accounts,
        .self = daemon->self,
        .now_ns = now_ns,
        .now_unix_ns = now_unix_ns,
        .log = vt_daemon_log,
        .changed = review_soon,
        .start_runner = start_runner,
        .send = vt_runner_send,
        .kill_runner = vt_runner_kill,
        .reserve = reserve,
        .release = release,
        .grow = grow,
        .commit = commit,
        .list_traceable = list_traceable,
        .add_neighbours = add_neighbours,
        .count_window = count_window,
        .count_failure = count_failure,
        .most_unwinding = MOST_UNWINDING,
        .look_again = look_again,
        .is_absent = is_absent,
        .may_reach = may_reach,
        .switches_per_s = switches_per_s,
    };
    vt_accounts_init(&daemon->accounts, &daemon->config);
    vt_balances_load(&daemon->accounts);
    daemon->accounts.save = vt_balances_save;
    vt_scheduler_init(&daemon->scheduler, &daemon->env);
    vt_watches_init(&daemon->watches, &daemon->scheduler, watches_path);
}

static void log_failure(G_GNUC_UNUSED void *context, const struct vt_session *session)
{
    if (session->job.error)
        vt_daemon_log("session %s has failed: %s", session->name, session->job.error->message);
}

void vt_jobs_start_with_vm(struct vt_daemon *daemon, const struct vt_vm *vm)
{
    static const struct vt_session_listener listener = {.ended = log_failure};
    struct vt_subject subject = vt_subject_of_vm(vm);
    const struct vt_value *action = vt_policy_value(daemon->config, &subject, VT_KEY_ON_START);
    g_autoptr(GError) error = NULL;

    if (!action || !action->number)
        return;

    struct vt_request request = {.window_ns = action->number,
                                 .method = VT_METHOD_AUTO,
                                 .reason = vt_key_name(VT_KEY_ON_START)};
    struct vt_session_setup setup = {.operation = "on-start",
                                     .caller = daemon->self,
                                     .address = vm->address,
                                     .guess = &subject,
                                     .request = &request,
                                     .listener = &listener};

    if (!vt_session_submit(&daemon->scheduler, &setup, &error))
        vt_daemon_log("cannot record %s as it starts: %s", vm->name, error->message);
}
