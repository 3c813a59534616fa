#include "host/budget/sampling.h"

#include "host/method/method.h"
#include "host/recording/work.h"

#include <math.h>

/* For a weight of 1: the rate of a vCPU, and how many busy vCPUs can have all of it. */
#define RATE_HZ 19
#define BUSY_VCPUS 2

/* The worker holds a round's samples until its end. A VM that wakes up has its round cut short. */
#define TICKS_MARGIN 2

/* The agent's log is finite, so no round is made longer than this. */
#define MAX_STRETCH 4
#define LONGEST_NS (120 * VT_SECOND_NS)

/* After a round that was too long, the next is half as long, and each then a bit longer. */
#define REACH_GROWTH 1.02

/* For a weight of 1, in each `round`: 44 MB a day by default. On a disk, a round also takes a block
 * for its entry, and half of one at its end. */
#define ALLOWED_BYTES (15u << 10)
#define DISK_EXTRA_BYTES (6u << 10)

/* A round's size grows more slowly than its length, so the length has to change by more. */
#define THRIFT_GAIN 1.5

/* Of `overhead`, for our own CPU time. */
#define CPU_PART 0.5

/* A round may begin while its VM owes no more than so many of the longest rounds pay off. */
#define CREDIT_ROUNDS 2

/* The host should store about one round in this time. */
#define HOST_INTERVAL_NS VT_SECOND_NS

/* So many rounds get ready at once, and as many are unwound. One that takes long does not count. */
#define MAX_AT_ONCE 8
#define SLOW_NS (10 * VT_SECOND_NS)

/* A round's processes and samples, which `memory` does not count; and the part of the available
 * memory that they may take. */
#define RESIDENT_BYTES (16u << 20)
#define FREE_PART 4

#define ALL_BUFFERS_BYTES (1u << 20)
#define MIN_BUFFER_BYTES (64u << 10)
#define MAX_BUFFER_BYTES (256u << 10)

struct totals {
    size_t n_chosen, n_rounds, n_preparing, n_ending;
    uint64_t used_bytes;
};

static double busy_vcpus(const struct vt_vm_facts *facts)
{
    double sum = 0;

    for (unsigned i = 0; i < facts->n_vcpus; i++)
        sum += facts->vcpus[i].running;
    return sum;
}

static unsigned usual_rate_hz(const struct vt_vm_facts *facts)
{
    return MIN(RATE_HZ * facts->weight, VT_USUAL_RATE_HZ);
}

/* The vCPUs share their buffers, and a VM's samples are no more for having many. */
static uint64_t buffer_bytes(const struct vt_vm_facts *facts)
{
    return vt_plan_power_of_two(
        CLAMP(ALL_BUFFERS_BYTES / MAX(facts->n_vcpus, 1), MIN_BUFFER_BYTES, MAX_BUFFER_BYTES) *
            ceil((double)usual_rate_hz(facts) / RATE_HZ),
        MIN_BUFFER_BYTES);
}

static double usual_ticks(const struct vt_vm_facts *facts, int64_t length_ns)
{
    return BUSY_VCPUS * usual_rate_hz(facts) * (length_ns / 1e9);
}

static uint64_t backlog_bytes(const struct vt_vm_facts *facts)
{
    return MAX(usual_ticks(facts, LONGEST_NS) * vt_method_sample.held_sample_bytes,
               VT_PLAN_MIN_BACKLOG_BYTES);
}

uint64_t vt_sampling_memory_bytes(const struct vt_tenant *tenant)
{
    const struct vt_vm_facts *facts = &tenant->facts;
    const struct vt_sampling *sampling = &tenant->spending.sampling;
    bool has_round = facts->phase != VT_PHASE_IDLE;
    unsigned n_vcpus = MAX(facts->n_vcpus, 1);
    struct vt_request round = {
        .method = VT_METHOD_SAMPLE,
        .buffer_bytes = has_round ? sampling->buffer_bytes : buffer_bytes(facts),
        .backlog_bytes = has_round ? sampling->backlog_bytes : backlog_bytes(facts),
        .events_bytes = VT_PLAN_MIN_EVENTS_BYTES};

    return vt_method_sample.memory_bytes(&round, n_vcpus, 0) +
           n_vcpus * (round.events_bytes + VT_PERF_PAGE_BYTES) +
           vt_work_plan(&round, n_vcpus).counted_bytes;
}

static double most_stretch(const struct vt_limits *limits)
{
    return CLAMP((double)LONGEST_NS / limits->round_ns, 1, MAX_STRETCH);
}

static double affordable_hz(const struct vt_tenant *tenant)
{
    return VT_TRACING_PART * tenant->facts.overhead / vt_spending_tick_rate(&tenant->spending, 1);
}

/* Half of what is affordable, since the cost of a tick varies. */
static unsigned choose_rate_hz(const struct vt_tenant *tenant)
{
    const struct vt_sampling *sampling = &tenant->spending.sampling;
    double rate_hz =
        usual_rate_hz(&tenant->facts) * BUSY_VCPUS / MAX(busy_vcpus(&tenant->facts), BUSY_VCPUS);

    rate_hz *= MIN(sampling->most_stretch / sampling->thrift, 1);
    return MAX(lround(MIN(rate_hz, affordable_hz(tenant) / 2)), 1);
}

static void begin(const struct vt_sampling_slot *slot, struct vt_tenant *tenant,
                  struct totals *totals)
{
    struct vt_spending *spending = &tenant->spending;
    struct vt_sampling *sampling = &spending->sampling;
    int64_t round_ns = slot->limits->round_ns;
    double crowding = (double)totals->n_chosen * HOST_INTERVAL_NS / round_ns;

    sampling->most_stretch =
        CLAMP((sampling->reach_ns ?: INFINITY) / round_ns, 1, most_stretch(slot->limits));
    sampling->thrift = MAX(sampling->thrift, CLAMP(crowding, 1, sampling->most_stretch));

    double stretch = MIN(sampling->thrift, sampling->most_stretch);

    sampling->length_ns = stretch * round_ns;
    sampling->allowed_bytes = stretch * ALLOWED_BYTES * usual_rate_hz(&tenant->facts) / RATE_HZ;
    sampling->allowed_cpu_ns = CPU_PART * tenant->facts.overhead * sampling->length_ns;
    sampling->rate_hz = choose_rate_hz(tenant);
    sampling->buffer_bytes = buffer_bytes(&tenant->facts);
    sampling->backlog_bytes = backlog_bytes(&tenant->facts);
    sampling->waited_ns = spending->round_ns = 0;
    spending->debt_ns += sampling->cpu_ns;
    spending->first_vcpu = 0;
    spending->n_chosen = tenant->facts.n_vcpus;
    spending->events_bytes = VT_PLAN_MIN_EVENTS_BYTES;
    tenant->facts.n_ticks = 0;
    tenant->slot_plan.action = VT_ACTION_BEGIN;
    tenant->slot_plan.bound = VT_BOUND_NONE;
    totals->used_bytes += vt_sampling_memory_bytes(tenant);
    totals->n_rounds++;
    totals->n_preparing++;
}

static enum vt_bound why_no_round(const struct vt_sampling_slot *slot,
                                  const struct vt_tenant *tenant)
{
    const struct vt_spending *spending = &tenant->spending;
    double overhead = tenant->facts.overhead;
    double longest_ns = most_stretch(slot->limits) * slot->limits->round_ns;

    if (slot->facts->request_waits)
        return VT_BOUND_REQUEST;
    if (affordable_hz(tenant) < 1 || spending->debt_ns > CREDIT_ROUNDS * overhead * longest_ns ||
        spending->tracing.sum + spending->reserved_ns >= VT_TRACING_PART * overhead * VT_MINUTE_NS)
        return VT_BOUND_OVERHEAD;
    if (slot->spending->sampled_debt_bytes >
        slot->limits->store_bytes_per_s * slot->limits->round_ns / 1e9)
        return VT_BOUND_STORE_RATE;
    return vt_sampling_memory_bytes(tenant) > slot->limit_bytes ? VT_BOUND_MEMORY : VT_BOUND_TURN;
}

static bool waits(const struct vt_tenant *tenant)
{
    return tenant->spending.sampling.is_chosen && tenant->facts.is_profiled &&
           tenant->facts.n_vcpus && tenant->facts.phase == VT_PHASE_IDLE;
}

static struct vt_tenant *next_in_line(const struct vt_sampling_slot *slot)
{
    struct vt_tenant *first = NULL;

    for (size_t i = 0; i < slot->n_tenants; i++) {
        struct vt_tenant *it = slot->tenants[i];

        if (waits(it) && it->slot_plan.bound == VT_BOUND_TURN &&
            (!first || it->spending.sampling.waited_ns > first->spending.sampling.waited_ns))
            first = it;
    }
    return first;
}

/* The processes of the rounds that run have taken their part of the available memory already. */
static bool has_room(const struct vt_sampling_slot *slot, const struct vt_tenant *tenant,
                     const struct totals *totals)
{
    uint64_t resident_bytes = totals->n_rounds * RESIDENT_BYTES;

    return totals->used_bytes + vt_sampling_memory_bytes(tenant) <=
               MIN(slot->limit_bytes, slot->room_bytes) &&
           (!slot->facts->total_bytes ||
            resident_bytes <= (slot->facts->free_bytes + resident_bytes) / FREE_PART);
}

/* Nobody passes one that waits for memory, which would then never come free. */
static void begin_rounds(const struct vt_sampling_slot *slot, struct totals *totals)
{
    struct vt_tenant *next;

    for (size_t i = 0; i < slot->n_tenants; i++) {
        struct vt_tenant *it = slot->tenants[i];

        if (!waits(it))
            continue;
        it->spending.sampling.waited_ns += slot->length_ns;
        it->slot_plan.bound = why_no_round(slot, it);
    }
    while (totals->n_preparing < MAX_AT_ONCE && (next = next_in_line(slot))) {
        if (!has_room(slot, next, totals)) {
            next->slot_plan.bound = VT_BOUND_MEMORY;
            break;
        }
        begin(slot, next, totals);
    }
}

static bool should_end(const struct vt_sampling_slot *slot, const struct vt_tenant *tenant)
{
    const struct vt_vm_facts *facts = &tenant->facts;
    double most_ticks = TICKS_MARGIN * usual_ticks(facts, MAX(LONGEST_NS, slot->limits->round_ns));

    return tenant->spending.round_ns >= tenant->spending.sampling.length_ns ||
           facts->method == VT_METHOD_PT || facts->n_ticks > most_ticks ||
           tenant->spending.sampling.rate_hz > affordable_hz(tenant);
}

static void end_rounds(const struct vt_sampling_slot *slot, struct totals *totals)
{
    uint64_t staying_bytes = 0;

    for (size_t i = 0; i < slot->n_tenants; i++) {
        struct vt_tenant *it = slot->tenants[i];
        struct vt_spending *spending = &it->spending;

        if (!spending->sampling.is_chosen ||
            (it->facts.phase != VT_PHASE_PREPARING && it->facts.phase != VT_PHASE_READY))
            continue;
        if (it->facts.phase == VT_PHASE_READY) {
            spending->round_ns += slot->length_ns;
            it->slot_plan.share = 1;
        }

        uint64_t bytes = vt_sampling_memory_bytes(it);
        bool is_due = should_end(slot, it) || staying_bytes + bytes > slot->limit_bytes;

        if (!it->facts.is_profiled || (is_due && totals->n_ending < MAX_AT_ONCE)) {
            it->slot_plan.action = VT_ACTION_END;
            totals->n_ending++;
        } else if (!is_due) {
            staying_bytes += bytes;
        }
    }
}

void vt_sampling_plan(const struct vt_sampling_slot *slot)
{
    struct totals totals = {0};

    for (size_t i = 0; i < slot->n_tenants; i++) {
        const struct vt_tenant *it = slot->tenants[i];
        bool is_quick = it->spending.stalled_ns < SLOW_NS;

        if (!it->spending.sampling.is_chosen)
            continue;
        totals.n_chosen += it->facts.is_profiled;
        totals.n_rounds += it->facts.phase != VT_PHASE_IDLE;
        totals.n_preparing += is_quick && it->facts.phase == VT_PHASE_PREPARING;
        totals.n_ending += is_quick && it->facts.phase >= VT_PHASE_CLOSING;
        totals.used_bytes += vt_tenant_memory_bytes(it);
    }
    end_rounds(slot, &totals);
    begin_rounds(slot, &totals);
}

/* Most of a round's CPU time does not depend on its rate, so that only makes it longer. A round
 * that was cut short says nothing of a whole one. */
void vt_sampling_settle(struct vt_spending *spending, struct vt_host_spending *host,
                        const struct vt_outcome *outcome)
{
    struct vt_sampling *sampling = &spending->sampling;

    spending->debt_ns = MAX(spending->debt_ns + outcome->cpu_ns - sampling->cpu_ns, 0);
    sampling->cpu_ns = outcome->cpu_ns;
    host->sampled_debt_bytes += outcome->stored_bytes;
    if (outcome->was_too_long)
        sampling->reach_ns = outcome->traced_ns / 2.0;
    if (!outcome->stored_bytes || spending->round_ns < sampling->length_ns)
        return;
    if (!outcome->was_too_long)
        sampling->reach_ns = MIN(REACH_GROWTH * sampling->reach_ns, LONGEST_NS);

    double by_size =
        sampling->thrift *
        pow((outcome->stored_bytes + DISK_EXTRA_BYTES) / sampling->allowed_bytes, THRIFT_GAIN);
    double by_cpu =
        MIN(sampling->thrift, sampling->most_stretch) * outcome->cpu_ns / sampling->allowed_cpu_ns;

    sampling->thrift = CLAMP(MAX(by_size, MIN(by_cpu, sampling->most_stretch)), 1,
                             RATE_HZ * sampling->most_stretch);
}
