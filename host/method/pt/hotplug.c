#include "host/method/pt/hotplug.h"

#include "host/method/pt/mode.h"

#include <unistd.h>

/* For a CPU that was not among those that shared out the memory. */
#define LATE_BUFFER_BYTES (1u << 20)

/* For each vCPU, how many of those it may be followed to. */
#define MAX_LATE_CPUS 2

#define STILL_OUT UINT64_MAX

static void begin_outage(struct vt_pt_recording *pt, int cpu, uint64_t tsc)
{
    struct vt_cpu_interval outage = {tsc, STILL_OUT, cpu, 0};

    CPU_SET(cpu, &pt->hotplug.awaited);
    for (unsigned i = 0; i < pt->vcpus->len; i++) {
        struct vt_pt_vcpu *traced = vt_pt_recording_vcpu(pt, i);
        G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&traced->recorded->lock);

        if (!CPU_ISSET(cpu, &traced->traced_cpus))
            continue;
        g_array_append_val(traced->outages, outage);
        vt_timeline_note_late_outage(&traced->recorded->timeline, cpu, tsc);
    }
}

static void end_outages(struct vt_pt_vcpu *traced, int cpu)
{
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&traced->recorded->lock);

    for (unsigned i = 0; i < traced->outages->len; i++) {
        struct vt_cpu_interval *outage = &g_array_index(traced->outages, struct vt_cpu_interval, i);

        if (outage->end_tsc == STILL_OUT && (cpu == VT_ANY_CPU || outage->cpu == cpu))
            outage->end_tsc = vt_clock_now_tsc();
    }
}

cpu_set_t vt_hotplug_open_window(struct vt_pt_recording *pt)
{
    struct vt_cpu_watch *watch = &pt->hotplug.watch;
    cpu_set_t online = pt->planned_cpus;

    if (watch->root)
        vt_cpu_watch_look(watch);
    else
        vt_cpu_watch_init(watch, "");
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (CPU_ISSET(cpu, &online) && !vt_cpu_watch_is_online(watch, cpu)) {
            CPU_CLR(cpu, &online);
            begin_outage(pt, cpu, vt_clock_now_tsc());
            pt->hotplug.has_lost_cpu = true;
        }
    }
    return online;
}

void vt_hotplug_close_window(struct vt_pt_recording *pt)
{
    for (unsigned i = 0; i < pt->vcpus->len; i++)
        end_outages(vt_pt_recording_vcpu(pt, i), VT_ANY_CPU);
    if (pt->hotplug.held_fd >= 0)
        close(pt->hotplug.held_fd);
    pt->hotplug.held_fd = -1;
}

/* If the kernel has taken the event away, it stopped it first, and so published all its trace. */
static void end_source(struct vt_pt_recording *pt, int cpu, bool is_dead)
{
    for (unsigned i = 0; i < pt->sources->len; i++) {
        struct vt_pt_source *source = pt->sources->pdata[i];

        if (vt_pt_source_cpu(source) != cpu)
            continue;
        if (pt->thinner)
            vt_thinner_remove(pt->thinner, source);
        vt_pt_source_stop(source);
        vt_pt_source_finish(source, vt_clock_now_tsc());
        begin_outage(pt, cpu, vt_pt_source_reached_tsc(source));
        pt->hotplug.has_lost_cpu = true;
        if (is_dead && pt->hotplug.held_fd < 0)
            pt->hotplug.held_fd = vt_pt_source_hold(source);
        g_ptr_array_remove_index(pt->sources, i);
        return;
    }
}

/* Those that were traced there before, and those that may run there now. A round's budget is for
 * the CPUs that it began with. */
static GPtrArray *vcpus_on(const struct vt_pt_recording *pt, int cpu)
{
    GPtrArray *vcpus = g_ptr_array_new();

    for (unsigned i = 0; i < pt->vcpus->len; i++) {
        struct vt_pt_vcpu *traced = vt_pt_recording_vcpu(pt, i);
        cpu_set_t now;

        if (CPU_ISSET(cpu, &traced->traced_cpus) ||
            (!vt_recording_is_round(pt->recording) &&
             !sched_getaffinity(traced->vcpu->tid, sizeof now, &now) && CPU_ISSET(cpu, &now)))
            g_ptr_array_add(vcpus, traced);
    }
    return vcpus;
}

static bool may_trace(struct vt_pt_recording *pt, int cpu)
{
    g_autoptr(GError) error = NULL;
    cpu_set_t just_it;

    CPU_ZERO(&just_it);
    CPU_SET(cpu, &just_it);
    if (!vt_pt_check_neighbours(pt, &just_it, &error))
        vt_writer_warn(pt->recording->writer,
                       "after a CPU went offline or came online, CPU %d is not traced: %s", cpu,
                       error->message);
    return !error;
}

static bool start_source(struct vt_pt_recording *pt, int cpu, GPtrArray *vcpus)
{
    struct vt_pt_source_setup setup = pt->setup;

    if (!CPU_ISSET(cpu, &pt->planned_cpus))
        setup.event.aux_bytes = MIN(setup.event.aux_bytes, LATE_BUFFER_BYTES);
    setup.is_after_gap = true;

    struct vt_pt_source *source = vt_pt_source_open(&setup, cpu, vcpus, NULL);

    if (!source)
        return false;
    g_ptr_array_add(pt->sources, source);
    vt_pt_source_start_thread(source);
    vt_pt_source_start(source);
    if (pt->thinner)
        vt_thinner_add(pt->thinner, source);
    CPU_CLR(cpu, &pt->hotplug.awaited);
    for (unsigned i = 0; i < vcpus->len; i++) {
        struct vt_pt_vcpu *traced = vcpus->pdata[i];

        g_mutex_lock(&traced->recorded->lock);
        if (!CPU_ISSET(cpu, &traced->traced_cpus))
            g_array_append_vals(traced->outages, (&(struct vt_cpu_interval){0, STILL_OUT, cpu, 0}),
                                1);
        CPU_SET(cpu, &traced->traced_cpus);
        g_mutex_unlock(&traced->recorded->lock);
        end_outages(traced, cpu);
    }
    return true;
}

/* While it is still on its way up, no vCPU is allowed on it, and no event can be opened. */
static void trace_online_cpu(struct vt_pt_recording *pt, int cpu)
{
    g_autoptr(GPtrArray) vcpus = vcpus_on(pt, cpu);

    if (!vcpus->len || (may_trace(pt, cpu) && !start_source(pt, cpu, vcpus)))
        vt_cpu_watch_retry(&pt->hotplug.watch, cpu);
}

static int last_cpu_of(const struct vt_pt_vcpu *traced)
{
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&traced->recorded->lock);
    const GArray *on_cpu = traced->recorded->timeline.on_cpu;
    const struct vt_cpu_interval *last =
        on_cpu->len ? &g_array_index(on_cpu, struct vt_cpu_interval, on_cpu->len - 1) : NULL;

    return last ? last->cpu : VT_ANY_CPU;
}

/* A thread that loses its last CPU is let onto all others (select_fallback_rq()). Only a cpuset
 * takes it back when that CPU returns, so otherwise tracing has to go where the vCPU is. */
static void follow_moved_vcpu(struct vt_pt_recording *pt, const struct vt_pt_vcpu *traced)
{
    int cpu = last_cpu_of(traced);

    if (cpu < 0 || CPU_ISSET(cpu, &traced->traced_cpus) || CPU_ISSET(cpu, &pt->hotplug.refused) ||
        pt->sources->len >= CPU_COUNT(&pt->planned_cpus) + MAX_LATE_CPUS * pt->vcpus->len)
        return;

    g_autoptr(GPtrArray) vcpus = vcpus_on(pt, cpu);

    if (!g_ptr_array_find(vcpus, traced, NULL))
        return;

    bool is_allowed = may_trace(pt, cpu);

    if (is_allowed)
        end_source(pt, cpu, false);
    if (!is_allowed || !start_source(pt, cpu, vcpus))
        CPU_SET(cpu, &pt->hotplug.refused);
}

void vt_hotplug_follow(struct vt_pt_recording *pt)
{
    struct vt_hotplug *hotplug = &pt->hotplug;
    cpu_set_t changed = vt_cpu_watch_look(&hotplug->watch);

    /* The pinning is put back after the CPU is online, so moved vCPUs are left until a later call.
     */
    if (hotplug->has_lost_cpu && !CPU_COUNT(&hotplug->awaited) && !CPU_COUNT(&changed))
        for (unsigned i = 0; i < pt->vcpus->len; i++)
            follow_moved_vcpu(pt, vt_pt_recording_vcpu(pt, i));
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (!CPU_ISSET(cpu, &changed))
            continue;
        end_source(pt, cpu, true);
        if (vt_cpu_watch_is_online(&hotplug->watch, cpu))
            trace_online_cpu(pt, cpu);
    }
}
