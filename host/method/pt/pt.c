/* Intel PT: all of the guest's control flow. */

#include "host/budget/spending.h"
#include "host/error.h"
#include "host/method/pt/mode.h"
#include "host/method/pt/plan.h"
#include "host/method/pt/window.h"
#include "host/recording/lock.h"
#include "hv/load.h"
#include "hv/probe/probe.h"

static bool check_host(GError **error)
{
    return vt_probe_check_pt("", error);
}

static uint64_t buffer_bytes(const struct vt_request *request, unsigned n_vcpus)
{
    return vt_pt_plan_buffer_bytes(request, n_vcpus, n_vcpus);
}

static void vcpu_free(void *traced)
{
    g_array_unref(((struct vt_pt_vcpu *)traced)->outages);
    g_free(traced);
}

/* Notes where each vCPU runs, and how its TSC is set. */
static void add_vcpus(struct vt_pt_recording *pt)
{
    struct vt_recording *recording = pt->recording;

    vt_vm_read_tsc_offsets(recording->vm);
    for (unsigned i = 0; i < recording->vcpus->len; i++) {
        struct vt_recorded_vcpu *recorded = vt_recording_vcpu(recording, i);
        const struct vt_vcpu *vcpu = recorded->vcpu;
        struct vt_pt_vcpu *traced = g_new(struct vt_pt_vcpu, 1);
        struct vt_thread_load load;

        vt_load_read_thread("", recording->vm->pid, vcpu->tid, &load);
        recorded->node = load.node;
        *traced = (struct vt_pt_vcpu){
            .vcpu = vcpu,
            .recorded = recorded,
            .clock = {.told = vcpu->has_tsc_offset,
                      .offset = vcpu->tsc_offset,
                      .ratio = vcpu->tsc_ratio,
                      .fraction_bits = vcpu->tsc_ratio_frac_bits},
            .traced_cpus = vcpu->allowed_cpus,
            .outages = g_array_new(false, false, sizeof(struct vt_cpu_interval))};
        g_ptr_array_add(pt->vcpus, traced);
    }
}

static bool open_pt(struct vt_recording *recording, GError **error)
{
    const struct vt_request *request = recording->request;
    struct vt_pt_recording *pt = g_new(struct vt_pt_recording, 1);
    const struct vt_pt_pmu *pmu = &pt->pmu;

    *pt = (struct vt_pt_recording){
        .recording = recording,
        .vcpus = g_ptr_array_new_with_free_func(vcpu_free),
        .sources = g_ptr_array_new_with_free_func((GDestroyNotify)vt_pt_source_close),
        .hotplug.held_fd = -1};
    recording->method_state = pt;
    if (!vt_pt_pmu_read(&pt->pmu, "", error))
        return false;

    struct vt_pt_config config = vt_pt_pmu_configure(pmu, request->timing, recording->clock.tsc_hz);

    if (request->timing == VT_PT_TIMING_FINE && !config.cyc)
        vt_writer_warn(recording->writer,
                       "this CPU has no cycle packets, so the timing is not fine");
    add_vcpus(pt);
    pt->has_mtc = config.mtc;
    recording->job.params = recording->info->params =
        (struct vt_pt_params){.family = pmu->cpu.family,
                              .model = pmu->cpu.model,
                              .stepping = pmu->cpu.stepping,
                              .cpuid_0x15_eax = config.mtc ? pmu->cpuid_0x15_eax : 0,
                              .cpuid_0x15_ebx = config.mtc ? pmu->cpuid_0x15_ebx : 0,
                              .mtc_period = config.mtc_period,
                              .nominal_ratio = pmu->max_nonturbo_ratio};
    pt->setup = (struct vt_pt_source_setup){
        .recording = recording,
        .pmu = pmu,
        .event = {.attr_config = config.attr_config,
                  .fill = request->fill,
                  .ranges = &pt->scope_range,
                  .n_ranges = vt_pt_plan_scope_filter(request->scope, &pt->scope_range)}};
    return true;
}

/* The worker's ranges only narrow what is traced: the sieve enforces the scope. */
static bool filter_function(struct vt_pt_recording *pt, GError **error)
{
    const GArray *ranges = pt->recording->function_ranges;
    const char *name = pt->recording->request->only_function;
    GPtrArray *warnings = vt_writer_warnings(pt->recording->writer);
    unsigned filters = MIN(pt->pmu.caps.num_address_ranges, VT_PT_MAX_FILTERS);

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

        pt->recording->info->params.filters[i] =
            (struct vt_pt_filter){range->start, range->start + range->size_bytes - 1};
    }
    pt->setup.event.ranges = (const void *)ranges->data;
    pt->setup.event.n_ranges = ranges->len;
    return true;
}

static void add_gap(void *context, const char *cause, uint64_t begin_tsc, uint64_t end_tsc)
{
    const struct vt_pt_vcpu *traced = context;

    vt_spool_add_gap(traced->recorded->spool, cause, begin_tsc, MIN(end_tsc, vt_clock_now_tsc()));
}

/* A ring may run for days. It is sieved at its end, and so keeps no flow of a retired time. */
static void widen_old_gap(void *context, const char *cause, uint64_t begin_tsc, uint64_t end_tsc)
{
    struct vt_gap *gap = &((struct vt_pt_vcpu *)context)->old_gap;

    gap->begin_tsc = gap->cause ? MIN(gap->begin_tsc, begin_tsc) : begin_tsc;
    gap->end_tsc = MAX(gap->end_tsc, end_tsc);
    gap->cause = cause;
}

static void watch_for_untraced_cpus(const struct vt_pt_recording *pt)
{
    for (unsigned i = 0; i < pt->vcpus->len; i++) {
        struct vt_pt_vcpu *traced = vt_pt_recording_vcpu(pt, i);

        traced->recorded->timeline.traced =
            (struct vt_traced_cpus){&traced->traced_cpus, traced->outages,
                                    pt->recording->ring ? widen_old_gap : add_gap, traced};
    }
}

/* A moment's load says little of the days for which a ring may run, and a round has its own plan.
 */
static bool has_buffers_to_share(const struct vt_recording *recording)
{
    const struct vt_request *request = recording->request;

    return request->shares_buffers && !recording->ring && !vt_recording_is_round(recording) &&
           recording->vcpus->len > 1 &&
           request->buffer_bytes < vt_pt_plan_usual_buffer_bytes(request);
}

/* The hardware stays locked until the first window has started. */
static bool prepare(struct vt_recording *recording, GError **error)
{
    struct vt_pt_recording *pt = recording->method_state;

    vt_nesting_check_start(pt);
    if ((recording->request->only_function && !filter_function(pt, error)) ||
        !vt_recording_lock_hardware(recording, error) || !vt_check_not_paused(error) ||
        !vt_pt_choose_mode(pt, error))
        return false;
    if (pt->mode == VT_MODE_CORE)
        watch_for_untraced_cpus(pt);
    /* Only now, since the agent has kept a vCPU busy for us. */
    if (has_buffers_to_share(recording))
        pt->loads = vt_pt_loads_new(recording);
    return true;
}

/* Adds a gap for each time that a vCPU ran on a CPU that was not being traced. */
static void add_untraced_gaps(const struct vt_pt_recording *pt)
{
    for (unsigned i = 0; i < pt->vcpus->len; i++) {
        struct vt_pt_vcpu *traced = vt_pt_recording_vcpu(pt, i);
        struct vt_timeline *timeline = &traced->recorded->timeline;
        const struct vt_gap *old = &traced->old_gap;

        if (old->cause)
            add_gap(traced, old->cause, old->begin_tsc, old->end_tsc);
        timeline->traced.fn = add_gap;
        vt_timeline_find_untraced(timeline);
        timeline->traced.fn = NULL;
    }
}

static void finish(struct vt_recording *recording)
{
    struct vt_pt_recording *pt = recording->method_state;
    const struct vt_capture_info *info = recording->info;

    if (pt->mode == VT_MODE_CORE)
        add_untraced_gaps(pt);
    /* What follows changes chunks that the writer must have by then. */
    vt_recording_flush_vcpus(recording);
    vt_nesting_check_finish(pt);
    if (pt->mode == VT_MODE_CORE)
        vt_writer_mark_broken_moves(recording->writer, info->begin_tsc, info->end_tsc);
}

static void close_pt(struct vt_recording *recording)
{
    g_autofree struct vt_pt_recording *pt = g_steal_pointer(&recording->method_state);

    if (!pt)
        return;
    g_ptr_array_unref(pt->sources);
    g_ptr_array_unref(pt->vcpus);
    g_clear_pointer(&pt->loads, vt_pt_loads_free);
    g_clear_error(&pt->nesting.failure);
}

const struct vt_method vt_method_pt = {
    .name = "pt",
    .is_exclusive = true,
    .holds_agent = true,
    .costs_overhead = true,
    .can_filter_function = true,
    .store_bytes_per_s = 100e6,
    .overhead = vt_model_rate,
    .check_host = check_host,
    .buffer_bytes = buffer_bytes,
    .memory_bytes = vt_pt_plan_memory_bytes,
    .open = open_pt,
    .prepare = prepare,
    .open_window = vt_pt_window_open,
    .start = vt_pt_window_start,
    .drain = vt_pt_window_drain,
    .add_fills = vt_pt_window_add_fills,
    .add_buffer_uses = vt_pt_window_add_buffer_uses,
    .stop = vt_pt_window_stop,
    .flush = vt_pt_window_flush,
    .close_window = vt_pt_window_close,
    .finish = finish,
    .close = close_pt,
};
