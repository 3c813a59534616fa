#include "host/session/session.h"

#include "host/error.h"
#include "host/session/lock.h"
#include "host/session/source.h"
#include "hv/probe/probe.h"

#include <poll.h>
#include <unistd.h>

/* How often a full disk or a signal is looked for. */
#define LOOK_US 100000
#define PATIENCE_US (5 * G_USEC_PER_SEC)

struct session {
    const struct vt_request *request;
    const struct vt_session_hooks *hooks;
    struct vt_vm *vm;
    struct vt_writer *writer;
    struct vt_capture_info *info;

    struct vt_clock clock;
    struct vt_pt_pmu pmu;
    bool has_tracepoints;
    enum vt_mode mode;
    GMutex tracks_lock;
    GPtrArray *tracks, *sources;
    struct vt_ram *ram;
    struct vt_supervisor *supervisor;
    struct vt_orders orders;
    int lock;
};

static void session_clear(struct session *s)
{
    g_ptr_array_unref(s->sources);
    g_clear_pointer(&s->supervisor, vt_supervisor_free);
    g_clear_pointer(&s->ram, vt_ram_close);
    g_ptr_array_unref(s->tracks);
    g_mutex_clear(&s->tracks_lock);
    if (s->lock >= 0)
        close(s->lock);
}

static struct vt_track *track_at(const struct session *s, unsigned index)
{
    return s->tracks->pdata[index];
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

static bool open_tracks(struct session *s, GError **error)
{
    const GArray *chosen = s->request->vcpus;
    unsigned count = chosen ? chosen->len : s->vm->n_vcpus;
    g_autoptr(GError) missing = NULL;
    struct vt_tracepoints tracepoints;

    s->has_tracepoints = vt_tracepoints_load(&tracepoints, "", &missing);
    if (missing)
        vt_writer_warn(s->writer, "VM entries and exits are not recorded: %s", missing->message);
    for (unsigned i = 0; i < count; i++) {
        const struct vt_vcpu *vcpu =
            chosen ? find_vcpu(s->vm, g_array_index(chosen, unsigned, i), error) : &s->vm->vcpus[i];
        struct vt_track *track =
            vcpu ? vt_track_open(vcpu, &s->clock, s->has_tracepoints ? &tracepoints : NULL,
                                 vt_plan_events_bytes(s->request, count), s->writer, error)
                 : NULL;

        if (!track)
            return false;
        g_ptr_array_add(s->tracks, track);
    }
    return true;
}

static cpu_set_t allowed_cpus(const struct session *s)
{
    cpu_set_t cpus;

    CPU_ZERO(&cpus);
    for (unsigned i = 0; i < s->tracks->len; i++)
        CPU_OR(&cpus, &cpus, &track_at(s, i)->vcpu->allowed_cpus);
    return cpus;
}

static bool has_own_cpus(const struct session *s)
{
    cpu_set_t cpus = allowed_cpus(s);

    for (unsigned i = 0; i < s->tracks->len; i++)
        if (CPU_COUNT(&track_at(s, i)->vcpu->allowed_cpus) >= sysconf(_SC_NPROCESSORS_ONLN))
            return false;
    return !vt_vm_find_neighbour("", &cpus, s->vm->pid, NULL);
}

static bool check_neighbours(const struct session *s, GError **error)
{
    cpu_set_t cpus = allowed_cpus(s);
    pid_t other = s->request->tolerant
                      ? vt_vm_find_neighbour("", &cpus, s->vm->pid, s->request->tolerant)
                      : 0;

    return !other || vt_fail(error, VT_EXIT_REFUSED,
                             "core mode would trace a CPU that it shares with a VM which allows no "
                             "tracing, or whose policy is unknown (pid %d).\n"
                             "Use --mode thread, or pin the two apart.",
                             other);
}

static bool choose_mode(struct session *s, const struct vt_pt_config *config, GError **error)
{
    bool automatic = s->request->mode == VT_MODE_AUTO;
    struct vt_mode_facts facts = {automatic ? vt_pt_usage_probe(&s->pmu) : VT_PT_USAGE_NONE,
                                  config->mtc, s->has_tracepoints, automatic && has_own_cpus(s)};

    if (!vt_plan_mode(s->request->mode, &facts, &s->mode, error))
        return false;
    s->info->mode = g_strdup(vt_mode_names[s->mode]);
    return s->mode != VT_MODE_CORE || check_neighbours(s, error);
}

/* The worker's ranges only narrow what is traced: the sieve enforces the scope. */
static bool filter_function(struct session *s, const GArray *ranges, struct vt_source_setup *setup,
                            GError **error)
{
    const char *name = s->request->only_function;
    GPtrArray *warnings = vt_writer_warnings(s->writer);
    unsigned filters = MIN(s->pmu.caps.num_address_ranges, VT_PT_MAX_FILTERS);

    if (!ranges->len)
        return vt_fail(error, VT_EXIT_FAILED, "no function in the scope is named %s.\n%s", name,
                       warnings->len ? (char *)warnings->pdata[warnings->len - 1]
                                     : "See 'virt-trace functions VM'.");
    if (ranges->len > filters)
        return vt_fail(error, VT_EXIT_UNSUPPORTED,
                       "%s lies at %u addresses, and this CPU has %u address filters.\n"
                       "Narrow it with --scope, or record without --only-function.",
                       name, ranges->len, filters);
    for (unsigned i = 0; i < ranges->len; i++) {
        const struct vt_pt_range *range = &g_array_index(ranges, struct vt_pt_range, i);

        s->info->params.filters[i] =
            (struct vt_pt_filter){range->start, range->start + range->size_bytes - 1};
    }
    setup->event.ranges = (const void *)ranges->data;
    setup->event.n_ranges = ranges->len;
    return true;
}

static bool open_source(struct session *s, struct vt_source_setup *setup, int cpu,
                        GPtrArray *tracks, GError **error)
{
    g_autoptr(GError) failure = NULL;
    struct vt_source *source = vt_source_open(setup, cpu, tracks, &failure);

    /* The sieve can keep to a scope alone, at the cost of more raw trace. */
    if (!source && setup->event.n_ranges && !s->request->only_function &&
        failure->code == VT_EXIT_UNSUPPORTED) {
        setup->event.n_ranges = 0;
        return open_source(s, setup, cpu, tracks, error);
    }
    if (source)
        g_ptr_array_add(s->sources, source);
    else
        g_propagate_error(error, g_steal_pointer(&failure));
    return source;
}

static bool open_sources(struct session *s, struct vt_source_setup *setup, GError **error)
{
    bool core = s->mode == VT_MODE_CORE;
    cpu_set_t traced = allowed_cpus(s);

    setup->event.aux_bytes = vt_plan_buffer_bytes(
        s->request, s->tracks->len, core ? (unsigned)CPU_COUNT(&traced) : s->tracks->len);
    if (core && !sched_getaffinity(0, sizeof setup->drain_cpus, &setup->drain_cpus))
        for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
            if (CPU_ISSET(cpu, &traced))
                CPU_CLR(cpu, &setup->drain_cpus);

    for (unsigned slot = 0; slot < (core ? CPU_SETSIZE : s->tracks->len); slot++) {
        g_autoptr(GPtrArray) tracks = g_ptr_array_new();

        for (unsigned i = 0; i < s->tracks->len; i++)
            if (core ? CPU_ISSET(slot, &track_at(s, i)->vcpu->allowed_cpus) : i == slot)
                g_ptr_array_add(tracks, track_at(s, i));
        if (tracks->len && !open_source(s, setup, core ? (int)slot : VT_ANY_CPU, tracks, error))
            return false;
    }
    return true;
}

static void heed(struct session *s)
{
    s->hooks->heed(s->hooks->context, &s->orders);
}

/* An early end still gives a capture, unless the guest keeps us waiting. */
static const GArray *wait_for_guest(struct session *s, GError **error)
{
    const GArray *ranges;

    for (int64_t waited_us = 0; !(ranges = vt_supervisor_wait_ready(s->supervisor, LOOK_US));) {
        heed(s);
        if (s->orders.end && (waited_us += LOOK_US) > PATIENCE_US) {
            vt_fail(error, VT_EXIT_FAILED,
                    "interrupted while waiting for the guest's agent.\nCheck the agent, or stop it "
                    "to record without names.");
            break;
        }
    }
    return ranges;
}

/* With `vm`, for that VM's part of the lock; otherwise for the hardware's. */
static bool wait_for_lock(struct session *s, const struct vt_vm *vm, GError **error)
{
    for (bool first = true; !(vm ? vt_lock_try_vm(s->lock, vm) : vt_lock_try_hardware(s->lock));
         first = false) {
        if (first && vm && s->hooks->queued)
            s->hooks->queued(s->hooks->context);
        poll(&(struct pollfd){s->hooks->fd, POLLIN, 0}, 1, LOOK_US / 1000);
        heed(s);
        if (s->orders.end)
            return vt_fail(
                error, VT_EXIT_FAILED,
                "interrupted while waiting for another recording.\nTry again when that has ended.");
    }
    return true;
}

static bool prepare_pt(struct session *s, GError **error)
{
    const struct vt_request *request = s->request;
    const struct vt_pt_pmu *pmu = &s->pmu;

    if (!vt_pt_pmu_read(&s->pmu, "", error) || !(s->ram = vt_ram_open(s->vm, error)))
        return false;

    struct vt_pt_config config = vt_pt_pmu_configure(pmu, request->timing, s->clock.tsc_hz);

    if (request->timing == VT_PT_TIMING_FINE && !config.cyc)
        vt_writer_warn(s->writer, "this CPU has no cycle packets, so the timing is not fine");
    vt_vm_read_tsc_offsets(s->vm);
    s->info->params = (struct vt_pt_params){.family = pmu->cpu.family,
                                            .model = pmu->cpu.model,
                                            .stepping = pmu->cpu.stepping,
                                            .cpuid_0x15_eax = config.mtc ? pmu->cpuid_0x15_eax : 0,
                                            .cpuid_0x15_ebx = config.mtc ? pmu->cpuid_0x15_ebx : 0,
                                            .mtc_period = config.mtc_period,
                                            .nominal_ratio = pmu->max_nonturbo_ratio};
    s->supervisor = vt_supervisor_start(&(struct vt_supervisor_options){
        s->vm,
        {.params = s->info->params, .tsc_hz = s->clock.tsc_hz, .scope = request->scope},
        request->only_function,
        request->kallsyms,
        vt_writer_add_row,
        s->writer,
        s->ram,
        s->writer});

    const GArray *ranges = wait_for_guest(s, error);
    struct vt_pt_range half;
    struct vt_source_setup setup = {
        .pmu = pmu,
        .event = {.attr_config = config.attr_config,
                  .fill = request->fill,
                  .ranges = &half,
                  .n_ranges = vt_plan_scope_filter(request->scope, &half)},
        .params = s->info->params,
        .scope = request->scope,
        .supervisor = s->supervisor,
        .tracks_lock = &s->tracks_lock};

    return ranges && (!request->only_function || filter_function(s, ranges, &setup, error)) &&
           wait_for_lock(s, NULL, error) && vt_check_not_paused(error) &&
           choose_mode(s, &config, error) && open_sources(s, &setup, error);
}

static void drain_tracks(struct session *s)
{
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&s->tracks_lock);

    for (unsigned i = 0; i < s->tracks->len; i++)
        vt_track_drain(track_at(s, i));
}

/* Returns why the window ended early, or NULL. */
static const char *wait_out_window(struct session *s, int64_t begin_us, int pidfd)
{
    bool idle = s->request->fill == VT_PT_FILL_STOP && s->sources->len;
    unsigned count = 2 + (idle ? 0 : s->tracks->len);
    g_autofree struct pollfd *waits = g_new0(struct pollfd, count);

    for (unsigned i = 0; i < count; i++) {
        waits[i].fd = i == 0   ? s->hooks->fd
                      : i == 1 ? pidfd
                               : vt_host_events_fd(track_at(s, i - 2)->events);
        waits[i].events = POLLIN;
    }
    for (int64_t left_us;
         !s->orders.end &&
         (left_us = begin_us + (s->orders.window_ns + 999) / 1000 - g_get_monotonic_time()) > 0;) {
        left_us = idle ? left_us : MIN(left_us, LOOK_US);
        ppoll(waits, count,
              &(struct timespec){left_us / G_USEC_PER_SEC, left_us % G_USEC_PER_SEC * 1000}, NULL);
        if (waits[0].revents)
            heed(s);
        if (waits[1].revents)
            return "vm-stopped";
        if (vt_writer_has_failed(s->writer))
            return "write-failed";
        if (vt_writer_is_full(s->writer))
            return VT_GAP_STORE_FULL;
        for (unsigned i = 2; i < count; i++)
            waits[i].fd = waits[i].revents & POLLHUP ? -1 : waits[i].fd;
        if (!idle)
            drain_tracks(s);
    }
    return s->orders.end;
}

/* The window lies within the time for which every source was on. */
static void record_window(struct session *s)
{
    struct vt_capture_info *info = s->info;
    int pidfd = vt_vm_open_pidfd(s->vm);

    for (unsigned i = 0; i < s->tracks->len; i++)
        vt_host_events_enable(track_at(s, i)->events);
    for (unsigned i = 0; i < s->sources->len; i++)
        vt_source_start(s->sources->pdata[i]);

    struct vt_clock_anchor anchor = vt_clock_anchor_now();
    int64_t begin_us = g_get_monotonic_time();

    info->begin_tsc = anchor.tsc;
    info->begin_unix_ns = anchor.realtime_ns;
    s->hooks->opened(s->hooks->context, info);
    vt_lock_release_hardware(s->lock);
    info->ended = g_strdup(wait_out_window(s, begin_us, pidfd));
    info->end_tsc = vt_clock_now_tsc();
    close(pidfd);

    for (unsigned i = 0; i < s->sources->len; i++)
        vt_source_stop(s->sources->pdata[i]);
    for (unsigned i = 0; i < s->tracks->len; i++)
        vt_host_events_disable(track_at(s, i)->events);
    drain_tracks(s);
    for (unsigned i = 0; i < s->sources->len; i++)
        info->raw_bytes += vt_source_finish(s->sources->pdata[i], info->end_tsc);
    for (unsigned i = 0; i < s->tracks->len; i++) {
        if (s->mode == VT_MODE_CORE)
            vt_track_note_strays(track_at(s, i), info->end_tsc);
        vt_track_flush(track_at(s, i));
        if (track_at(s, i)->isa && !info->isa)
            info->isa = g_strdup(track_at(s, i)->isa == VT_KVM_ISA_VMX ? "vmx" : "svm");
    }
}

static void hand_over_window(struct session *s)
{
    g_autoptr(GArray) clocks = g_array_new(false, false, sizeof(struct vt_guest_clock));

    for (unsigned i = 0; i < s->sources->len; i++)
        vt_source_add_clocks(s->sources->pdata[i], clocks);
    vt_supervisor_close_window(s->supervisor,
                               &(struct vt_window){s->info->begin_tsc, s->info->end_tsc,
                                                   (const void *)clocks->data, clocks->len});
}

static void wait_for_worker(struct session *s)
{
    struct pollfd waits[] = {{vt_supervisor_fd(s->supervisor), POLLIN, 0},
                             {s->hooks->fd, POLLIN, 0}};

    while (!vt_writer_has_failed(s->writer) && !waits[0].revents && !s->orders.abandon)
        if (poll(waits, G_N_ELEMENTS(waits), LOOK_US / 1000) > 0 && waits[1].revents)
            heed(s);
    s->info->ram_bytes = vt_supervisor_ram_bytes(s->supervisor);
    g_clear_pointer(&s->supervisor, vt_supervisor_free);
    if (s->orders.abandon)
        vt_writer_warn(
            s->writer,
            "interrupted while the guest's code was being read, so code or names are missing");
}

static void describe(const struct session *s)
{
    struct vt_capture_info *info = s->info;

    info->source = g_strdup("record");
    info->vm_name = g_strdup(s->vm->name);
    info->vm_uuid = g_strdup(s->vm->uuid);
    info->reason = g_strdup(s->request->reason);
    info->scope = g_strdup(vt_scope_names[s->request->scope]);
    info->only_function = g_strdup(s->request->only_function);
    info->tsc_hz = s->clock.tsc_hz;
    info->host = g_strdup(g_get_host_name());
    info->version = g_strdup(VT_VERSION);
    info->sieved = 1;
}

bool vt_session_check_host(const struct vt_request *request, GError **error)
{
    return request->scope == VT_SCOPE_HOST || vt_probe_check_pt("", error);
}

bool vt_session_record(const struct vt_request *request, struct vt_vm *vm, struct vt_writer *writer,
                       const struct vt_session_hooks *hooks, struct vt_capture_info *info,
                       GError **error)
{
    __attribute__((cleanup(session_clear))) struct session s = {
        .request = request,
        .hooks = hooks,
        .orders = {.window_ns = request->window_ns},
        .lock = -1,
        .vm = vm,
        .writer = writer,
        .info = info,
        .tracks = g_ptr_array_new_with_free_func((GDestroyNotify)vt_track_close),
        .sources = g_ptr_array_new_with_free_func((GDestroyNotify)vt_source_close)};
    bool with_pt = request->scope != VT_SCOPE_HOST;

    g_mutex_init(&s.tracks_lock);
    if (!(with_pt ? vt_vm_check_traceable : vt_vm_check_alive)(vm, error) ||
        (with_pt && !vt_check_not_paused(error)) || (s.lock = vt_lock_open(error)) < 0 ||
        !wait_for_lock(&s, vm, error) || !vt_clock_init(&s.clock, error) ||
        !open_tracks(&s, error) || (with_pt && !prepare_pt(&s, error)))
        return false;
    if (vm->state == VT_VM_PAUSED)
        vt_writer_warn(writer, "the VM was paused when the window opened");

    describe(&s);
    record_window(&s);
    if (with_pt)
        hand_over_window(&s);
    /* Let go of the PT hardware before the slow part. */
    g_ptr_array_set_size(s.sources, 0);
    hooks->closed(hooks->context, info);
    if (with_pt)
        wait_for_worker(&s);
    return true;
}
