/* The planner's rounds of samples, on a host that carries them out and keeps its own accounts. */

#include "host/budget/planner.h"
#include "tests/unit/unit.h"

#include <math.h>

#define MAX_VMS 200
#define MAX_VCPUS 64
#define MIB (UINT64_C(1) << 20)
#define HOUR_SLOTS 3600

struct vm {
    struct vt_tenant it;
    struct vt_vcpu_facts vcpus[MAX_VCPUS];

    /* What a round costs. */
    double tick_ns, cpu_ns, bytes_per_root;
    int64_t reach_ns;

    struct vt_outcome outcome;
    double n_ticks, most_ticks, cost_ns, disk_bytes;
    unsigned sampled_slots, traced_slots, n_rounds, n_outrun, unseen_slots, most_unseen_slots;
};

struct world {
    struct vt_limits limits;
    struct vt_host_facts facts;
    struct vt_host_spending spending;
    struct vm vms[MAX_VMS];
    struct vt_tenant *list[MAX_VMS];
    unsigned n_vms, slot, most_preparing;
};

/* With the defaults of the configuration. One vCPU of each VM is busy. */
static struct world *world_new(unsigned n_vms, unsigned n_vcpus, enum vt_method_choice method)
{
    struct world *world = g_new0(struct world, 1);

    world->limits =
        (struct vt_limits){512 * MIB, MIB, VT_SECOND_NS, 30 * VT_SECOND_NS, 0.05, {0.05, 10000}};
    world->n_vms = n_vms;
    for (unsigned i = 0; i < n_vms; i++) {
        struct vm *vm = &world->vms[i];

        vm->it.facts = (struct vt_vm_facts){.is_profiled = true,
                                            .method = method,
                                            .overhead = 0.01,
                                            .weight = 1,
                                            .n_vcpus = n_vcpus,
                                            .vcpus = vm->vcpus};
        vm->vcpus[0].running = 1;
        for (unsigned j = 0; j < n_vcpus; j++)
            vm->vcpus[j].trace_bytes_per_s = 1e6;
        vm->tick_ns = 5000;
        vm->cpu_ns = 50e6;
        vm->bytes_per_root = 200;
        world->list[i] = &vm->it;
    }
    return world;
}

static bool is_sampled(const struct vm *vm)
{
    return vm->it.spending.sampling.is_chosen;
}

static void take_samples(struct vm *vm)
{
    unsigned rate_hz = vm->it.spending.sampling.rate_hz;

    for (unsigned i = 0; i < vm->it.facts.n_vcpus; i++)
        vm->n_ticks += rate_hz * vm->vcpus[i].running;
    vm->it.facts.n_ticks = vm->n_ticks;
    vm->most_ticks = MAX(vm->most_ticks, vm->n_ticks);
    vt_spending_see_ticks(&vm->it.spending, &(struct vt_tick_usage){
                                                vm->n_ticks, floor(vm->n_ticks) * vm->tick_ns, 0});
    vt_spending_charge_tracing(&vm->it.spending, rate_hz * vm->tick_ns);
    vm->cost_ns += rate_hz * vm->tick_ns;
    vm->outcome.traced_ns += VT_SECOND_NS;
    vm->sampled_slots++;
}

/* A round's size grows with the root of its samples, since they repeat. */
static void store(struct world *world, struct vm *vm)
{
    vm->outcome.cpu_ns = vm->cpu_ns;
    vm->outcome.stored_bytes = 2000 + vm->bytes_per_root * sqrt(vm->n_ticks);
    vm->outcome.was_too_long = vm->reach_ns && vm->outcome.traced_ns > vm->reach_ns;
    vm->n_outrun += vm->outcome.was_too_long;
    vm->cost_ns += vm->cpu_ns;
    vm->disk_bytes += 4096 * (ceil(vm->outcome.stored_bytes / 4096.0) + 1);
    vm->n_rounds++;
    vt_tenant_settle(&vm->it, &world->spending, &vm->outcome);
}

/* Getting ready takes a slot, and so does storing. */
static void carry_out(struct world *world, struct vm *vm)
{
    enum vt_phase *phase = &vm->it.facts.phase;
    enum vt_action action = vm->it.slot_plan.action;

    vm->unseen_slots = *phase == VT_PHASE_READY ? 0 : vm->unseen_slots + 1;
    vm->most_unseen_slots = MAX(vm->most_unseen_slots, vm->unseen_slots);
    if (action == VT_ACTION_BEGIN) {
        ck_assert_int_eq(*phase, VT_PHASE_IDLE);
        *phase = VT_PHASE_PREPARING;
        vm->outcome = (struct vt_outcome){.drift = -1};
        vm->n_ticks = 0;
    } else if (action == VT_ACTION_END) {
        *phase = VT_PHASE_STORING;
    } else if (*phase == VT_PHASE_STORING) {
        store(world, vm);
        *phase = VT_PHASE_IDLE;
    } else if (*phase != VT_PHASE_IDLE) {
        *phase = VT_PHASE_READY;
    }
    if (*phase != VT_PHASE_READY)
        return;
    if (is_sampled(vm))
        take_samples(vm);
    else
        vm->traced_slots++;
    if (action == VT_ACTION_WINDOW) {
        g_assert_false(is_sampled(vm));
        vm->outcome.traced_ns += vm->it.slot_plan.window_ns;
        vm->outcome.raw_bytes += vm->it.slot_plan.window_ns / 1000;
    }
}

static void run(struct world *world, unsigned n_slots)
{
    for (unsigned end = world->slot + n_slots; world->slot < end; world->slot++) {
        uint64_t bytes = 0;
        unsigned n_preparing = 0;

        vt_planner_plan(&world->limits, &world->facts, &world->spending, world->list, world->n_vms,
                        world->slot * VT_SECOND_NS);
        for (struct vm *vm = world->vms; vm < world->vms + world->n_vms; vm++) {
            carry_out(world, vm);
            bytes += vt_tenant_memory_bytes(&vm->it);
            n_preparing += is_sampled(vm) && vm->it.facts.phase == VT_PHASE_PREPARING;
        }
        g_assert_cmpuint(bytes, <=, world->limits.memory_bytes);
        world->most_preparing = MAX(world->most_preparing, n_preparing);
    }
}

/* On a host without PT, and on one with. */
START_TEST(every_vm_of_a_full_host_is_seen_all_the_time)
{
    g_autofree struct world *world = world_new(MAX_VMS, 8, VT_METHOD_AUTO);
    unsigned n_rounds = 0, traced_slots = 0;

    world->facts.lacks_pt = _i;
    run(world, HOUR_SLOTS);
    for (const struct vm *vm = world->vms; vm < world->vms + MAX_VMS; vm++) {
        ck_assert_uint_gt(vm->sampled_slots + vm->traced_slots, 0.88 * HOUR_SLOTS);
        ck_assert_uint_gt(vm->sampled_slots + 1, _i * 0.95 * HOUR_SLOTS);
        ck_assert_uint_le(vm->most_unseen_slots, 60);
        ck_assert_double_lt(vm->cost_ns, 0.01 * HOUR_SLOTS * 1e9);
        n_rounds += vm->n_rounds;
        traced_slots += vm->traced_slots;
    }
    ck_assert_uint_eq(traced_slots > 10 * HOUR_SLOTS, !world->facts.lacks_pt);
    ck_assert(!world->facts.lacks_pt || (!traced_slots && n_rounds < 2 * HOUR_SLOTS));
    ck_assert_uint_le(world->most_preparing, 8);
}
END_TEST

START_TEST(auto_keeps_to_pt_while_that_sees_every_vm)
{
    g_autofree struct world *world = world_new(VT_MAX_ROUNDS, 2, VT_METHOD_AUTO);

    run(world, 600);
    for (const struct vm *vm = world->vms; vm < world->vms + world->n_vms; vm++)
        ck_assert(!vm->sampled_slots && vm->traced_slots > 500);
}
END_TEST

START_TEST(a_method_that_was_chosen_is_kept)
{
    g_autofree struct world *world = world_new(60, 2, VT_METHOD_PT);

    for (unsigned i = 40; i < world->n_vms; i++)
        world->vms[i].it.facts.method = i % 2 ? VT_METHOD_SAMPLE : VT_METHOD_AUTO;
    run(world, 900);
    for (const struct vm *vm = world->vms; vm < world->vms + world->n_vms; vm++) {
        ck_assert(vm->it.facts.method != VT_METHOD_PT ||
                  (!vm->sampled_slots && vm->traced_slots > 100));
        ck_assert(vm->it.facts.method != VT_METHOD_SAMPLE ||
                  (!vm->traced_slots && vm->sampled_slots > 750));
    }
}
END_TEST

START_TEST(auto_samples_what_its_overhead_cannot_trace_and_goes_back)
{
    g_autofree struct world *world = world_new(1, 2, VT_METHOD_AUTO);
    struct vm *vm = world->vms;

    vm->it.facts.overhead = 0.001;
    run(world, 600);
    ck_assert(!vm->traced_slots && vm->sampled_slots > 550);
    vm->it.facts.overhead = 0.05;
    run(world, 130);
    vm->sampled_slots = 0;
    run(world, 300);
    ck_assert(!vm->sampled_slots && vm->traced_slots > 250);
}
END_TEST

START_TEST(auto_goes_back_to_pt_once_a_debt_is_paid)
{
    g_autofree struct world *world = world_new(1, 1, VT_METHOD_AUTO);
    struct vm *vm = world->vms;

    vm->cpu_ns = 0.4e9;
    vm->it.spending.debt_ns = 0.7e9;
    run(world, 900);
    ck_assert_uint_gt(vm->sampled_slots, 0);
    vm->traced_slots = 0;
    run(world, 900);
    ck_assert_uint_gt(vm->traced_slots, 300);
}
END_TEST

START_TEST(rounds_end_a_few_at_a_time_when_memory_is_wanted)
{
    g_autofree struct world *world = world_new(MAX_VMS, 2, VT_METHOD_SAMPLE);
    unsigned count = 0;

    run(world, 60);
    world->facts.request_bytes = world->limits.memory_bytes;
    vt_planner_plan(&world->limits, &world->facts, &world->spending, world->list, world->n_vms,
                    world->slot * VT_SECOND_NS);
    for (unsigned i = 0; i < MAX_VMS; i++)
        count += world->vms[i].it.slot_plan.action == VT_ACTION_END;
    ck_assert_uint_eq(count, 8);
}
END_TEST

START_TEST(auto_samples_what_memory_cannot_trace)
{
    g_autofree struct world *world = world_new(8, 2, VT_METHOD_AUTO);

    world->limits.memory_bytes = 8 * MIB;
    for (struct vm *vm = world->vms; vm < world->vms + world->n_vms; vm++)
        vm->vcpus[0].trace_bytes_per_s = 200e6;
    run(world, 900);
    for (const struct vm *vm = world->vms; vm < world->vms + world->n_vms; vm++)
        ck_assert_uint_gt(vm->sampled_slots + vm->traced_slots, 750);
}
END_TEST

/* For want of buffers, and of the host's available memory. */
START_TEST(vms_take_turns_where_memory_is_short)
{
    g_autofree struct world *world = world_new(20, 2, VT_METHOD_SAMPLE);

    if (_i)
        world->limits.memory_bytes = 4 * MIB;
    else
        world->facts = (struct vt_host_facts){.free_bytes = 200 * MIB, .total_bytes = 1024 * MIB};
    run(world, HOUR_SLOTS);
    for (const struct vm *vm = world->vms; vm < world->vms + world->n_vms; vm++)
        ck_assert(vm->sampled_slots > 0.15 * HOUR_SLOTS && vm->sampled_slots < 0.3 * HOUR_SLOTS);
}
END_TEST

START_TEST(a_day_takes_under_50_mb_however_varied_the_code)
{
    static const double bytes_per_root[] = {50, 400, 1000, 3000};
    g_autofree struct world *world = world_new(1, 2, VT_METHOD_SAMPLE);
    struct vm *vm = world->vms;

    vm->bytes_per_root = bytes_per_root[_i];
    run(world, 24 * HOUR_SLOTS);
    ck_assert_double_lt(vm->disk_bytes, 50e6);
    ck_assert_uint_gt(vm->sampled_slots, 0.9 * 24 * HOUR_SLOTS);
    ck_assert_uint_eq(vm->it.spending.sampling.rate_hz == 19, _i < 3);
    ck_assert_uint_eq(vm->it.spending.sampling.length_ns == world->limits.round_ns, !_i);
}
END_TEST

/* Ticks that cost far more than was guessed, and then rounds that do. */
START_TEST(measured_costs_are_held_to_the_overhead)
{
    g_autofree struct world *world = world_new(1, 2, VT_METHOD_SAMPLE);
    struct vm *vm = world->vms;

    *(_i ? &vm->cpu_ns : &vm->tick_ns) = _i ? 3e9 : 1e6;
    run(world, 10 * HOUR_SLOTS);
    ck_assert_double_lt(vm->cost_ns, 0.0102 * 10 * HOUR_SLOTS * 1e9);
    ck_assert_uint_gt(vm->sampled_slots, (_i ? 0.35 : 0.9) * 10 * HOUR_SLOTS);
    ck_assert_uint_eq(vm->it.spending.sampling.rate_hz, _i ? 19 : 3);
}
END_TEST

START_TEST(a_vm_that_wakes_up_does_not_fill_its_worker)
{
    g_autofree struct world *world = world_new(1, MAX_VCPUS, VT_METHOD_SAMPLE);
    struct vm *vm = world->vms;

    run(world, 5);
    for (unsigned i = 0; i < MAX_VCPUS; i++)
        vm->vcpus[i].running = 1;
    run(world, 600);
    ck_assert_double_lt(vm->most_ticks, 11000);
    ck_assert_uint_gt(vm->sampled_slots, 540);
}
END_TEST

START_TEST(rounds_are_kept_within_what_the_worker_can_follow)
{
    g_autofree struct world *world = world_new(1, 2, VT_METHOD_SAMPLE);
    struct vm *vm = world->vms;

    vm->cpu_ns = 0.6e9;
    vm->reach_ns = 70 * VT_SECOND_NS;
    run(world, 10 * HOUR_SLOTS);
    ck_assert(vm->n_outrun > 0 && vm->n_outrun < vm->n_rounds / 20);
}
END_TEST

Suite *vt_test_suite(void)
{
    Suite *suite = VT_SUITE(
        "sampling", auto_keeps_to_pt_while_that_sees_every_vm, a_method_that_was_chosen_is_kept,
        auto_samples_what_its_overhead_cannot_trace_and_goes_back,
        auto_samples_what_memory_cannot_trace, a_vm_that_wakes_up_does_not_fill_its_worker,
        rounds_are_kept_within_what_the_worker_can_follow, auto_goes_back_to_pt_once_a_debt_is_paid,
        rounds_end_a_few_at_a_time_when_memory_is_wanted);
    TCase *loops = tcase_create("loops");

    tcase_set_timeout(loops, 0);
    tcase_add_loop_test(loops, every_vm_of_a_full_host_is_seen_all_the_time, 0, 2);
    tcase_add_loop_test(loops, vms_take_turns_where_memory_is_short, 0, 2);
    tcase_add_loop_test(loops, a_day_takes_under_50_mb_however_varied_the_code, 0, 4);
    tcase_add_loop_test(loops, measured_costs_are_held_to_the_overhead, 0, 2);
    suite_add_tcase(suite, loops);
    return suite;
}
