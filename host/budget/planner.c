#include "host/budget/planner.h"

#include "host/budget/buffers.h"
#include "host/budget/sampling.h"

#include <math.h>

#define MAX_SHARE 0.5
#define MAX_BOOKED 2

/* Our CPU time for each traced nanosecond of a vCPU, until a round has shown it. */
#define GUESSED_CPU_PER_TRACED 2

/* What rounds have cost never pushes a share below this. They come more seldom instead. */
#define FLOOR_SHARE 0.001

/* A round is this many times shorter if a VM that has had less is waiting. It is as much longer if
 * only others are, or until it has had a window. */
#define ROUND_FACTOR 3

/* A window is shortened if it is expected to bring more than this many times its buffer. */
#define OVERRUN 2

/* A VM that is a quarter of this ahead begins no round. The rest is for what its last round adds,
 * which may be a long one and at a higher level, since a greater lead is forgotten. */
#define MAX_LEAD_ROUNDS 8
#define RISE_ROUNDS 2

#define LOW_FREE_SHARE 0.03
#define FREE_PART 8

const char *const vt_bound_names[] = {NULL,     "pressure", "overhead", "store-rate",
                                      "memory", "turn",     "mode",     "request"};

struct slot {
    const struct vt_limits *limits;
    const struct vt_host_facts *facts;
    struct vt_host_spending *spending;
    struct vt_tenant *const *tenants;
    size_t n_tenants;

    int64_t length_ns;
    uint64_t all_bytes;                 /* for the rounds of both methods */
    uint64_t sampled_bytes, kept_bytes; /* that samples hold, and that they need */
    bool has_pt_only;
    uint64_t limit_bytes, used_bytes; /* these, and all that follows, are of rounds with PT */
    struct vt_tenant *rounds[VT_MAX_ROUNDS];
    size_t n_rounds, n_holding;
    const struct vt_tenant *waiting; /* the first in line, which has got no round */
};

/* SplitMix64. */
static double next_random(struct vt_host_spending *spending)
{
    uint64_t x = spending->random += UINT64_C(0x9e3779b97f4a7c15);

    x = (x ^ x >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    x = (x ^ x >> 27) * UINT64_C(0x94d049bb133111eb);
    return ((x ^ x >> 31) >> 11) * 0x1p-53;
}

/* A busy host nearly always has some task waiting, so that alone only halves the share. */
static double strain_of(const struct vt_host_facts *host, const struct vt_vm_facts *vm)
{
    double strain = host->free_bytes < LOW_FREE_SHARE * host->total_bytes
                        ? 1
                        : MAX(host->cpu_stall / 2, 4 * host->memory_stall);

    for (unsigned i = 0; i < vm->n_vcpus; i++)
        strain = MAX(strain, MAX(vm->vcpus[i].waiting, 2 * vm->vcpus[i].throttled));
    return MIN(strain, 1);
}

static int64_t room_ns(const struct vt_tenant *tenant, const struct vt_sliding_sum *minute,
                       double part)
{
    return (int64_t)(part * tenant->facts.overhead * VT_MINUTE_NS) - minute->sum -
           tenant->spending.reserved_ns;
}

static int64_t store_room_bytes(const struct slot *slot)
{
    return (int64_t)(slot->limits->store_bytes_per_s * VT_MINUTE_S) - slot->spending->stored.sum;
}

static int64_t pay(int64_t *debt, struct vt_sliding_sum *minute, double pace, int64_t room)
{
    int64_t paid = MAX(MIN(MIN(*debt, (int64_t)pace), room), 0);

    *debt -= paid;
    vt_sliding_sum_charge(minute, paid);
    return paid;
}

/* What is left for profiling while requests are being paid for. */
static double own_overhead(const struct vt_tenant *tenant)
{
    return tenant->facts.overhead / (tenant->spending.request_debt_ns ? 2 : 1);
}

static bool is_sampled(const struct vt_tenant *tenant)
{
    return tenant->spending.sampling.is_chosen;
}

static bool may_trace(const struct slot *slot, const struct vt_tenant *tenant)
{
    return tenant->facts.is_profiled &&
           (tenant->facts.method == VT_METHOD_PT ||
            (tenant->facts.method == VT_METHOD_AUTO && !slot->facts->lacks_pt));
}

static bool is_idle(const struct vt_tenant *tenant)
{
    return tenant->facts.is_profiled && tenant->facts.n_vcpus &&
           tenant->facts.phase == VT_PHASE_IDLE;
}

static void open_spending(struct slot *slot, struct vt_tenant *tenant)
{
    struct vt_spending *spending = &tenant->spending;
    int64_t paid_ns = 0;

    vt_sliding_sum_age(&spending->spent, slot->length_ns);
    vt_sliding_sum_age(&spending->tracing, slot->length_ns);
    if (is_idle(tenant) && tenant->facts.method == VT_METHOD_PT)
        spending->sampling.is_chosen = false;
    if (is_idle(tenant) && !may_trace(slot, tenant))
        spending->sampling.is_chosen = true;
    if (tenant->facts.phase == VT_PHASE_IDLE || is_sampled(tenant))
        paid_ns = pay(&spending->debt_ns, &spending->spent, own_overhead(tenant) * slot->length_ns,
                      room_ns(tenant, &spending->spent, 1));
    pay(&spending->request_debt_ns, &spending->spent,
        tenant->facts.overhead * slot->length_ns / (tenant->facts.is_profiled || paid_ns ? 2 : 1),
        room_ns(tenant, &spending->spent, 1));
    if (tenant->facts.is_profiled)
        vt_backoff_update(&spending->backoff, strain_of(slot->facts, &tenant->facts));
    spending->stalled_ns =
        tenant->facts.phase == VT_PHASE_IDLE || tenant->facts.phase == VT_PHASE_READY
            ? 0
            : spending->stalled_ns + slot->length_ns;
    tenant->slot_plan.action = VT_ACTION_NONE;
    tenant->slot_plan.bound = VT_BOUND_NONE;
    tenant->slot_plan.share = tenant->slot_plan.window_ns = 0;
    if (is_sampled(tenant)) {
        slot->sampled_bytes += vt_tenant_memory_bytes(tenant);
        return;
    }
    if (tenant->facts.phase != VT_PHASE_IDLE && slot->n_rounds < VT_MAX_ROUNDS)
        slot->rounds[slot->n_rounds++] = tenant;
    slot->used_bytes += vt_tenant_memory_bytes(tenant);
    slot->n_holding += vt_tenant_memory_bytes(tenant) > 0;
}

static uint64_t less(uint64_t bytes, uint64_t taken_bytes)
{
    return bytes - MIN(taken_bytes, bytes);
}

/* PT leaves room for each VM that is sampled, between its rounds too. But VMs that can have only PT
 * keep half. */
static uint64_t limit_of_pt(const struct slot *slot, uint64_t sampled_bytes)
{
    return less(slot->all_bytes,
                slot->has_pt_only ? MIN(sampled_bytes, slot->all_bytes / 2) : sampled_bytes);
}

static void set_memory_limit(struct slot *slot)
{
    const struct vt_host_facts *facts = slot->facts;

    slot->all_bytes = less(slot->limits->memory_bytes, facts->request_bytes);
    if (facts->total_bytes)
        slot->all_bytes =
            MIN(slot->all_bytes,
                MAX((facts->free_bytes + slot->used_bytes + slot->sampled_bytes) / FREE_PART,
                    1u << 20));
    for (size_t i = 0; i < slot->n_tenants; i++) {
        const struct vt_tenant *it = slot->tenants[i];

        slot->has_pt_only |= it->facts.is_profiled && it->facts.method == VT_METHOD_PT;
        if (it->facts.is_profiled && is_sampled(it))
            slot->kept_bytes += vt_sampling_memory_bytes(it);
    }
    slot->limit_bytes = limit_of_pt(slot, slot->kept_bytes);
}

/* Beside what samples hold now, which for a while can be more than their part. */
static uint64_t spare_bytes(const struct slot *slot, uint64_t limit_bytes)
{
    return less(MIN(limit_bytes, less(slot->all_bytes, slot->sampled_bytes)), slot->used_bytes);
}

/* Core mode costs nothing for a switch, but it is the host's one mode while it is in use. */
static void choose_mode(const struct slot *slot)
{
    if (slot->n_holding)
        return;
    slot->spending->mode = slot->facts->request_mode ?: VT_MODE_CORE;
    for (size_t i = 0; !slot->facts->request_mode && i < slot->n_tenants; i++)
        if (may_trace(slot, slot->tenants[i]) && !slot->tenants[i]->facts.has_own_cpus)
            slot->spending->mode = VT_MODE_THREAD;
}

static bool has_mode(const struct slot *slot, const struct vt_tenant *tenant)
{
    return (!slot->facts->request_mode || slot->facts->request_mode == slot->spending->mode) &&
           (slot->spending->mode == VT_MODE_THREAD || tenant->facts.has_own_cpus);
}

static double wanted_share(const struct slot *slot, const struct vt_tenant *tenant)
{
    double calm = slot->limits->sample * tenant->facts.weight * (tenant->spending.interest ?: 1);

    return MIN(calm, MAX_SHARE) * vt_backoff_factor(&tenant->spending.backoff);
}

/* One slow vCPU can hold up the others, so the VM is charged as its worst is slowed. */
static double tracing_rate(const struct slot *slot, const struct vt_tenant *tenant)
{
    double switches_per_s = 0;

    for (unsigned i = 0; i < tenant->spending.n_chosen; i++)
        switches_per_s =
            MAX(switches_per_s, tenant->facts.vcpus[vt_tenant_chosen(tenant, i)].switches_per_s);
    return vt_model_rate(&slot->limits->model, slot->spending->mode, switches_per_s);
}

static double cpu_rate(const struct vt_tenant *tenant)
{
    return MIN(tenant->spending.cpu_per_traced ?: GUESSED_CPU_PER_TRACED,
               tenant->facts.overhead / FLOOR_SHARE);
}

static double stored_per_ns(const struct vt_tenant *tenant)
{
    double raw_per_s = 0;

    for (unsigned i = 0; i < tenant->spending.n_chosen; i++)
        raw_per_s += vt_buffers_rate(tenant, i);
    return raw_per_s / 1e9 * (tenant->spending.stored_per_raw ?: 1);
}

/* Pressure lowers this too, or it would not be felt by a VM that its overhead holds back. */
static double affordable_share(const struct slot *slot, const struct vt_tenant *tenant)
{
    double rate = tracing_rate(slot, tenant);

    return own_overhead(tenant) * MIN(VT_TRACING_PART / rate, 1 / (rate + cpu_rate(tenant))) *
           vt_backoff_factor(&tenant->spending.backoff);
}

static double own_share(const struct slot *slot, const struct vt_tenant *tenant)
{
    return MIN(wanted_share(slot, tenant), affordable_share(slot, tenant));
}

static uint64_t wanted_bytes(const struct slot *slot, const struct vt_tenant *tenant)
{
    return vt_buffers_wanted_bytes(
        tenant, MAX(own_share(slot, tenant) * slot->limits->slot_ns, VT_MIN_WINDOW_NS));
}

/* What `overhead` pays off while one round lasts. */
static double round_worth_ns(const struct slot *slot, const struct vt_tenant *tenant)
{
    return tenant->facts.overhead * slot->limits->round_ns;
}

/* Whether its `overhead` would give PT too little of the time, or only after a long wait. */
static bool cannot_afford_pt(const struct slot *slot, const struct vt_tenant *tenant)
{
    double switches_per_s = 0;

    for (unsigned i = 0; i < tenant->facts.n_vcpus; i++)
        switches_per_s = MAX(switches_per_s, tenant->facts.vcpus[i].switches_per_s);

    double rate = vt_model_rate(&slot->limits->model, slot->spending->mode, switches_per_s);
    double share =
        tenant->facts.overhead * MIN(VT_TRACING_PART / rate, 1 / (rate + GUESSED_CPU_PER_TRACED));

    return share < FLOOR_SHARE || tenant->spending.debt_ns > round_worth_ns(slot, tenant);
}

/* A round of samples can leave a small debt, and the next would begin before that is paid. */
static enum vt_bound why_no_round(const struct slot *slot, const struct vt_tenant *tenant)
{
    const struct vt_spending *spending = &tenant->spending;

    if (slot->facts->request_waits)
        return VT_BOUND_REQUEST;
    if ((tenant->facts.method == VT_METHOD_AUTO && cannot_afford_pt(slot, tenant)) ||
        (spending->debt_ns && !is_sampled(tenant)) || room_ns(tenant, &spending->spent, 1) <= 0 ||
        room_ns(tenant, &spending->tracing, VT_TRACING_PART) <= 0)
        return VT_BOUND_OVERHEAD;
    if (!has_mode(slot, tenant))
        return VT_BOUND_MODE;
    return slot->spending->debt_bytes ? VT_BOUND_STORE_RATE : VT_BOUND_TURN;
}

/* A short wait for PT is better than a period that has both methods, and so no instructions. */
static bool would_be_unseen(const struct slot *slot, const struct vt_tenant *tenant)
{
    switch (tenant->slot_plan.bound) {
    case VT_BOUND_TURN:
    case VT_BOUND_MEMORY:
        return true;
    case VT_BOUND_OVERHEAD:
        return cannot_afford_pt(slot, tenant);
    case VT_BOUND_STORE_RATE:
        return slot->spending->debt_bytes >
               slot->limits->store_bytes_per_s * slot->limits->round_ns / 1e9;
    default:
        return false;
    }
}

static struct vt_tenant *next_in_line(const struct slot *slot)
{
    struct vt_tenant *first = NULL;

    for (size_t i = 0; i < slot->n_tenants; i++) {
        struct vt_tenant *it = slot->tenants[i];

        if (it->slot_plan.bound == VT_BOUND_TURN &&
            (!first || it->spending.served_ns < first->spending.served_ns))
            first = it;
    }
    return first;
}

static void begin_round(struct slot *slot, struct vt_tenant *tenant)
{
    struct vt_spending *spending = &tenant->spending;

    spending->sampling.is_chosen = false;
    spending->round_ns = spending->n_windows = 0;
    tenant->slot_plan.action = VT_ACTION_BEGIN;
    tenant->slot_plan.round_bytes =
        slot->limits->round_ns *
        MIN(stored_per_ns(tenant) * own_share(slot, tenant), slot->limits->store_bytes_per_s / 1e9);
    tenant->slot_plan.bound = VT_BOUND_NONE;
    slot->used_bytes += vt_buffers_wanted_bytes(tenant, 0);
    slot->rounds[slot->n_rounds++] = tenant;
}

/* How far ahead of the last VM another can be, in the measure of `served_ns`. */
static double max_lead_ns(const struct slot *slot)
{
    return MAX_LEAD_ROUNDS * (slot->spending->level ?: 1) * slot->limits->round_ns;
}

/* While the store is short, it would take from those that are behind. */
static bool is_far_ahead(const struct slot *slot, const struct vt_tenant *tenant)
{
    return slot->spending->level < 1 &&
           tenant->spending.served_ns > slot->spending->served_ns + max_lead_ns(slot) / 4;
}

/* Nobody passes one that waits for memory, which would then never come free. */
static void begin_rounds(struct slot *slot)
{
    uint64_t wanted = 0;
    struct vt_tenant *next;

    for (size_t i = 0; i < slot->n_tenants; i++)
        if (is_idle(slot->tenants[i]) && may_trace(slot, slot->tenants[i]))
            slot->tenants[i]->slot_plan.bound = why_no_round(slot, slot->tenants[i]);
    for (size_t i = 0; i < slot->n_rounds; i++)
        wanted += vt_tenant_memory_bytes(slot->rounds[i]) ? wanted_bytes(slot, slot->rounds[i]) : 0;
    while ((next = next_in_line(slot)) && slot->n_rounds < VT_MAX_ROUNDS &&
           !is_far_ahead(slot, next)) {
        struct vt_spending *spending = &next->spending;
        uint64_t kept_bytes =
            slot->kept_bytes - (is_sampled(next) ? vt_sampling_memory_bytes(next) : 0);
        uint64_t limit_bytes = limit_of_pt(slot, kept_bytes);

        vt_buffers_choose(next, limit_bytes);
        if (!spending->n_chosen ||
            vt_buffers_wanted_bytes(next, 0) > spare_bytes(slot, limit_bytes) ||
            (wanted && wanted + wanted_bytes(slot, next) > limit_bytes)) {
            next->slot_plan.bound = VT_BOUND_MEMORY;
            break;
        }
        spending->first_vcpu = spending->n_chosen < next->facts.n_vcpus
                                   ? next_random(slot->spending) * next->facts.n_vcpus
                                   : 0;
        wanted += wanted_bytes(slot, next);
        slot->kept_bytes = kept_bytes;
        slot->limit_bytes = limit_bytes;
        begin_round(slot, next);
    }
    slot->waiting = next && !is_far_ahead(slot, next) ? next : NULL;
}

/* Nothing need make way for a VM that is sampled instead. */
static void choose_samples(struct slot *slot)
{
    const struct vt_tenant *first = slot->waiting;

    slot->waiting = NULL;
    for (size_t i = 0; i < slot->n_tenants; i++) {
        struct vt_tenant *it = slot->tenants[i];

        if (!is_idle(it) || it->slot_plan.action != VT_ACTION_NONE)
            continue;
        if (it->facts.method == VT_METHOD_AUTO && would_be_unseen(slot, it))
            it->spending.sampling.is_chosen = true;
        else if (it == first)
            slot->waiting = it;
    }
}

/* While one waits for the other mode, none begins: the host must fall quiet to change. */
static bool must_change_mode(const struct slot *slot)
{
    for (size_t i = 0; !slot->facts->request_mode && i < slot->n_tenants; i++)
        if (may_trace(slot, slot->tenants[i]) && !has_mode(slot, slot->tenants[i]))
            return true;
    return false;
}

static int64_t round_length_ns(const struct slot *slot, const struct vt_spending *spending)
{
    int64_t usual_ns = slot->limits->round_ns;

    if (!spending->n_windows)
        return usual_ns * ROUND_FACTOR;
    if (!slot->waiting)
        return usual_ns;
    return slot->waiting->spending.served_ns < spending->served_ns ? usual_ns / ROUND_FACTOR
                                                                   : usual_ns * ROUND_FACTOR;
}

static void end_rounds(const struct slot *slot)
{
    bool all = slot->used_bytes > slot->limit_bytes || must_change_mode(slot);

    for (size_t i = 0; i < slot->n_rounds; i++) {
        struct vt_tenant *it = slot->rounds[i];

        if (it->facts.phase != VT_PHASE_PREPARING && it->facts.phase != VT_PHASE_READY)
            continue;
        if (all || !may_trace(slot, it) || !has_mode(slot, it) ||
            it->spending.round_ns >= round_length_ns(slot, &it->spending))
            it->slot_plan.action = VT_ACTION_END;
        else if (it->facts.phase == VT_PHASE_READY)
            it->spending.round_ns += slot->length_ns;
    }
}

static bool can_trace(const struct vt_tenant *tenant)
{
    return tenant->facts.phase == VT_PHASE_READY && tenant->slot_plan.action == VT_ACTION_NONE;
}

/* The part of its wanted share that each VM can have within the store's rate. It rises only slowly,
 * or a VM would gain by having its round while those with more trace have none. */
static double find_level(const struct slot *slot, double pace_bytes)
{
    double wanted[VT_MAX_ROUNDS], most[VT_MAX_ROUNDS];
    double rise = exp2((double)slot->length_ns / slot->limits->round_ns / RISE_ROUNDS);
    double low = 0, high = MIN((slot->spending->level ?: 1) * rise, 1);

    for (size_t i = 0; i < slot->n_rounds; i++) {
        const struct vt_tenant *it = slot->rounds[i];
        double whole = can_trace(it) ? stored_per_ns(it) * slot->length_ns : 0;

        wanted[i] = whole ? whole * wanted_share(slot, it) : 0;
        most[i] = whole ? whole * affordable_share(slot, it) : 0;
    }
    for (int step = 0; step < 24 && low < high; step++) {
        double level = step ? (low + high) / 2 : high, bytes = 0;

        for (size_t i = 0; i < slot->n_rounds; i++)
            bytes += MIN(level * wanted[i], most[i]);
        *(bytes <= pace_bytes ? &low : &high) = level;
    }
    return low;
}

/* A debt that is soon paid does not cost it its place, but a round that is stuck does. */
static bool has_claim(const struct slot *slot, const struct vt_tenant *tenant)
{
    return tenant->facts.is_profiled && !is_sampled(tenant) &&
           tenant->slot_plan.bound != VT_BOUND_MODE &&
           tenant->spending.stalled_ns < slot->limits->round_ns &&
           tenant->spending.debt_ns < round_worth_ns(slot, tenant);
}

/* Fair queueing: time without a claim earns no credit, and a lead is held against a VM only for a
 * while. */
static void keep_step(const struct slot *slot)
{
    double lead_ns = max_lead_ns(slot);
    double last_ns = INFINITY;

    for (size_t i = 0; i < slot->n_tenants; i++)
        if (has_claim(slot, slot->tenants[i]))
            last_ns = MIN(last_ns, slot->tenants[i]->spending.served_ns);
    if (last_ns < INFINITY)
        slot->spending->served_ns = MAX(slot->spending->served_ns, last_ns);
    last_ns = slot->spending->served_ns;
    for (size_t i = 0; i < slot->n_tenants; i++) {
        double *served_ns = &slot->tenants[i]->spending.served_ns;

        *served_ns = CLAMP(*served_ns, last_ns, last_ns + lead_ns);
    }
}

/* A share that is too small for a window in each slot is saved up. */
static void offer_window(const struct slot *slot, struct vt_tenant *tenant, double level)
{
    struct vt_slot_plan *out = &tenant->slot_plan;
    struct vt_spending *spending = &tenant->spending;
    double fair = level * wanted_share(slot, tenant), affordable = affordable_share(slot, tenant);

    out->share = MIN(fair, affordable);
    out->bound = spending->backoff.level ? VT_BOUND_PRESSURE
                 : affordable < fair     ? VT_BOUND_OVERHEAD
                 : level < 1             ? VT_BOUND_STORE_RATE
                                         : VT_BOUND_NONE;
    spending->owed_ns = MIN(spending->owed_ns, VT_MIN_WINDOW_NS) + out->share * slot->length_ns;
    if (slot->facts->request_waits)
        out->bound = VT_BOUND_REQUEST;
    else if (spending->owed_ns >= VT_MIN_WINDOW_NS && tenant->facts.n_booked < MAX_BOOKED)
        out->window_ns = spending->owed_ns;
}

static void shorten(struct vt_slot_plan *out, double most_ns, enum vt_bound bound)
{
    if (most_ns < out->window_ns) {
        out->window_ns = MAX(most_ns, 0);
        out->bound = bound;
    }
}

/* What was spent in the last minute decides. Opening and closing a window is one switch. */
static void grant_window(const struct slot *slot, struct vt_tenant *tenant)
{
    struct vt_slot_plan *out = &tenant->slot_plan;
    struct vt_spending *spending = &tenant->spending;
    double rate = tracing_rate(slot, tenant), fixed_ns = slot->limits->model.switch_ns;

    for (unsigned i = 0; i < spending->n_chosen; i++)
        shorten(out,
                MAX(OVERRUN * 1e9 * out->buffer_bytes[i] / vt_buffers_rate(tenant, i),
                    VT_MIN_WINDOW_NS),
                VT_BOUND_MEMORY);
    shorten(out, (room_ns(tenant, &spending->tracing, VT_TRACING_PART) - fixed_ns) / rate,
            VT_BOUND_OVERHEAD);
    shorten(out, (room_ns(tenant, &spending->spent, 1) - fixed_ns) / (rate + cpu_rate(tenant)),
            VT_BOUND_OVERHEAD);
    shorten(out, store_room_bytes(slot) / stored_per_ns(tenant), VT_BOUND_STORE_RATE);
    if (out->window_ns < VT_MIN_WINDOW_NS) {
        out->window_ns = 0;
        return;
    }

    int64_t cpu_ns = out->window_ns * cpu_rate(tenant);
    int64_t bytes = out->window_ns * stored_per_ns(tenant);

    out->action = VT_ACTION_WINDOW;
    out->cost_rate = rate;
    out->start_ns = next_random(slot->spending) * slot->limits->slot_ns;
    vt_spending_charge_tracing(spending, out->window_ns * rate + fixed_ns);
    vt_sliding_sum_charge(&spending->spent, cpu_ns);
    vt_sliding_sum_charge(&slot->spending->stored, bytes);
    spending->planned_cpu_ns += cpu_ns;
    spending->planned_bytes += bytes;
    spending->owed_ns = 0;
    spending->n_windows++;
}

static void plan_windows(const struct slot *slot)
{
    double pace = slot->limits->store_bytes_per_s * slot->length_ns / 1e9;

    pace -= pay(&slot->spending->sampled_debt_bytes, &slot->spending->stored,
                slot->n_holding ? pace / 2 : pace, store_room_bytes(slot));

    int64_t paid = pay(&slot->spending->debt_bytes, &slot->spending->stored,
                       slot->n_holding ? pace / 2 : pace, store_room_bytes(slot));
    double level = slot->spending->level = find_level(slot, pace - paid);
    struct vt_tenant *offered[VT_MAX_ROUNDS];
    size_t n_offered = 0;

    /* The first in a list would always get the last of the store's room. */
    for (size_t i = 0, first = next_random(slot->spending) * slot->n_rounds; i < slot->n_rounds;
         i++) {
        struct vt_tenant *it = slot->rounds[(first + i) % slot->n_rounds];

        if (!can_trace(it))
            continue;
        /* By what it was offered, so that one which cannot use that keeps no other waiting. */
        it->spending.served_ns += level * slot->length_ns;
        offer_window(slot, it, level);
        if (it->slot_plan.window_ns)
            offered[n_offered++] = it;
    }
    vt_buffers_share(offered, n_offered, spare_bytes(slot, slot->limit_bytes));
    for (size_t i = 0; i < n_offered; i++)
        grant_window(slot, offered[i]);
}

/* Samples come last, and get what the windows of this slot leave. */
static void plan_samples(const struct slot *slot)
{
    uint64_t traced_bytes = 0;

    for (size_t i = 0; i < slot->n_rounds; i++)
        traced_bytes += vt_buffers_planned_bytes(slot->rounds[i]);
    vt_sampling_plan(&(struct vt_sampling_slot){
        .limits = slot->limits,
        .facts = slot->facts,
        .spending = slot->spending,
        .tenants = slot->tenants,
        .n_tenants = slot->n_tenants,
        .length_ns = slot->length_ns,
        .limit_bytes = slot->has_pt_only ? slot->all_bytes - slot->limit_bytes : slot->all_bytes,
        .room_bytes = less(slot->all_bytes, traced_bytes)});
}

void vt_tenant_settle(struct vt_tenant *tenant, struct vt_host_spending *host,
                      const struct vt_outcome *outcome)
{
    (is_sampled(tenant) ? vt_sampling_settle : vt_spending_settle)(&tenant->spending, host,
                                                                   outcome);
}

void vt_planner_plan(const struct vt_limits *limits, const struct vt_host_facts *facts,
                     struct vt_host_spending *spending, struct vt_tenant *const *tenants,
                     size_t n_tenants, int64_t now_ns)
{
    struct slot slot = {.limits = limits,
                        .facts = facts,
                        .spending = spending,
                        .tenants = tenants,
                        .n_tenants = n_tenants};

    /* Whatever the clock says, a plan is worth one slot at most. */
    if (spending->has_time)
        slot.length_ns = CLAMP((__int128)now_ns - spending->time_ns, 0, limits->slot_ns);
    spending->has_time = true;
    spending->time_ns = now_ns;
    vt_sliding_sum_age(&spending->stored, slot.length_ns);
    for (size_t i = 0; i < n_tenants; i++)
        open_spending(&slot, tenants[i]);
    set_memory_limit(&slot);
    choose_mode(&slot);
    if (!must_change_mode(&slot))
        begin_rounds(&slot);
    choose_samples(&slot);
    end_rounds(&slot);
    keep_step(&slot);
    plan_windows(&slot);
    plan_samples(&slot);
}
