/* The planner's speed on a large host; and, given rates on standard input, what it loses of them
 * beside an equal split of the same memory. A line has one vCPU's bytes per second, window by
 * window. docs/budgets.md has the methods. */

#include "host/budget/planner.h"
#include "tests/bench/target.h"

#include <stdio.h>
#include <time.h>

#define VMS 1000
#define VCPUS 8
#define SLOTS 2000

static const struct vt_limits usual = {512u << 20,        1e15, VT_SECOND_NS,
                                       30 * VT_SECOND_NS, 0.05, {0.05, 10000}};

static double now_ms(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1e3 + now.tv_nsec / 1e6;
}

static int compare_doubles(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void tenant_free(void *tenant)
{
    g_free(((struct vt_tenant *)tenant)->facts.vcpus);
    g_free(tenant);
}

static GPtrArray *new_tenants(unsigned count, unsigned n_vcpus)
{
    GPtrArray *tenants = g_ptr_array_new_with_free_func(tenant_free);

    while (tenants->len < count) {
        struct vt_tenant *it = g_new0(struct vt_tenant, 1);

        it->facts = (struct vt_vm_facts){.is_profiled = true,
                                         .overhead = 1,
                                         .weight = 1,
                                         .n_vcpus = n_vcpus,
                                         .vcpus = g_new0(struct vt_vcpu_facts, n_vcpus)};
        g_ptr_array_add(tenants, it);
    }
    return tenants;
}

static void time_plans(void)
{
    g_autoptr(GPtrArray) tenants = new_tenants(VMS, VCPUS);
    struct vt_host_spending spending = {0};
    static double times_ms[SLOTS];
    unsigned n_windows = 0;

    for (unsigned i = 0; i < VMS * VCPUS; i++)
        ((struct vt_tenant *)tenants->pdata[i / VCPUS])->facts.vcpus[i % VCPUS].trace_bytes_per_s =
            1e5 * (1 << i % 9);
    for (int slot = 0; slot < SLOTS; slot++) {
        double began_ms = now_ms();

        vt_planner_plan(&usual, &(struct vt_host_facts){0}, &spending, (void *)tenants->pdata, VMS,
                        slot * VT_SECOND_NS);
        times_ms[slot] = now_ms() - began_ms;
        for (unsigned i = 0; i < VMS; i++) {
            struct vt_tenant *it = tenants->pdata[i];

            n_windows += it->slot_plan.action == VT_ACTION_WINDOW;
            if (it->slot_plan.action)
                it->facts.phase =
                    it->slot_plan.action == VT_ACTION_END ? VT_PHASE_IDLE : VT_PHASE_READY;
        }
    }
    qsort(times_ms, SLOTS, sizeof *times_ms, compare_doubles);
    printf("A plan for %d VMs with %d vCPUs has %.1f windows.\n", VMS, VMS * VCPUS,
           (double)n_windows / SLOTS);
    bench_target("A plan for " G_STRINGIFY(VMS) " VMs", "under 5 ms", times_ms[SLOTS - 1] < 5,
                 "%.3f ms, at most %.3f", times_ms[SLOTS / 2], times_ms[SLOTS - 1]);
}

/* Each VM has a round throughout, and so the same windows are wanted of both. What the planner
 * takes off a window counts as lost. */
static void replay(const GPtrArray *series, uint64_t each_bytes)
{
    g_autoptr(GPtrArray) tenants = new_tenants(series->len, 1);
    struct vt_host_spending spending = {.mode = VT_MODE_THREAD, .has_time = true};
    struct vt_limits limits = usual;
    double window_s = limits.sample, wanted = 0, ours = 0, equal = 0;

    limits.round_ns *= SLOTS;
    limits.memory_bytes =
        series->len * (each_bytes + VT_PLAN_MIN_EVENTS_BYTES + VT_PLAN_VCPU_EXTRA_BYTES);
    for (unsigned i = 0; i < tenants->len; i++) {
        struct vt_tenant *it = tenants->pdata[i];

        it->facts.phase = VT_PHASE_READY;
        it->spending =
            (struct vt_spending){.n_chosen = 1, .events_bytes = VT_PLAN_MIN_EVENTS_BYTES};
    }
    for (int slot = 1; slot <= SLOTS; slot++) {
        vt_planner_plan(&limits, &(struct vt_host_facts){0}, &spending, (void *)tenants->pdata,
                        tenants->len, slot * VT_SECOND_NS);
        for (unsigned i = 0; i < tenants->len; i++) {
            struct vt_tenant *it = tenants->pdata[i];
            const struct vt_slot_plan *plan = &it->slot_plan;
            char **rates = series->pdata[i];
            double rate = g_ascii_strtod(rates[slot % g_strv_length(rates)], NULL);
            double kept = MIN(rate * plan->window_ns / 1e9, *plan->buffer_bytes);

            if (plan->window_ns)
                vt_vcpu_facts_see_trace(it->facts.vcpus, kept, *plan->buffer_bytes,
                                        plan->window_ns);
            wanted += rate * window_s;
            ours += MAX(rate * window_s - kept, 0);
            equal += MAX(rate * window_s - each_bytes, 0);
        }
    }
    if (!equal)
        return;
    printf("%7" G_GUINT64_FORMAT "K %9.2f %12.2f%% %12.2f%% %8.3f\n", each_bytes >> 10,
           series->len * each_bytes / (wanted / SLOTS), 100 * equal / wanted, 100 * ours / wanted,
           ours / equal);

    g_autofree char *name =
        g_strdup_printf("The planner's loss with %uK for each VM", (unsigned)(each_bytes >> 10));

    bench_target(name, "a fifth of an equal split's", ours <= equal / 5, "%.3f", ours / equal);
}

int main(void)
{
    g_autoptr(GPtrArray) series = g_ptr_array_new_with_free_func((GDestroyNotify)g_strfreev);
    g_autofree char *line = NULL;
    size_t capacity = 0;

    time_plans();
    while (series->len < VT_MAX_ROUNDS && getline(&line, &capacity, stdin) > 1)
        g_ptr_array_add(series, g_strsplit(g_strstrip(line), " ", -1));
    if (series->len)
        printf("%8s %9s %13s %13s %8s\n", "Each", "x demand", "Equal loses", "Plan loses", "Ratio");
    for (uint64_t each = 128u << 10; series->len && each <= 64u << 20; each *= 2)
        replay(series, each);
    return 0;
}
