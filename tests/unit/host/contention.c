#include "host/recording/surroundings/contention.h"
#include "tests/unit/unit.h"

#include <inttypes.h>

#define VCPU   \
    {          \
        40, 42 \
    }
#define GREEDY \
    {          \
        50, 51 \
    }
#define QUIET  \
    {          \
        60, 61 \
    }
#define IDLE \
    {        \
        0, 0 \
    }

static void note(GString *text, const char *what, int cpu, pid_t pid, uint64_t begin, uint64_t end)
{
    g_string_append_printf(text, "%s %d on %d %" PRIu64 "-%" PRIu64 "; ", what, pid, cpu, begin,
                           end);
}

static void waited(void *text, G_GNUC_UNUSED unsigned index, int cpu, pid_t pid, uint64_t begin_tsc,
                   uint64_t end_tsc)
{
    note(text, "behind", cpu, pid, begin_tsc, end_tsc);
}

static void shared(void *text, G_GNUC_UNUSED unsigned index, int cpu, pid_t pid, uint64_t begin_tsc,
                   uint64_t end_tsc)
{
    note(text, "beside", cpu, pid, begin_tsc, end_tsc);
}

/* From 100 to 1000. The vCPU was found on CPU 0; CPUs 2 and 3 are one core. */
static struct vt_contention *start(bool is_runnable, GString *text)
{
    struct vt_contention *contention =
        vt_contention_new((struct vt_contention_listener){waited, shared, text});
    cpu_set_t core = {0};

    CPU_SET(2, &core);
    CPU_SET(3, &core);
    vt_contention_set_siblings(contention, 2, &core);
    vt_contention_set_siblings(contention, 3, &core);
    vt_contention_add_contender(contention, &(struct vt_contender){42, 0, is_runnable});
    vt_contention_set_window(contention, 100, 1000);
    return contention;
}

/* It makes no difference if a whole batch comes first, from a CPU that has nothing to do with it.
 */
static void check(bool is_runnable, const struct vt_cpu_event *events, size_t count,
                  const char *expected)
{
    for (unsigned n_before = 0; n_before <= VT_CONTENTION_BATCH_EVENTS;
         n_before += VT_CONTENTION_BATCH_EVENTS) {
        g_autoptr(GArray) all = g_array_new(false, false, sizeof *events);
        g_autoptr(GString) text = g_string_new(NULL);
        g_autoptr(vt_contention) contention = start(is_runnable, text);

        while (all->len < n_before)
            g_array_append_vals(
                all, (&(struct vt_cpu_event){150, QUIET, QUIET, 9, VT_CPU_EVENT_SWITCH}), 1);
        vt_contention_take(contention, all, 150);
        ck_assert_uint_eq(all->len, 0);
        vt_contention_finish(contention, g_array_append_vals(all, events, count));
        ck_assert_str_eq(text->str, expected);
    }
}

#define CHECK(is_runnable, expected, ...)                                                 \
    check(is_runnable, (const struct vt_cpu_event[]){__VA_ARGS__},                        \
          sizeof(const struct vt_cpu_event[]){__VA_ARGS__} / sizeof(struct vt_cpu_event), \
          expected)

START_TEST(a_wait_is_split_by_who_has_the_cpu)
{
    CHECK(true, "behind 50 on 0 200-500; behind 60 on 0 500-520; behind 50 on 0 900-1000; ",
          {200, VCPU, GREEDY, 0, VT_CPU_EVENT_PREEMPT},
          {300, GREEDY, IDLE, 0, VT_CPU_EVENT_RUNNING},
          {500, GREEDY, QUIET, 0, VT_CPU_EVENT_PREEMPT}, {520, QUIET, VCPU, 0, VT_CPU_EVENT_SWITCH},
          {900, VCPU, GREEDY, 0, VT_CPU_EVENT_PREEMPT});
}
END_TEST

/* Each CPU's events come in one piece. */
START_TEST(a_sleep_is_no_wait_until_the_wake_up_and_a_move_is_followed)
{
    CHECK(false, "behind 50 on 0 400-600; behind 60 on 1 600-700; ",
          {600, {-1, 42}, IDLE, 1, VT_CPU_EVENT_MOVE}, {700, QUIET, VCPU, 1, VT_CPU_EVENT_SWITCH},
          {800, VCPU, IDLE, 1, VT_CPU_EVENT_SWITCH}, {300, {-1, 42}, IDLE, 0, VT_CPU_EVENT_MOVE},
          {400, {-1, 42}, IDLE, 0, VT_CPU_EVENT_WAKE},
          {950, GREEDY, IDLE, 0, VT_CPU_EVENT_RUNNING});
}
END_TEST

START_TEST(a_vcpu_that_never_gets_its_cpu)
{
    CHECK(true, "behind 50 on 0 100-1000; ", {500, GREEDY, IDLE, 0, VT_CPU_EVENT_RUNNING});
    CHECK(false, "", {500, GREEDY, IDLE, 0, VT_CPU_EVENT_RUNNING});
    CHECK(true, "", {500, VCPU, IDLE, 0, VT_CPU_EVENT_RUNNING});
}
END_TEST

START_TEST(nobody_is_blamed_for_a_loss)
{
    CHECK(true, "behind 50 on 0 200-300; ", {200, VCPU, GREEDY, 0, VT_CPU_EVENT_PREEMPT},
          {300, IDLE, IDLE, 0, VT_CPU_EVENT_LOST}, {900, QUIET, VCPU, 0, VT_CPU_EVENT_SWITCH});
}
END_TEST

START_TEST(no_wait_begins_on_a_cpu_whose_switches_are_missing)
{
    CHECK(false, "behind 50 on 0 800-1000; ", {200, IDLE, IDLE, 0, VT_CPU_EVENT_LOST},
          {300, {-1, 42}, IDLE, 0, VT_CPU_EVENT_WAKE}, {700, GREEDY, IDLE, 0, VT_CPU_EVENT_RUNNING},
          {800, {-1, 42}, IDLE, 0, VT_CPU_EVENT_WAKE});
}
END_TEST

START_TEST(a_sibling_counts_while_both_run)
{
    CHECK(true, "beside 50 on 3 300-600; beside 50 on 3 900-1000; ",
          {300, IDLE, GREEDY, 3, VT_CPU_EVENT_PREEMPT}, {600, VCPU, IDLE, 2, VT_CPU_EVENT_SWITCH},
          {900, IDLE, VCPU, 2, VT_CPU_EVENT_PREEMPT}, {500, QUIET, IDLE, 1, VT_CPU_EVENT_SWITCH});
}
END_TEST

#define N_CPUS 128
#define N_VCPUS 32
#define N_TURNS 24000
#define TURN_TICKS UINT64_C(1000)
#define TURNS_PER_DRAIN 100
#define FIRST_TID 1000

static void sum_ticks(void *sums, unsigned index, int cpu, pid_t pid, uint64_t begin_tsc,
                      uint64_t end_tsc)
{
    if (pid == cpu + 1)
        ((uint64_t *)sums)[(cpu >= N_VCPUS) * N_VCPUS + index] += end_tsc - begin_tsc;
}

/* Each CPU has a process of its own in odd turns. In even turns the first CPUs have a vCPU, and
 * the others are idle. Those others, among which are the vCPUs' siblings, change 300 ticks later.
 */
static struct vt_cpu_event switch_before(unsigned turn, int cpu)
{
    struct vt_host_task own = {cpu + 1, cpu + 1}, other = IDLE;

    if (cpu < N_VCPUS)
        other = (struct vt_host_task){FIRST_TID, FIRST_TID + cpu};
    return (struct vt_cpu_event){turn * TURN_TICKS + (cpu < N_VCPUS ? 0 : 300),
                                 turn % 2 ? other : own, turn % 2 ? own : other, cpu,
                                 VT_CPU_EVENT_PREEMPT};
}

START_TEST(three_million_events_are_followed_to_the_end_and_few_are_held)
{
    uint64_t sums[2 * N_VCPUS] = {0};
    g_autoptr(GArray) events = g_array_new(false, false, sizeof(struct vt_cpu_event));
    g_autoptr(vt_contention) contention =
        vt_contention_new((struct vt_contention_listener){sum_ticks, sum_ticks, sums});

    for (int cpu = 0; cpu < N_CPUS; cpu++) {
        cpu_set_t sibling = {0};

        CPU_SET(cpu ^ N_CPUS / 2, &sibling);
        vt_contention_set_siblings(contention, cpu, &sibling);
        if (cpu < N_VCPUS)
            vt_contention_add_contender(contention,
                                        &(struct vt_contender){FIRST_TID + cpu, cpu, true});
    }
    vt_contention_set_window(contention, 0, N_TURNS * TURN_TICKS);
    /* A CPU that is drained later has had more turns by then. */
    for (unsigned first = 0; first < N_TURNS; first += TURNS_PER_DRAIN) {
        for (int cpu = 0; cpu < N_CPUS; cpu++)
            for (unsigned turn = first ? first + cpu / 8 : 0;
                 turn < first + TURNS_PER_DRAIN + cpu / 8; turn++)
                g_array_append_vals(events, (struct vt_cpu_event[]){switch_before(turn, cpu)}, 1);
        vt_contention_take(contention, events, (first + TURNS_PER_DRAIN) * TURN_TICKS - 1);
        ck_assert_uint_lt(events->len, VT_CONTENTION_BATCH_EVENTS);
    }
    vt_contention_finish(contention, events);
    for (unsigned i = 0; i < N_VCPUS; i++) {
        ck_assert_uint_eq(sums[i], N_TURNS / 2 * TURN_TICKS);
        ck_assert_uint_eq(sums[N_VCPUS + i], N_TURNS / 2 * UINT64_C(300));
    }
}
END_TEST

Suite *vt_test_suite(void)
{
    return VT_SUITE("contention", a_wait_is_split_by_who_has_the_cpu,
                    a_sleep_is_no_wait_until_the_wake_up_and_a_move_is_followed,
                    a_vcpu_that_never_gets_its_cpu, nobody_is_blamed_for_a_loss,
                    no_wait_begins_on_a_cpu_whose_switches_are_missing,
                    a_sibling_counts_while_both_run,
                    three_million_events_are_followed_to_the_end_and_few_are_held);
}
