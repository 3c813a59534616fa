#include "host/method/pt/plan.h"

#include "host/error.h"
#include "host/recording/plan.h"
#include "host/recording/work.h"

#define MIB (UINT64_C(1) << 20)
#define ALL_BUFFERS_BYTES (512 * MIB)
#define HALF_BYTES (UINT64_C(1) << 47)

/* From here on, thread mode costs 1% more than core mode, at the default `switch-cost`. */
#define MANY_SWITCHES_PER_S 1000

/* At each entry, a CPU's sieve takes the lock of every vCPU that may run there. */
#define MAX_MOVING_VCPUS 4

/* Core mode saves the cost of each switch, and splits the buffers' memory among the CPUs. A buffer
 * that is not drained holds what it was given only if it follows its vCPU, and likewise a slice of
 * `why` is a sample of one vCPU only then. */
static bool core_mode_helps(const struct vt_request *request, const struct vt_mode_facts *facts)
{
    if (facts->is_pinned)
        return true;
    return facts->switches_per_s >= MANY_SWITCHES_PER_S && request->fill == VT_PT_FILL_DRAIN &&
           !request->surroundings && facts->n_vcpus <= MAX_MOVING_VCPUS &&
           vt_pt_plan_buffer_bytes(request, facts->n_vcpus, facts->n_cpus) >=
               VT_PLAN_CORE_BUFFER_BYTES;
}

bool vt_pt_plan_mode(const struct vt_request *request, const struct vt_mode_facts *facts,
                     enum vt_mode *mode, GError **error)
{
    bool can_split = facts->has_mtc && facts->has_tracepoints;
    bool wants_core = facts->usage == VT_PT_USAGE_NONE
                          ? facts->has_own_cpus && core_mode_helps(request, facts)
                          : facts->usage == VT_PT_USAGE_CORE;

    *mode = request->mode;
    if (*mode == VT_MODE_AUTO)
        *mode = can_split && wants_core ? VT_MODE_CORE : VT_MODE_THREAD;
    if (*mode == VT_MODE_CORE && !can_split)
        return vt_fail(
            error, VT_EXIT_UNSUPPORTED,
            "core mode needs %s to tell the VMs on a CPU apart, and this host has none.\n"
            "Use --mode thread, or see 'virt-trace doctor'.",
            facts->has_mtc ? "KVM's tracepoints" : "MTC packets");
    return true;
}

size_t vt_pt_plan_usual_buffer_bytes(const struct vt_request *request)
{
    return request->fill == VT_PT_FILL_DRAIN ? 16 * MIB : 64 * MIB;
}

size_t vt_pt_plan_buffer_bytes(const struct vt_request *request, unsigned n_vcpus,
                               unsigned n_events)
{
    uint64_t usual = vt_pt_plan_usual_buffer_bytes(request);
    uint64_t total = request->buffer_bytes ? request->buffer_bytes * n_vcpus
                                           : MIN(usual * n_vcpus, ALL_BUFFERS_BYTES);

    return vt_plan_power_of_two(total / n_events, VT_PT_MIN_AUX_BYTES);
}

/* In core mode each CPU has an event, and they share what the vCPUs were given. */
uint64_t vt_pt_plan_memory_bytes(const struct vt_request *request, unsigned n_vcpus,
                                 unsigned n_cpus)
{
    uint64_t more_events = request->mode == VT_MODE_THREAD ? 0 : MAX(n_cpus, n_vcpus) - n_vcpus;

    return n_vcpus * vt_pt_plan_buffer_bytes(request, n_vcpus, n_vcpus) +
           more_events * (VT_PLAN_VCPU_EXTRA_BYTES + VT_PT_MIN_AUX_BYTES +
                          vt_work_sieve_bytes(VT_WORK_MIN_CHUNK_BYTES));
}

/* Addresses that are canonical with four levels of paging, as the host's kernel may insist. */
unsigned vt_pt_plan_scope_filter(enum vt_scope scope, struct vt_pt_range *range)
{
    *range = (struct vt_pt_range){scope == VT_SCOPE_KERNEL ? -HALF_BYTES : 0, HALF_BYTES};
    return scope == VT_SCOPE_KERNEL || scope == VT_SCOPE_USER;
}
