#include "host/budget/buffers.h"

#include "host/budget/sampling.h"
#include "host/recording/work.h"

#include <math.h>

/* Of a vCPU that has had no window yet. */
#define GUESSED_BYTES_PER_S 100e6

/* A buffer is meant to hold this many times what is usual; and once all do, what the peak was. */
#define USUAL_MARGIN 1.2
#define PEAK_MARGIN 1.5
#define STEPS_PER_DOUBLING 3
#define MAX_BUFFER_BYTES (64u << 20)

/* A ring of host events is drained as it fills, and holds those of about this long. */
#define EVENTS_S 0.02
#define EVENT_BYTES 256
#define MAX_EVENTS_BYTES (1u << 20)

double vt_buffers_rate(const struct vt_tenant *tenant, unsigned chosen)
{
    return tenant->facts.vcpus[vt_tenant_chosen(tenant, chosen)].trace_bytes_per_s
               ?: GUESSED_BYTES_PER_S;
}

/* A buffer that has filled tells only the least that the rate can be. */
void vt_vcpu_facts_see_trace(struct vt_vcpu_facts *facts, uint64_t raw_bytes, uint64_t buffer_bytes,
                             int64_t window_ns)
{
    bool has_filled = raw_bytes + VT_PERF_PAGE_BYTES >= buffer_bytes;
    double rate = MAX(raw_bytes, 1) * (has_filled ? 1.25 : 1) * 1e9 / MAX(window_ns, 1);
    double usual = facts->trace_bytes_per_s ?: rate;

    facts->trace_bytes_per_s = has_filled ? MAX(rate, usual) : 0.75 * usual + 0.25 * rate;
    facts->peak_bytes_per_s = MAX(rate, 0.95 * facts->peak_bytes_per_s);
}

static uint64_t power_of_two(double bytes, uint64_t least, uint64_t most)
{
    while (least < bytes && least < most)
        least *= 2;
    return least;
}

/* With the memory that the round works in, which does not depend on its PT buffers. */
static uint64_t rings_bytes(const struct vt_spending *spending)
{
    struct vt_request round = {.events_bytes = spending->events_bytes, .fill = VT_PT_FILL_STOP};

    if (!spending->n_chosen)
        return 0;
    return spending->n_chosen * (spending->events_bytes + VT_PLAN_VCPU_EXTRA_BYTES) +
           vt_work_plan(&round, spending->n_chosen).counted_bytes;
}

static uint64_t held_bytes(const struct vt_tenant *tenant)
{
    return MAX(tenant->facts.booked_bytes,
               (uint64_t)tenant->spending.n_chosen * VT_MIN_BUFFER_BYTES);
}

uint64_t vt_tenant_memory_bytes(const struct vt_tenant *tenant)
{
    if (tenant->facts.phase == VT_PHASE_IDLE || tenant->facts.phase == VT_PHASE_STORING)
        return 0;
    if (tenant->spending.sampling.is_chosen)
        return vt_sampling_memory_bytes(tenant);
    return rings_bytes(&tenant->spending) + held_bytes(tenant);
}

/* Rings may take half of a small limit. */
void vt_buffers_choose(struct vt_tenant *tenant, uint64_t limit_bytes)
{
    const struct vt_vm_facts *facts = &tenant->facts;
    struct vt_spending *spending = &tenant->spending;
    uint64_t least = VT_PLAN_MIN_EVENTS_BYTES + VT_PLAN_VCPU_EXTRA_BYTES + VT_MIN_BUFFER_BYTES;
    uint64_t fitting = MAX(limit_bytes / least / 2, limit_bytes >= least);
    double events_per_s = 0;

    spending->n_chosen = MIN(MIN(facts->n_vcpus, VT_MAX_CHOSEN_VCPUS), fitting);
    for (unsigned i = 0; i < facts->n_vcpus; i++)
        events_per_s =
            MAX(events_per_s, facts->vcpus[i].exits_per_s + facts->vcpus[i].switches_per_s);
    spending->events_bytes = power_of_two(events_per_s * EVENTS_S * EVENT_BYTES,
                                          VT_PLAN_MIN_EVENTS_BYTES, MAX_EVENTS_BYTES);
    while (spending->events_bytes > VT_PLAN_MIN_EVENTS_BYTES &&
           rings_bytes(spending) > limit_bytes / 2)
        spending->events_bytes /= 2;
    while (spending->n_chosen > 1 && rings_bytes(spending) > limit_bytes / 2)
        spending->n_chosen--;
}

static double needed_bytes(const struct vt_tenant *tenant, unsigned chosen, double window_ns,
                           bool at_peak)
{
    double usual = vt_buffers_rate(tenant, chosen);
    double peak =
        MAX(tenant->facts.vcpus[vt_tenant_chosen(tenant, chosen)].peak_bytes_per_s, usual);

    return MIN((at_peak ? PEAK_MARGIN * peak : USUAL_MARGIN * usual) * window_ns / 1e9,
               MAX_BUFFER_BYTES);
}

uint64_t vt_buffers_wanted_bytes(const struct vt_tenant *tenant, double window_ns)
{
    uint64_t bytes = rings_bytes(&tenant->spending);

    for (unsigned i = 0; i < tenant->spending.n_chosen; i++)
        bytes += power_of_two(needed_bytes(tenant, i, window_ns, true), VT_MIN_BUFFER_BYTES,
                              MAX_BUFFER_BYTES);
    return bytes;
}

uint64_t vt_buffers_planned_bytes(const struct vt_tenant *tenant)
{
    uint64_t bytes = rings_bytes(&tenant->spending);

    if (tenant->slot_plan.action == VT_ACTION_BEGIN)
        return vt_buffers_wanted_bytes(tenant, 0);
    for (unsigned i = 0;
         tenant->slot_plan.action == VT_ACTION_WINDOW && i < tenant->spending.n_chosen; i++)
        bytes += tenant->slot_plan.buffer_bytes[i];
    return tenant->slot_plan.action == VT_ACTION_WINDOW ? MAX(bytes, vt_tenant_memory_bytes(tenant))
                                                        : vt_tenant_memory_bytes(tenant);
}

/* Doubles each of its buffers that is too small by more than `shortfall` times. */
static void grow(struct vt_tenant *tenant, bool at_peak, double shortfall, uint64_t *spare_bytes)
{
    uint64_t *sizes = tenant->slot_plan.buffer_bytes;
    uint64_t held = held_bytes(tenant), total = 0;

    for (unsigned i = 0; i < tenant->spending.n_chosen; i++)
        total += sizes[i];
    for (unsigned i = 0; i < tenant->spending.n_chosen; i++) {
        uint64_t more = MAX(total + sizes[i], held) - MAX(total, held);

        if (needed_bytes(tenant, i, tenant->slot_plan.window_ns, at_peak) <= shortfall * sizes[i] ||
            more > *spare_bytes)
            continue;
        *spare_bytes -= more;
        total += sizes[i];
        sizes[i] *= 2;
    }
}

/* perf takes only powers of two. Those that are furthest from their need are served first. */
static void grow_all(struct vt_tenant *const *tenants, size_t n_tenants, bool at_peak,
                     uint64_t *spare_bytes)
{
    double worst = 1;

    for (size_t i = 0; i < n_tenants; i++)
        for (unsigned j = 0; j < tenants[i]->spending.n_chosen; j++)
            worst =
                MAX(worst, needed_bytes(tenants[i], j, tenants[i]->slot_plan.window_ns, at_peak) /
                               tenants[i]->slot_plan.buffer_bytes[j]);
    for (int step = STEPS_PER_DOUBLING * log2(worst); worst > 1 && step >= 0; step--) {
        double shortfall = exp2((double)step / STEPS_PER_DOUBLING);

        for (size_t i = 0; i < n_tenants; i++)
            grow(tenants[i], at_peak, shortfall, spare_bytes);
    }
}

void vt_buffers_share(struct vt_tenant *const *tenants, size_t n_tenants, uint64_t spare_bytes)
{
    for (size_t i = 0; i < n_tenants; i++)
        for (unsigned j = 0; j < tenants[i]->spending.n_chosen; j++)
            tenants[i]->slot_plan.buffer_bytes[j] = VT_MIN_BUFFER_BYTES;
    grow_all(tenants, n_tenants, false, &spare_bytes);
    grow_all(tenants, n_tenants, true, &spare_bytes);
}
