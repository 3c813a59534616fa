#include "host/budget/planner.h"
#include "tests/unit/support/tenants.h"
#include "tests/unit/unit.h"

#define HOSTS 10000
#define DISTURBED_SLOTS 100
#define PATIENCE_SLOTS 100000

/* Until each tenant has had so many rounds with windows. */
static bool run_until_served(struct host *host, unsigned n_rounds)
{
    for (unsigned i = 0, end = host->slot + PATIENCE_SLOTS; i < host->n_tenants; i++) {
        const struct tenant *it = &host->tenants[i];
        unsigned wanted = it->was_held_back ? 1 : n_rounds;

        for (; it->n_rounds < wanted || it->n_windows < wanted; host_run_slot(host)) {
            wanted = it->was_held_back ? 1 : n_rounds;
            if (host->slot == end)
                return false;
        }
    }
    return true;
}

/* 1 if it is of fewer than two. */
static double jains_index(const struct host *host, unsigned *n_compared)
{
    double sum = 0, squares = 0, count = 0;

    for (const struct tenant *it = host->tenants; it < host->tenants + host->n_tenants; it++) {
        double got = it->was_held_back ? 0 : it->traced_ns / it->it.facts.weight;

        sum += got;
        squares += got * got;
        count += !it->was_held_back;
    }
    *n_compared += count > 1;
    return count > 1 ? sum * sum / (count * squares) : 1;
}

/* What could not be foreseen is paid for later. */
static bool is_within_limits_in_the_long_run(const struct host *host)
{
    double time_ns = (double)host->slot * host->limits.slot_ns + VT_MINUTE_NS;

    for (const struct tenant *it = host->tenants; it < host->tenants + host->n_tenants; it++)
        if (it->cost_ns - it->it.spending.debt_ns > it->it.facts.overhead * time_ns)
            return false;
    return host->stored_bytes - host->spending.debt_bytes <=
           host->limits.store_bytes_per_s * time_ns / 1e9;
}

static void check_host(uint32_t seed, unsigned *n_compared)
{
    g_autoptr(random_host) host = host_new(seed);

    for (int slot = 0; slot < DISTURBED_SLOTS; slot++) {
        host_disturb(host);
        host_run_slot(host);
    }
    host_calm_down(host);
    for (int slot = 0; slot < 30; slot++)
        host_run_slot(host);
    host_calm_down(host);

    bool is_served = run_until_served(host, 15);
    double index = jains_index(host, n_compared);

    if (host->broken || !is_served || index < 0.95 || !is_within_limits_in_the_long_run(host))
        ck_abort_msg("host %u, slot %u: broke %s; all served: %d; Jain's index %.3f", seed,
                     host->slot, host->broken ?: "no limit of a minute", is_served, index);
}

START_TEST(random_hosts_keep_their_limits_and_weights)
{
    unsigned n_compared = 0;

    for (uint32_t seed = 0; seed < HOSTS; seed++)
        check_host(seed, &n_compared);
    ck_assert_uint_gt(n_compared, HOSTS / 4);
}
END_TEST

/* One VM, which nothing but its weight holds back, and which is in a round. */
static struct host *new_roomy_host(void)
{
    struct host *host = host_new(0);

    host->limits = (struct vt_limits){1u << 30, 1e9,          VT_SECOND_NS, 1000000 * VT_SECOND_NS,
                                      0.05,     {0.05, 10000}};
    host->n_tenants = host->tenants->it.facts.overhead = host->tenants->it.facts.weight = 1;
    while (!host->tenants->n_windows)
        host_run_slot(host);
    return host;
}

static int64_t next_window_ns(struct host *host)
{
    host_run_slot(host);
    return host->tenants->it.slot_plan.window_ns;
}

START_TEST(a_plan_is_worth_one_slot_at_most)
{
    g_autoptr(random_host) host = new_roomy_host();

    ck_assert_int_eq(next_window_ns(host), 50000000);
    host->clock_ns = INT64_MAX / 2;
    ck_assert_int_eq(next_window_ns(host), 50000000);
    host->clock_ns -= VT_SECOND_NS * 9 / 10;
    ck_assert_int_eq(next_window_ns(host), 5000000);
    host->clock_ns = INT64_MIN;
    ck_assert_int_eq(next_window_ns(host), 0);
}
END_TEST

START_TEST(each_kind_of_pressure_tells_in_the_next_plan)
{
    for (int kind = 0; kind < 5; kind++) {
        g_autoptr(random_host) host = new_roomy_host();

        host->facts.cpu_stall = kind == 0;
        host->facts.memory_stall = kind == 1;
        host->facts.total_bytes = UINT64_C(1) << 40;
        host->facts.free_bytes = host->facts.total_bytes / (kind == 2 ? 50 : 2);
        host->tenants->vcpus->waiting = kind == 3;
        host->tenants->vcpus->throttled = kind == 4;
        ck_assert_int_eq(next_window_ns(host), kind ? 6250000 : 25000000);
        ck_assert_int_eq(host->tenants->it.slot_plan.bound, VT_BOUND_PRESSURE);
    }
}
END_TEST

START_TEST(work_in_step_with_the_slots_is_seen_wherever_it_lies)
{
    g_autoptr(random_host) host = new_roomy_host();
    const struct vt_slot_plan *plan = &host->tenants->it.slot_plan;
    unsigned hits[10] = {0};

    for (int slot = 0; slot < 20000; slot++) {
        host_run_slot(host);
        for (int i = 0; i < 10; i++)
            hits[i] += (i * VT_SECOND_NS / 10 - plan->start_ns + VT_SECOND_NS) % VT_SECOND_NS <
                       plan->window_ns;
    }
    for (int i = 0; i < 10; i++)
        ck_assert_double_eq_tol(hits[i], 1000, 120);
}
END_TEST

START_TEST(a_steady_profile_gets_less_and_a_shifting_one_more)
{
    g_autoptr(random_host) host = new_roomy_host();
    struct vt_outcome outcome = {1000, 1000, 1000, 1000, 0.01, false};

    for (int round = 0; round < 10; round++)
        vt_spending_settle(&host->tenants->it.spending, &host->spending, &outcome);
    ck_assert_int_eq(next_window_ns(host), 25000000);
    outcome.drift = 0.5;
    vt_spending_settle(&host->tenants->it.spending, &host->spending, &outcome);
    host_run_slot(host);
    ck_assert_double_eq(host->tenants->it.slot_plan.share, 0.1);
}
END_TEST

START_TEST(a_refusal_says_what_would_fit)
{
    struct vt_spending spending = {.reserved_ns = 50000000};
    g_autoptr(GError) error = NULL;

    vt_spending_charge_tracing(&spending, 100000000);
    ck_assert(!vt_spending_admit(&spending, 0.01, 0.07, 20 * VT_SECOND_NS, "the VM", &error));
    ck_assert_ptr_nonnull(strstr(error->message, "--for 6.4"));
    ck_assert_ptr_nonnull(strstr(error->message, "raised to 2.6%"));
    ck_assert(vt_spending_admit(&spending, 0.01, 0.07, 6.4e9, "", NULL));
    ck_assert(vt_spending_admit(&spending, 0.026, 0.07, 20 * VT_SECOND_NS, "", NULL));
}
END_TEST

START_TEST(the_cpu_time_of_requests_is_paid_for_while_profiling_goes_on)
{
    g_autoptr(random_host) host = new_roomy_host();
    struct tenant *tenant = host->tenants;
    double asked_ns = 0;

    tenant->it.facts.overhead = 0.01;
    for (int slot = 0; slot < 36000; slot++) {
        if (slot % 10 == 0 &&
            vt_spending_admit(&tenant->it.spending, 0.01, 0.05, 1e8, "it", NULL)) {
            vt_spending_charge_tracing(&tenant->it.spending, 5e6);
            tenant->it.spending.request_debt_ns += 2 * VT_SECOND_NS;
            asked_ns += 2e9;
        }
        host_run_slot(host);
    }
    ck_assert_double_gt(asked_ns, 0.004 * 36000e9);
    ck_assert_double_lt(asked_ns + tenant->cost_ns, 0.01 * (36000e9 + 3600e9));
    ck_assert_uint_gt(tenant->n_windows, 20000);
}
END_TEST

Suite *vt_test_suite(void)
{
    return VT_SUITE("planner", random_hosts_keep_their_limits_and_weights,
                    a_plan_is_worth_one_slot_at_most, each_kind_of_pressure_tells_in_the_next_plan,
                    work_in_step_with_the_slots_is_seen_wherever_it_lies,
                    a_steady_profile_gets_less_and_a_shifting_one_more,
                    a_refusal_says_what_would_fit,
                    the_cpu_time_of_requests_is_paid_for_while_profiling_goes_on);
}
