#include "tests/unit/support/tenants.h"

#include <math.h>

#define KIB UINT64_C(1024)
#define STORED_PER_RAW 0.3

static double spread(struct host *host, double least, double most)
{
    return exp(g_rand_double_range(host->random, log(least), log(most)));
}

static bool chance(struct host *host, double probability)
{
    return g_rand_double(host->random) < probability;
}

static void add_tenant(struct host *host, struct tenant *tenant, bool is_pinned)
{
    tenant->it.facts = (struct vt_vm_facts){.is_profiled = true,
                                            .overhead = spread(host, 0.003, 1),
                                            .weight = floor(spread(host, 1, 9)),
                                            .has_own_cpus = is_pinned || chance(host, 0.3),
                                            .n_vcpus = spread(host, 1, MAX_TENANT_VCPUS + 1),
                                            .vcpus = tenant->vcpus};
    tenant->cpu_per_traced = spread(host, 0.1, host->is_predictable ? 2 : 8);
    tenant->cpu_per_round_ns = host->is_predictable ? 0 : spread(host, 1e6, 100e6);
    for (unsigned i = 0; i < tenant->it.facts.n_vcpus; i++) {
        tenant->bytes_per_s[i] = spread(host, 1e4, host->is_predictable ? 60e6 : 450e6);
        tenant->vcpus[i].switches_per_s = spread(host, 1, 50000);
        tenant->vcpus[i].exits_per_s = spread(host, 10, 200000);
    }
}

struct host *host_new(uint32_t seed)
{
    static const unsigned slot_seconds[] = {1, 1, 2, 5};
    struct host *host = g_new0(struct host, 1);

    host->random = g_rand_new_with_seed(seed);

    int64_t slot_ns = slot_seconds[seed % G_N_ELEMENTS(slot_seconds)] * VT_SECOND_NS;
    bool is_pinned = chance(host, 0.2);

    host->limits = (struct vt_limits){.memory_bytes = spread(host, 256 * KIB, 4096 * KIB * KIB),
                                      .store_bytes_per_s = spread(host, 500e3, 500e6),
                                      .slot_ns = slot_ns,
                                      .round_ns = slot_ns * g_rand_int_range(host->random, 3, 13),
                                      .sample = spread(host, 0.002, 0.06),
                                      .model = {spread(host, 0.01, 0.3), spread(host, 500, 20000)}};
    host->spending.random = seed;
    host->slots_per_minute = VT_MINUTE_NS / slot_ns;
    host->is_predictable = chance(host, 0.5);
    host->n_tenants = spread(host, 1, MAX_TENANTS + 1);
    for (unsigned i = 0; i < host->n_tenants; i++) {
        add_tenant(host, &host->tenants[i], is_pinned);
        host->list[i] = &host->tenants[i].it;
    }
    return host;
}

void host_free(struct host *host)
{
    g_rand_free(host->random);
    g_free(host);
}

static void require(struct host *host, bool holds, const char *limit)
{
    host->broken = host->broken ?: holds ? NULL : limit;
}

static void spend(struct host *host, struct last_minute *minute, double amount, double most,
                  const char *limit)
{
    minute->amounts[host->slot % host->slots_per_minute] += amount;
    minute->sum += amount;
    require(host, minute->sum <= most + 100, limit);
}

static void forget_oldest(const struct host *host, struct last_minute *minute)
{
    minute->sum -= minute->amounts[host->slot % host->slots_per_minute];
    minute->amounts[host->slot % host->slots_per_minute] = 0;
}

static double slowdown(const struct host *host, enum vt_mode mode, double switches_per_s)
{
    return host->limits.model.pt_cost +
           (mode == VT_MODE_THREAD) * switches_per_s * host->limits.model.switch_ns * 1e-9;
}

static void trace(struct host *host, struct tenant *tenant)
{
    const struct vt_slot_plan *plan = &tenant->it.slot_plan;
    double most_ns = tenant->it.facts.overhead * VT_MINUTE_NS, switches_per_s = 0, raw_bytes = 0;

    require(host, plan->start_ns >= 0 && plan->start_ns < host->limits.slot_ns, "the slot");
    require(host, !host->facts.request_waits, "a request's turn");
    require(host, (host->facts.request_mode ?: tenant->mode) == tenant->mode, "a request's mode");
    for (unsigned i = 0; i < tenant->it.spending.n_chosen; i++) {
        unsigned vcpu = vt_tenant_chosen(&tenant->it, i);
        double bytes =
            MIN(tenant->bytes_per_s[vcpu] * plan->window_ns / 1e9, plan->buffer_bytes[i]);

        require(host, __builtin_popcountll(plan->buffer_bytes[i]) == 1, "a power of two");
        vt_vcpu_facts_see_trace(&tenant->vcpus[vcpu], ceil(bytes), plan->buffer_bytes[i],
                                plan->window_ns);
        switches_per_s = MAX(switches_per_s, tenant->vcpus[vcpu].switches_per_s);
        tenant->next_buffers_bytes += plan->buffer_bytes[i];
        raw_bytes += bytes;
    }

    double tracing_ns = plan->window_ns * slowdown(host, tenant->mode, switches_per_s);
    double cpu_ns = plan->window_ns * tenant->cpu_per_traced;

    spend(host, &tenant->tracing, tracing_ns, most_ns, "overhead, by tracing");
    if (host->is_predictable) {
        spend(host, &tenant->background, tracing_ns + cpu_ns, most_ns, "overhead");
        spend(host, &host->stored, raw_bytes * STORED_PER_RAW,
              host->limits.store_bytes_per_s * VT_MINUTE_S, "store-rate");
    }
    tenant->outcome.traced_ns += plan->window_ns;
    tenant->outcome.cpu_ns += ceil(cpu_ns);
    tenant->outcome.raw_bytes += raw_bytes;
    tenant->outcome.stored_bytes += ceil(raw_bytes * STORED_PER_RAW);
    tenant->traced_ns += plan->window_ns;
    tenant->cost_ns += tracing_ns;
    tenant->n_windows++;
}

static void begin_round(struct host *host, struct tenant *tenant)
{
    const struct vt_spending *spending = &tenant->it.spending;

    require(host, spending->n_chosen && tenant->it.facts.phase == VT_PHASE_IDLE, "one round");
    require(host, host->spending.mode == VT_MODE_THREAD || tenant->it.facts.has_own_cpus,
            "own CPUs");
    tenant->mode = host->spending.mode;
    tenant->rings_bytes =
        spending->n_chosen * (4 * KIB + spending->events_bytes + 4 * KIB + 64 * KIB);
    tenant->outcome = (struct vt_outcome){.cpu_ns = tenant->cpu_per_round_ns,
                                          .stored_bytes = host->is_predictable ? 0 : 200000,
                                          .drift = -1};
    tenant->it.facts.phase = VT_PHASE_PREPARING;
}

static void carry_out(struct host *host, struct tenant *tenant)
{
    const struct vt_slot_plan *plan = &tenant->it.slot_plan;

    tenant->was_held_back |= plan->bound == VT_BOUND_OVERHEAD || plan->bound == VT_BOUND_PRESSURE ||
                             (plan->bound == VT_BOUND_MEMORY && plan->action == VT_ACTION_WINDOW);
    if (plan->action == VT_ACTION_BEGIN)
        begin_round(host, tenant);
    else if (plan->action == VT_ACTION_WINDOW)
        trace(host, tenant);
    else if (plan->action == VT_ACTION_END)
        tenant->it.facts.phase = VT_PHASE_CLOSING;
}

/* A window may still be open as the next slot is planned. */
static void let_pass(struct host *host, struct tenant *tenant)
{
    struct vt_vm_facts *facts = &tenant->it.facts;
    const struct vt_slot_plan *plan = &tenant->it.slot_plan;

    facts->n_booked = plan->start_ns + plan->window_ns > host->limits.slot_ns;
    facts->booked_bytes = tenant->buffers_bytes = facts->n_booked * tenant->next_buffers_bytes;
    tenant->next_buffers_bytes = 0;
    if (facts->phase == VT_PHASE_IDLE || facts->phase == VT_PHASE_READY || chance(host, 0.2))
        return;
    if (facts->phase == VT_PHASE_STORING) {
        vt_spending_settle(&tenant->it.spending, &host->spending, &tenant->outcome);
        tenant->cost_ns += tenant->outcome.cpu_ns;
        host->stored_bytes += tenant->outcome.stored_bytes;
        tenant->n_rounds++;
    }
    facts->phase = (facts->phase + 1) % (VT_PHASE_STORING + 1);
    tenant->rings_bytes *= facts->phase == VT_PHASE_READY;
}

static uint64_t mapped_bytes(const struct host *host)
{
    uint64_t bytes = host->facts.request_bytes;

    for (const struct tenant *it = host->tenants; it < host->tenants + host->n_tenants; it++)
        bytes += it->rings_bytes + MAX(it->buffers_bytes, it->next_buffers_bytes);
    return bytes;
}

static unsigned modes_in_use(const struct host *host)
{
    unsigned modes = 0;

    for (const struct tenant *it = host->tenants; it < host->tenants + host->n_tenants; it++)
        modes |= it->rings_bytes ? it->mode : 0;
    return modes;
}

void host_run_slot(struct host *host)
{
    vt_planner_plan(&host->limits, &host->facts, &host->spending, host->list, host->n_tenants,
                    host->clock_ns);
    for (unsigned i = 0; i < host->n_tenants; i++)
        carry_out(host, &host->tenants[i]);
    require(host, mapped_bytes(host) <= host->limits.memory_bytes, "memory");
    require(host,
            (modes_in_use(host) | host->facts.request_mode) != (VT_MODE_THREAD | VT_MODE_CORE),
            "one mode");
    host->slot++;
    host->clock_ns += host->limits.slot_ns;
    forget_oldest(host, &host->stored);
    for (unsigned i = 0; i < host->n_tenants; i++) {
        let_pass(host, &host->tenants[i]);
        forget_oldest(host, &host->tenants[i].tracing);
        forget_oldest(host, &host->tenants[i].background);
    }
}

static void drop_round(struct tenant *tenant)
{
    tenant->rings_bytes = tenant->buffers_bytes = 0;
    tenant->it.facts.booked_bytes = tenant->it.facts.n_booked = 0;
    tenant->it.facts.phase = VT_PHASE_IDLE;
}

static void request(struct host *host)
{
    struct tenant *tenant = &host->tenants[g_rand_int_range(host->random, 0, host->n_tenants)];
    enum vt_mode mode = chance(host, 0.5) ? VT_MODE_THREAD : VT_MODE_CORE;
    double switches_per_s = tenant->vcpus[0].switches_per_s, overhead = tenant->it.facts.overhead;
    double rate = vt_model_rate(&host->limits.model, mode, switches_per_s);
    uint64_t window_ns = spread(host, 1e8, 60e9);

    if (!vt_spending_admit(&tenant->it.spending, overhead, rate, window_ns, "it", NULL))
        return;
    vt_spending_charge_tracing(&tenant->it.spending, vt_request_cost_ns(rate, window_ns));
    spend(host, &tenant->tracing, window_ns * slowdown(host, mode, switches_per_s),
          overhead * VT_MINUTE_NS, "overhead, by a request");
    tenant->it.spending.request_debt_ns += window_ns * tenant->cpu_per_traced / 100;
    host->facts.request_mode = mode;
    host->facts.request_bytes = host->limits.memory_bytes * g_rand_double(host->random);
    for (struct tenant *it = host->tenants; it < host->tenants + host->n_tenants; it++)
        if (it->mode != mode || mapped_bytes(host) > host->limits.memory_bytes)
            drop_round(it);
}

static void restart(struct host *host)
{
    struct vt_host_spending spending = {.debt_bytes = host->spending.debt_bytes,
                                        .random = host->slot};

    vt_sliding_sum_charge(&spending.stored, host->spending.stored.sum);
    host->spending = spending;
    for (struct tenant *it = host->tenants; it < host->tenants + host->n_tenants; it++) {
        struct vt_balance balance = vt_spending_balance(&it->it.spending);

        drop_round(it);
        vt_spending_restore(&it->it.spending, &balance);
        for (unsigned i = 0; i < it->it.facts.n_vcpus; i++)
            it->vcpus[i].trace_bytes_per_s = it->vcpus[i].peak_bytes_per_s = 0;
    }
}

void host_disturb(struct host *host)
{
    struct tenant *tenant = &host->tenants[g_rand_int_range(host->random, 0, host->n_tenants)];

    host->facts.request_waits = chance(host, 0.05);
    if (chance(host, 0.2))
        host->facts.request_bytes = host->facts.request_mode = VT_MODE_AUTO;
    if (chance(host, 0.1) && !host->facts.request_mode)
        request(host);
    if (chance(host, 0.1))
        host->clock_ns += (chance(host, 0.7) ? 1 : -1) * spread(host, 1e8, 1e15);
    if (chance(host, 0.03))
        restart(host);
    if (chance(host, 0.03))
        host->facts.cpu_stall = chance(host, 0.5);
    if (chance(host, 0.03))
        tenant->vcpus[0].waiting = g_rand_double(host->random);
    if (chance(host, 0.03))
        tenant->it.facts.is_profiled = !tenant->it.facts.is_profiled;
}

void host_calm_down(struct host *host)
{
    host->facts = (struct vt_host_facts){0};
    for (struct tenant *it = host->tenants; it < host->tenants + host->n_tenants; it++) {
        it->it.facts.is_profiled = true;
        it->traced_ns = it->vcpus[0].waiting = it->n_rounds = it->n_windows = 0;
        it->was_held_back = false;
    }
}
