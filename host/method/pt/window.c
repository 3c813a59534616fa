#include "host/method/pt/window.h"

#include "host/error.h"
#include "host/method/pt/mode.h"
#include "host/method/pt/plan.h"
#include "host/recording/forecast.h"
#include "host/recording/lock.h"

static bool open_source(struct vt_pt_recording *pt, int cpu, GPtrArray *vcpus, GError **error)
{
    struct vt_pt_source_setup *setup = &pt->setup;
    g_autoptr(GError) failure = NULL;
    struct vt_pt_source *source = vt_pt_source_open(setup, cpu, vcpus, &failure);

    /* The sieve can keep to a scope alone, at the cost of more raw trace. */
    if (!source && setup->event.n_ranges && !pt->recording->request->only_function &&
        failure->code == VT_EXIT_UNSUPPORTED) {
        setup->event.n_ranges = 0;
        return open_source(pt, cpu, vcpus, error);
    }
    if (source)
        g_ptr_array_add(pt->sources, source);
    else
        g_propagate_error(error, g_steal_pointer(&failure));
    return source;
}

/* The size for each vCPU, if there are `n_events`. Where a CPU's event can serve several vCPUs, or
 * a vCPU has several, all sizes are the same. */
static uint64_t *choose_sizes(const struct vt_pt_recording *pt, unsigned n_events)
{
    const struct vt_request *request = pt->recording->request;
    unsigned n_vcpus = pt->vcpus->len;
    g_autofree double *loads = g_new0(double, n_vcpus);
    uint64_t *sizes = g_new(uint64_t, n_vcpus);

    if (pt->loads && n_events == n_vcpus && (pt->mode != VT_MODE_CORE || vt_pt_is_pinned(pt)))
        vt_pt_loads_read(pt->loads, loads);
    vt_pt_buffers_share(loads, n_vcpus, vt_pt_plan_buffer_bytes(request, n_vcpus, n_events),
                        vt_pt_plan_usual_buffer_bytes(request), sizes);
    return sizes;
}

static bool open_threads(struct vt_pt_recording *pt, GError **error)
{
    g_autofree uint64_t *sizes = choose_sizes(pt, pt->vcpus->len);

    for (unsigned i = 0; i < pt->vcpus->len; i++) {
        g_autoptr(GPtrArray) vcpus = g_ptr_array_new();

        g_ptr_array_add(vcpus, vt_pt_recording_vcpu(pt, i));
        pt->setup.event.aux_bytes = sizes[i];
        if (!open_source(pt, VT_ANY_CPU, vcpus, error))
            return false;
    }
    return true;
}

static bool open_cores(struct vt_pt_recording *pt, GError **error)
{
    struct vt_pt_source_setup *setup = &pt->setup;
    g_autofree uint64_t *sizes = choose_sizes(pt, CPU_COUNT(&pt->planned_cpus));
    cpu_set_t online = vt_hotplug_open_window(pt);

    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (!CPU_ISSET(cpu, &online))
            continue;

        g_autoptr(GPtrArray) vcpus = g_ptr_array_new();

        for (unsigned i = 0; i < pt->vcpus->len; i++) {
            if (!CPU_ISSET(cpu, &vt_pt_recording_vcpu(pt, i)->vcpu->allowed_cpus))
                continue;
            g_ptr_array_add(vcpus, vt_pt_recording_vcpu(pt, i));
            setup->event.aux_bytes = sizes[i];
        }
        if (vcpus->len && !open_source(pt, cpu, vcpus, error))
            return false;
    }
    /* For a CPU that goes offline and comes back. */
    setup->event.aux_bytes = sizes[0];
    for (unsigned i = 1; i < pt->vcpus->len; i++)
        setup->event.aux_bytes = MIN(setup->event.aux_bytes, sizes[i]);
    return true;
}

bool vt_pt_window_open(struct vt_recording *recording, GError **error)
{
    struct vt_pt_recording *pt = recording->method_state;
    bool core = pt->mode == VT_MODE_CORE;

    if (core && vt_recording_is_round(recording) && !vt_pt_is_still_pinned(pt))
        return vt_fail(error, VT_EXIT_FAILED, "its vCPUs have been pinned anew.\nTry again.");
    pt->setup.is_after_gap = recording->info->end_tsc;
    pt->setup.is_ring = recording->ring;
    g_array_set_size(recording->guest_clocks, 0);
    return core ? open_cores(pt, error) : open_threads(pt, error);
}

/* A buffer that stops when it is full needs no draining, but core mode still has to notice when a
 * CPU goes offline. */
enum vt_draining vt_pt_window_start(struct vt_recording *recording)
{
    struct vt_pt_recording *pt = recording->method_state;

    for (unsigned i = 0; i < pt->sources->len; i++)
        vt_pt_source_start_thread(pt->sources->pdata[i]);
    if (recording->request->surroundings && recording->request->fill == VT_PT_FILL_DRAIN)
        pt->thinner = vt_thinner_start(recording, pt->sources);
    for (unsigned i = 0; !pt->thinner && i < pt->sources->len; i++)
        vt_pt_source_start(pt->sources->pdata[i]);
    vt_lock_release_hardware(recording->lock);
    if (recording->request->fill != VT_PT_FILL_STOP || !pt->sources->len ||
        vt_recording_is_round(recording))
        pt->draining = VT_DRAINING_ALL;
    else
        pt->draining = pt->mode == VT_MODE_CORE ? VT_DRAINING_METHOD : VT_DRAINING_NONE;
    return pt->draining;
}

/* Each source has a thread that drains its trace. */
void vt_pt_window_drain(struct vt_recording *recording)
{
    struct vt_pt_recording *pt = recording->method_state;

    if (pt->thinner)
        vt_thinner_set_window(pt->thinner, recording->commands.window_ns);
    /* Only its host events tell where a vCPU went when it lost its CPU. */
    if (pt->hotplug.has_lost_cpu && pt->draining != VT_DRAINING_ALL)
        vt_recording_drain_vcpus(recording);
    if (pt->mode == VT_MODE_CORE)
        vt_hotplug_follow(pt);
    vt_nesting_check_vcpus(pt);
}

void vt_pt_window_add_fills(struct vt_recording *recording, GArray *fills)
{
    struct vt_pt_recording *pt = recording->method_state;

    for (unsigned i = 0; i < pt->sources->len; i++)
        g_array_append_vals(fills, &(double){vt_pt_source_fills(pt->sources->pdata[i])}, 1);
}

/* Once a buffer has filled, only the sieve knows for how long its event was on. */
static double rate_of(const struct vt_pt_progress *progress, uint64_t tsc, double tsc_hz)
{
    double least = progress->written_bytes * tsc_hz / MAX(tsc - progress->started_tsc, 1);
    bool has_stopped = progress->has_filled || progress->written_bytes - progress->sieved_bytes >
                                                   progress->buffer_bytes / 2;

    if (!has_stopped || !progress->sieved_ticks)
        return least;
    return MAX(progress->sieved_bytes * tsc_hz / progress->sieved_ticks, least);
}

/* A ring loses only what it was asked to. */
void vt_pt_window_add_buffer_uses(struct vt_recording *recording, uint64_t tsc, bool interrupts,
                                  GArray *uses)
{
    struct vt_pt_recording *pt = recording->method_state;

    for (unsigned i = 0; recording->request->fill != VT_PT_FILL_RING && i < pt->sources->len; i++) {
        struct vt_pt_progress progress = vt_pt_source_progress(pt->sources->pdata[i], interrupts);
        struct vt_buffer_use use = {
            .vcpu = progress.vcpu,
            .bytes_per_s = rate_of(&progress, tsc, recording->clock.tsc_hz),
            .size_bytes = progress.buffer_bytes,
            .waiting_bytes = progress.written_bytes - progress.sieved_bytes,
            .sieved_bytes = progress.sieved_bytes,
            .has_filled = progress.has_filled,
            .may_be_faster = !progress.sieved_ticks &&
                             progress.written_bytes - progress.sieved_bytes + VT_PERF_PAGE_BYTES >=
                                 progress.buffer_bytes};

        g_array_append_val(uses, use);
    }
}

void vt_pt_window_stop(struct vt_recording *recording)
{
    struct vt_pt_recording *pt = recording->method_state;

    if (pt->thinner)
        vt_thinner_stop(pt->thinner);
    for (unsigned i = 0; i < pt->sources->len; i++)
        vt_pt_source_stop(pt->sources->pdata[i]);
}

void vt_pt_window_flush(struct vt_recording *recording)
{
    struct vt_pt_recording *pt = recording->method_state;

    for (unsigned i = 0; i < pt->sources->len; i++)
        vt_pt_source_finish(pt->sources->pdata[i], recording->info->end_tsc);
    if (pt->thinner && vt_thinner_finish(g_steal_pointer(&pt->thinner)) &&
        pt->mode == VT_MODE_CORE && !vt_pt_is_pinned(pt))
        vt_writer_warn(recording->writer,
                       "PT was in use in core mode, so its slices were of CPUs and not of vCPUs. "
                       "The estimates of spins and functions favour the times at which a vCPU did "
                       "not move to another CPU. Ask again once no other recording is running.");
    for (unsigned i = 0; i < pt->vcpus->len; i++)
        vt_timeline_stop(&vt_recording_vcpu(recording, i)->timeline, recording->stopped_tsc);
    vt_hotplug_close_window(pt);
    vt_nesting_check_vcpus(pt);
}

void vt_pt_window_close(struct vt_recording *recording)
{
    struct vt_pt_recording *pt = recording->method_state;

    g_ptr_array_set_size(pt->sources, 0);
}
