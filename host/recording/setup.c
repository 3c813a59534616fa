#include "host/recording/setup.h"

#include "host/error.h"
#include "host/recording/lock.h"
#include "host/recording/plan.h"

#include <poll.h>
#include <unistd.h>

/* How long the guest's agent is still waited for once the recording is told to end. */
#define AGENT_GRACE_US (5 * G_USEC_PER_SEC)

void vt_recording_close(struct vt_recording *recording)
{
    recording->method->close(recording);
    g_clear_pointer(&recording->supervisor, vt_supervisor_free);
    g_clear_pointer(&recording->ram, vt_ram_close);
    vt_recording_flush_vcpus(recording);
    g_clear_pointer(&recording->placement, vt_placement_free);
    g_ptr_array_unref(recording->vcpus);
    g_mutex_clear(&recording->exit_sites.lock);
    g_array_unref(recording->guest_clocks);
    g_hash_table_unref(recording->exit_sites.set);
    g_queue_clear_full(&recording->commands.scheduled_windows, g_free);
    if (recording->pidfd >= 0)
        close(recording->pidfd);
    if (recording->lock >= 0)
        close(recording->lock);
}

static const struct vt_vcpu *find_vcpu(const struct vt_vm *vm, unsigned index, GError **error)
{
    for (unsigned i = 0; i < vm->n_vcpus; i++)
        if (vm->vcpus[i].index == index)
            return &vm->vcpus[i];
    vt_fail(error, VT_EXIT_USAGE,
            "it has no vCPU %u.\nIt has %u, counted from 0: see 'virt-trace list'.", index,
            vm->n_vcpus);
    return NULL;
}

/* Of struct vt_vcpu; NULL on failure. */
static GPtrArray *choose_vcpus(const struct vt_recording *recording, GError **error)
{
    const GArray *chosen = recording->request->vcpus;
    g_autoptr(GPtrArray) vcpus = g_ptr_array_new();

    for (unsigned i = 0; i < (chosen ? chosen->len : recording->vm->n_vcpus); i++) {
        const struct vt_vcpu *vcpu =
            chosen ? find_vcpu(recording->vm, g_array_index(chosen, unsigned, i), error)
                   : &recording->vm->vcpus[i];

        if (!vcpu)
            return NULL;
        g_ptr_array_add(vcpus, (void *)vcpu);
    }
    return g_steal_pointer(&vcpus);
}

static void start_threads(struct vt_recording *recording, GPtrArray *vcpus)
{
    recording->work = vt_work_plan(recording->request, vcpus->len);

    /* A whole trace takes a CPU for each busy vCPU, whereas `why` takes what fits. */
    bool is_whole = recording->work.drained_bytes && !recording->request->surroundings;

    recording->placement = vt_placement_start(recording->vm, vcpus, is_whole ? vcpus->len : 1,
                                              recording->is_round || recording->ring);
    recording->write_queue = vt_write_queue_new(recording->writer, &recording->work);
    recording->compressors = vt_compressors_new(recording->write_queue, recording->placement,
                                                &recording->work, &recording->is_behind);
}

static bool open_vcpus(struct vt_recording *recording, GError **error)
{
    g_autoptr(GPtrArray) vcpus = choose_vcpus(recording, error);
    g_autoptr(GError) missing = NULL;
    struct vt_tracepoints tracepoints;

    if (!vcpus)
        return false;
    start_threads(recording, vcpus);
    recording->has_tracepoints =
        !recording->method->skips_exits && vt_tracepoints_load(&tracepoints, "", &missing);
    if (missing)
        vt_writer_warn(recording->writer, "VM entries and exits are not recorded: %s",
                       missing->message);
    for (unsigned i = 0; i < vcpus->len; i++) {
        const struct vt_vcpu *vcpu = vcpus->pdata[i];
        struct vt_recorded_vcpu *recorded = vt_recorded_vcpu_open(
            vcpu, &recording->clock, recording->has_tracepoints ? &tracepoints : NULL,
            vt_plan_events_bytes(recording->request, vcpus->len),
            (struct vt_spool){recording->compressors, recording->write_queue, vcpu->index}, error);

        if (!recorded)
            return false;
        recorded->scope = recording->request->scope;
        g_ptr_array_add(recording->vcpus, recorded);
        vt_writer_add_stream(recording->writer, vcpu->index);
    }
    if (recording->request->surroundings)
        vt_recording_name_exits(recording);
    return true;
}

/* An early end still gives a capture, unless the guest keeps us waiting. */
static bool wait_for_guest(struct vt_recording *recording, GError **error)
{
    for (int64_t waited_us = 0;;) {
        recording->function_ranges =
            vt_supervisor_wait_ready(recording->supervisor, VT_RECORDING_POLL_US);
        if (recording->function_ranges)
            return true;
        vt_recording_poll_commands(recording);
        if (recording->commands.end && (waited_us += VT_RECORDING_POLL_US) > AGENT_GRACE_US)
            return vt_fail(
                error, VT_EXIT_FAILED,
                "interrupted while waiting for the guest's agent.\nCheck the agent, or stop it "
                "to record without names.");
    }
}

static bool is_behind(void *context)
{
    const struct vt_recording *recording = context;

    return recording->is_behind;
}

static void see_worker(void *context, pid_t pid)
{
    const struct vt_recording *recording = context;

    vt_placement_set_worker(recording->placement, pid);
}

static bool start_worker(struct vt_recording *recording, GError **error)
{
    const struct vt_request *request = recording->request;

    recording->ram = vt_ram_open(recording->vm, error);
    if (!recording->ram)
        return false;
    recording->supervisor = vt_supervisor_start(&(struct vt_supervisor_options){
        recording->vm, recording->job, request->only_function, request->kallsyms, vt_writer_add_row,
        recording->writer, recording->ram, recording->writer, see_worker, recording, is_behind});
    return wait_for_guest(recording, error);
}

static void describe(const struct vt_recording *recording)
{
    struct vt_capture_info *info = recording->info;

    info->source = g_strdup("record");
    info->vm_name = g_strdup(recording->vm->name);
    info->vm_uuid = g_strdup(recording->vm->uuid);
    info->reason = g_strdup(recording->request->reason);
    info->scope = g_strdup(vt_scope_names[recording->request->scope]);
    info->only_function = g_strdup(recording->request->only_function);
    info->without_pt = g_strdup(recording->request->without_pt);
    info->tsc_hz = recording->clock.tsc_hz;
    info->host = g_strdup(g_get_host_name());
    info->version = g_strdup(VT_VERSION);
    info->sieved = 1;
}

static bool open_method(struct vt_recording *recording, GError **error)
{
    const struct vt_method *method = recording->method;

    recording->job = (struct vt_worker_job){
        .tsc_hz = recording->clock.tsc_hz,
        .scope = recording->request->scope,
        .is_round = vt_recording_is_round(recording),
        .is_ring = recording->ring,
        .copies_code = recording->work.drained_bytes && !recording->request->surroundings,
        .lacks_vcpus = recording->vcpus->len < recording->vm->n_vcpus};
    /* A round or a watch has little trace, and its memory is released with its buffers. */
    if (!recording->job.is_round && !recording->job.is_ring)
        recording->job.n_jobs = vt_plan_jobs(recording->request, recording->vcpus->len,
                                             vt_plan_count_cpus(recording->vm));
    return method->open(recording, error) &&
           (!method->holds_agent || start_worker(recording, error)) &&
           method->prepare(recording, error);
}

bool vt_recording_open(struct vt_recording *recording, GError **error)
{
    const struct vt_method *method = vt_method_of(recording->request);

    recording->method = method;
    recording->commands.window_ns = recording->request->window_ns;
    recording->lock = -1;
    recording->pidfd = vt_vm_open_pidfd(recording->vm);
    recording->vcpus = g_ptr_array_new_with_free_func((GDestroyNotify)vt_recorded_vcpu_close);
    recording->guest_clocks = g_array_new(false, false, sizeof(struct vt_guest_clock));
    recording->exit_sites.set = g_hash_table_new(NULL, NULL);
    g_mutex_init(&recording->exit_sites.lock);
    if (!(method->holds_agent ? vt_vm_check_traceable : vt_vm_check_alive)(recording->vm, error) ||
        (method->costs_overhead && !vt_check_not_paused(error)) ||
        (recording->lock = vt_lock_open(error)) < 0 || !vt_recording_lock_vm(recording, error) ||
        !vt_clock_init(&recording->clock, error) || !open_vcpus(recording, error) ||
        !open_method(recording, error))
        return false;
    if (recording->vm->state == VT_VM_PAUSED)
        vt_writer_warn(recording->writer, "the VM was paused when the window opened");
    describe(recording);
    return true;
}

static void close_vcpus(struct vt_recording *recording)
{
    vt_recording_flush_vcpus(recording);
    for (unsigned i = 0; i < recording->vcpus->len; i++) {
        const struct vt_recorded_vcpu *recorded = vt_recording_vcpu(recording, i);

        if (recorded->isa && !recording->info->isa)
            recording->info->isa = g_strdup(recorded->isa == VT_KVM_ISA_VMX ? "vmx" : "svm");
    }
    if (recording->supervisor && recording->info->end_tsc)
        vt_supervisor_close_window(recording->supervisor,
                                   &(struct vt_window){recording->info->begin_tsc,
                                                       recording->info->end_tsc,
                                                       (const void *)recording->guest_clocks->data,
                                                       recording->guest_clocks->len},
                                   recording->exit_sites.set);
    g_ptr_array_set_size(recording->vcpus, 0);
}

static void wait_for_worker(struct vt_recording *recording)
{
    struct pollfd waits[] = {{vt_supervisor_fd(recording->supervisor), POLLIN, 0},
                             {recording->hooks->fd, POLLIN, 0}};

    while (!vt_writer_has_failed(recording->writer) && !waits[0].revents &&
           !recording->commands.abandon)
        if (poll(waits, G_N_ELEMENTS(waits), VT_RECORDING_POLL_US / 1000) > 0 && waits[1].revents)
            vt_recording_poll_commands(recording);
    recording->info->ram_bytes = vt_supervisor_ram_bytes(recording->supervisor);
    g_clear_pointer(&recording->supervisor, vt_supervisor_free);
    if (recording->commands.abandon)
        vt_writer_warn(
            recording->writer,
            "interrupted while the guest's code was being read, so code or names are missing");
}

/* The buffers go before the slow part. */
void vt_recording_finish(struct vt_recording *recording)
{
    vt_placement_set_urgency(recording->placement, VT_URGENCY_NONE);
    recording->method->finish(recording);
    close_vcpus(recording);
    recording->hooks->closed(recording->hooks->context, recording->info);
    if (recording->supervisor && recording->info->end_tsc)
        wait_for_worker(recording);
}
