/* Without the daemon, the command runs the same job: with a scheduler of its own, a thread for its
 * runner, and a file in place of the store. */

#include "host/cli/admit.h"
#include "host/cli/find.h"
#include "host/cli/record/record.h"
#include "host/job/request.h"
#include "host/job/runners.h"
#include "host/recording/lock.h"
#include "host/service/listing.h"
#include "host/spawn.h"

#include <glib-unix.h>
#include <sys/signalfd.h>
#include <unistd.h>

#define REVIEW_MS 1000

/* For a runner that has been told to stop, since a thread cannot be killed. */
#define RUNNER_PATIENCE_US (10 * G_USEC_PER_SEC)

struct local {
    struct vt_cli *cli;
    struct vt_hv *hv;
    struct vt_vm *vm;
    const struct vt_request *request;
    struct vt_reservation file;
    struct vt_recorded *recorded;

    struct vt_access access;
    struct vt_scheduler scheduler;
    struct vt_session *session; /* NULL once it has ended */
    GError *error;
    int64_t signalled_us, ended_us;
    bool is_changed;
};

static int64_t now_ns(G_GNUC_UNUSED void *local)
{
    return g_get_monotonic_time() * 1000;
}

static int64_t now_unix_ns(G_GNUC_UNUSED void *local)
{
    return g_get_real_time() * 1000;
}

static void note_change(void *local)
{
    ((struct local *)local)->is_changed = true;
}

static bool start_runner(void *local, struct vt_job *job, GError **error)
{
    return vt_runner_start_thread(job, ((struct local *)local)->vm, error);
}

static bool reserve(void *local, struct vt_job *job, G_GNUC_UNUSED struct vt_caller *owner,
                    G_GNUC_UNUSED uint64_t wanted_bytes, G_GNUC_UNUSED GError **error)
{
    job->reservation = &((struct local *)local)->file;
    return true;
}

static void release(G_GNUC_UNUSED void *local, G_GNUC_UNUSED struct vt_job *job)
{
}

/* A capture that the log does not have is not kept. */
static void commit(void *pointer, struct vt_job *job, G_GNUC_UNUSED struct vt_caller *owner,
                   json_object *description, json_object *record)
{
    static const char *const daemons_keys[] = {VT_ENTRY_NEIGHBOURS, "session", "queued_ns"};
    struct local *local = pointer;
    g_autofree char *full = g_canonicalize_filename(local->file.path, NULL);
    g_autoptr(GError) error = NULL;

    vt_json_text(record, "path", full);
    for (size_t i = 0; i < G_N_ELEMENTS(daemons_keys); i++)
        json_object_object_del(description, daemons_keys[i]);
    if (local->access.write(local->access.context, VT_AUDIT_CAPTURE, record, &error))
        vt_recorded_set(local->recorded, local->file.path, description);
    else
        unlink(local->file.path);
    vt_job_stored(job, error);
}

/* Listing the VMs takes time, and only core mode and the surroundings touch the others. */
static GArray *list_traceable(void *pointer, G_GNUC_UNUSED const struct vt_caller *caller)
{
    const struct local *local = pointer;
    const struct vt_job *job = &local->session->job;
    const struct vt_config *config = local->cli->config;
    bool matters = job->plan.surroundings ||
                   (vt_job_method(job)->is_exclusive && job->plan.mode != VT_MODE_THREAD);
    g_autoptr(GPtrArray) vms =
        matters && vt_policy_may_shun(config) ? vt_list_vms(config, local->hv, NULL) : NULL;

    return vt_policy_list_traceable_pids(config, vms);
}

static void on_queued(G_GNUC_UNUSED void *local, G_GNUC_UNUSED const struct vt_session *session)
{
    vt_record_say_queued();
}

static void on_opened(void *local, const struct vt_session *session)
{
    ((struct local *)local)->recorded->has_begun = true;
    vt_record_say_opened(session->job.subject->name, session->job.request.window_ns);
}

static void on_warned(void *local, G_GNUC_UNUSED const struct vt_session *session,
                      const char *warning)
{
    vt_record_say_warning(((struct local *)local)->recorded, warning);
}

static void on_closed(G_GNUC_UNUSED void *local, G_GNUC_UNUSED const struct vt_session *session,
                      const struct vt_runner_report *report)
{
    vt_record_say_closed(report->ended, report->mode ? vt_mode_names[report->mode] : NULL,
                         report->raw_bytes);
}

static void on_ended(void *pointer, const struct vt_session *session)
{
    struct local *local = pointer;

    local->error = session->job.error ? g_error_copy(session->job.error) : NULL;
    local->session = NULL;
    local->ended_us = g_get_monotonic_time();
}

/* A signal ends the window, and a later one the reading of code. Tools such as timeout send each
 * signal twice. */
static gboolean on_signal(int fd, G_GNUC_UNUSED GIOCondition condition, void *pointer)
{
    struct local *local = pointer;
    struct signalfd_siginfo signal;

    if (read(fd, &signal, sizeof signal) <= 0 || !local->session)
        return G_SOURCE_CONTINUE;
    local->signalled_us = local->signalled_us ?: g_get_monotonic_time();
    local->recorded->has_begun = true;
    if (g_get_monotonic_time() - local->signalled_us > G_USEC_PER_SEC)
        vt_session_stop(local->session);
    else
        vt_session_end(local->session);
    return G_SOURCE_CONTINUE;
}

static gboolean on_tick(void *local)
{
    note_change(local);
    return G_SOURCE_CONTINUE;
}

static void run_loop(struct local *local, int signal_fd)
{
    unsigned sources[] = {g_unix_fd_add(signal_fd, G_IO_IN, on_signal, local),
                          g_timeout_add(REVIEW_MS, on_tick, local)};

    while (local->scheduler.jobs->len &&
           (local->session || g_get_monotonic_time() - local->ended_us < RUNNER_PATIENCE_US)) {
        if (local->is_changed) {
            local->is_changed = false;
            vt_scheduler_review(&local->scheduler);
        } else {
            g_main_context_iteration(NULL, true);
        }
    }
    for (size_t i = 0; i < G_N_ELEMENTS(sources); i++)
        g_source_remove(sources[i]);
}

static bool run_job(struct local *local, GError **error)
{
    static const struct vt_session_listener listener = {on_queued, on_opened, on_closed, on_ended,
                                                        on_warned};
    g_autoptr(vt_caller) caller = vt_caller_of_self();
    struct vt_subject subject = vt_subject_of_vm(local->vm);
    struct vt_accounts accounts;
    struct vt_job_env env = {.context = local,
                             .access = &local->access,
                             .accounts = &accounts,
                             .now_ns = now_ns,
                             .now_unix_ns = now_unix_ns,
                             .changed = note_change,
                             .start_runner = start_runner,
                             .send = vt_runner_send,
                             .kill_runner = vt_runner_kill,
                             .reserve = reserve,
                             .release = release,
                             .commit = commit,
                             .list_traceable = list_traceable};
    struct vt_session_setup setup = {.operation = local->cli->command->name,
                                     .caller = caller,
                                     .address = local->vm->address,
                                     .guess = &subject,
                                     .request = local->request,
                                     .listener = &listener,
                                     .context = local};
    int signal_fd = vt_record_take_over_signals();

    vt_accounts_init(&accounts, &local->cli->config);
    vt_scheduler_init(&local->scheduler, &env);
    local->scheduler.is_paused = !vt_check_not_paused(NULL);
    local->session = vt_session_submit(&local->scheduler, &setup, &local->error);
    run_loop(local, signal_fd);
    close(signal_fd);
    /* A runner that is stuck still uses the VM, and nothing more can be done beside it. */
    if (local->scheduler.jobs->len) {
        fprintf(stderr, "virt-trace: %s\n",
                local->error ? local->error->message : "the recording did not end.");
        _exit(local->error ? local->error->code : VT_EXIT_FAILED);
    }
    vt_scheduler_finish(&local->scheduler);
    vt_accounts_finish(&accounts);
    if (local->error)
        g_propagate_error(error, local->error);
    return !local->error;
}

/* Policy may leave root only the scope `host`, for which it does not matter that there is no PT. */
static struct vt_vm *find(struct vt_cli *cli, struct vt_hv *hv, const struct vt_request *request,
                          GError **error)
{
    g_autoptr(GError) unusable = NULL;

    if (vt_method_of(request)->check_host(&unusable) ||
        (vt_method_may_fall_back(request) && vt_method_sample.check_host(NULL)))
        return vt_cli_find_vm(cli, hv, cli->arguments[0], error);

    struct vt_vm *vm = geteuid() ? NULL : vt_cli_find_vm(cli, hv, cli->arguments[0], NULL);

    if (!vm)
        g_propagate_error(error, g_steal_pointer(&unusable));
    return vm;
}

bool vt_record_here(struct vt_cli *cli, const struct vt_request *request, const char *output,
                    struct vt_recorded *recorded, GError **error)
{
    g_autoptr(vt_hv) hv =
        cli->config || vt_cli_read_config(cli, error) ? vt_hv_new(cli->uri, "", error) : NULL;
    g_autoptr(vt_vm) vm = hv ? find(cli, hv, request, error) : NULL;

    if (!vm)
        return false;

    g_autofree char *path = vt_record_path(output, vm->name);
    struct local local = {.cli = cli,
                          .hv = hv,
                          .vm = vm,
                          .request = request,
                          .file = {.path = path},
                          .recorded = recorded,
                          .access = vt_cli_access(cli, vm)};

    vt_allow_many_files();
    return run_job(&local, error);
}
