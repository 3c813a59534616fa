#include "host/method/pt/mode.h"

#include "host/budget/meter.h"
#include "host/error.h"
#include "host/method/pt/plan.h"

#include <unistd.h>

static cpu_set_t allowed_cpus(const struct vt_pt_recording *pt)
{
    cpu_set_t cpus;

    CPU_ZERO(&cpus);
    for (unsigned i = 0; i < pt->vcpus->len; i++)
        CPU_OR(&cpus, &cpus, &vt_pt_recording_vcpu(pt, i)->vcpu->allowed_cpus);
    return cpus;
}

bool vt_pt_is_pinned(const struct vt_pt_recording *pt)
{
    for (unsigned i = 0; i < pt->vcpus->len; i++)
        if (CPU_COUNT(&vt_pt_recording_vcpu(pt, i)->vcpu->allowed_cpus) != 1)
            return false;
    return true;
}

static bool has_own_cpus(const struct vt_pt_recording *pt)
{
    cpu_set_t cpus = allowed_cpus(pt);

    for (unsigned i = 0; i < pt->vcpus->len; i++)
        if (CPU_COUNT(&vt_pt_recording_vcpu(pt, i)->vcpu->allowed_cpus) >=
            sysconf(_SC_NPROCESSORS_ONLN))
            return false;
    return !vt_vm_find_neighbour("", &cpus, pt->recording->vm->pid, NULL);
}

bool vt_pt_check_neighbours(const struct vt_pt_recording *pt, const cpu_set_t *cpus, GError **error)
{
    const GArray *traceable = pt->recording->request->traceable_pids;
    pid_t other = traceable ? vt_vm_find_neighbour("", cpus, pt->recording->vm->pid, traceable) : 0;

    return !other || vt_fail(error, VT_EXIT_REFUSED,
                             "core mode would trace a CPU that it shares with a VM which allows no "
                             "tracing, or whose policy is unknown.\n"
                             "Use --mode thread, or pin the two apart.");
}

bool vt_pt_choose_mode(struct vt_pt_recording *pt, GError **error)
{
    bool automatic = pt->recording->request->mode == VT_MODE_AUTO;
    cpu_set_t cpus = allowed_cpus(pt);
    struct vt_mode_facts facts = {
        .usage = automatic ? vt_pt_usage_probe(&pt->pmu) : VT_PT_USAGE_NONE,
        .has_mtc = pt->has_mtc,
        .has_tracepoints = pt->recording->has_tracepoints,
        .has_own_cpus = automatic && has_own_cpus(pt),
        .is_pinned = vt_pt_is_pinned(pt),
        .n_vcpus = pt->vcpus->len,
        .n_cpus = CPU_COUNT(&cpus),
        .switches_per_s = automatic ? vt_meter_switches_per_s(pt->recording->vm) : 0};

    if (!vt_pt_plan_mode(pt->recording->request, &facts, &pt->mode, error))
        return false;
    pt->recording->info->mode = g_strdup(vt_mode_names[pt->mode]);
    pt->planned_cpus = cpus;
    return pt->mode != VT_MODE_CORE || vt_pt_check_neighbours(pt, &pt->planned_cpus, error);
}

bool vt_pt_is_still_pinned(const struct vt_pt_recording *pt)
{
    cpu_set_t now;

    for (unsigned i = 0; i < pt->vcpus->len; i++) {
        const struct vt_vcpu *vcpu = vt_pt_recording_vcpu(pt, i)->vcpu;

        if (sched_getaffinity(vcpu->tid, sizeof now, &now) || CPU_COUNT(&now) != 1 ||
            !CPU_EQUAL(&now, &vcpu->allowed_cpus))
            return false;
    }
    return true;
}
