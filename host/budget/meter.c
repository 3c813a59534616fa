#include "host/budget/meter.h"

/* A young thread's first switches, as it boots, are not its rate. */
#define MIN_AGE_NS (10 * VT_SECOND_NS)

/* A thread that has moved to another cgroup can count backwards. */
static double rate(uint64_t now, uint64_t before, double elapsed_ns)
{
    return now > before ? (now - before) / MAX(elapsed_ns, 1) : 0;
}

void vt_meter_vcpu(const struct vt_thread_load *now, int64_t elapsed_ns,
                   struct vt_thread_load *last, struct vt_vcpu_facts *facts)
{
    double span_ns = last->age_ns ? elapsed_ns : MAX((int64_t)now->age_ns, MIN_AGE_NS);

    facts->running = MIN(rate(now->running_ns, last->running_ns, span_ns), 1);
    facts->waiting = MIN(rate(now->waiting_ns, last->waiting_ns, span_ns), 1);
    facts->switches_per_s = 1e9 * rate(now->switches, last->switches, span_ns);
    /* A cgroup may be far older than the thread. */
    facts->throttled =
        last->age_ns ? MIN(rate(now->throttled_ns, last->throttled_ns, span_ns), 1) : 0;
    facts->node = now->node;
    *last = *now;
}

static double stall(const struct vt_stall *now, const struct vt_stall *before, int64_t elapsed_ns)
{
    return elapsed_ns ? MIN(rate(now->total_ns, before->total_ns, elapsed_ns), 1) : now->recent;
}

void vt_meter_host(const struct vt_host_load *now, int64_t elapsed_ns, struct vt_host_load *last,
                   struct vt_host_facts *facts)
{
    facts->cpu_stall = stall(&now->cpu, &last->cpu, elapsed_ns);
    facts->memory_stall = stall(&now->memory, &last->memory, elapsed_ns);
    facts->free_bytes = now->free_bytes;
    facts->total_bytes = now->total_bytes;
    *last = *now;
}

double vt_meter_switches_per_s(const struct vt_vm *vm)
{
    double most = 0;

    for (unsigned i = 0; i < vm->n_vcpus; i++) {
        struct vt_thread_load now, last = {0};
        struct vt_vcpu_facts facts;

        vt_load_read_thread("", vm->pid, vm->vcpus[i].tid, &now);
        vt_meter_vcpu(&now, 0, &last, &facts);
        most = MAX(most, facts.switches_per_s);
    }
    return most;
}
