#include "decoder/analysis/merge.h"
#include "decoder/capture/sketch.h"
#include "tests/unit/unit.h"

#include <math.h>

static void add_round(struct vt_merge *merge, uint64_t hot, uint64_t cold, double scale,
                      unsigned n_windows)
{
    static const struct vt_function functions[] = {{.name = "hot"}, {.name = "cold"}};
    struct vt_process process = {.pid = 7, .name = "it"};
    struct vt_thread thread = {.process = &process};
    struct vt_row rows[] = {
        {.function = functions, .thread = &thread, .own.instructions = hot},
        {.function = functions + 1, .thread = &thread, .own.instructions = cold}};
    g_autoptr(GPtrArray) list = g_ptr_array_new();

    g_ptr_array_add(list, rows);
    g_ptr_array_add(list, rows + 1);
    vt_merge_add(merge, list, scale, 1000000000, n_windows);
}

static const struct vt_estimate *hot_of(struct vt_merge *merge)
{
    const GPtrArray *estimates = vt_merge_finish(merge);
    const struct vt_estimate *first = estimates->pdata[0];

    ck_assert_uint_eq(estimates->len, 2);
    return g_str_equal(first->name, "hot") ? first : estimates->pdata[1];
}

START_TEST(a_round_counts_for_the_time_that_it_stands_for)
{
    g_autoptr(vt_merge) merge = vt_merge_new(VT_BY_FUNCTION);

    add_round(merge, 100, 0, 90, 1);
    add_round(merge, 0, 1000, 1, 1);
    ck_assert_double_eq_tol(hot_of(merge)->instructions, 9000, 1e-6);
    ck_assert_double_eq_tol(hot_of(merge)->share, 0.9, 1e-9);
}
END_TEST

/* Each window falls wholly into one function or the other. */
START_TEST(the_interval_holds_the_truth_19_times_in_20)
{
    static const unsigned counts[] = {1, 3, 4, 10, 40};
    g_autoptr(GRand) random = g_rand_new_with_seed(3);

    for (size_t i = 0; i < G_N_ELEMENTS(counts); i++) {
        unsigned held = 0;

        for (int trial = 0; trial < 1000; trial++) {
            g_autoptr(vt_merge) merge = vt_merge_new(VT_BY_FUNCTION);

            for (unsigned round = 0; round < counts[i]; round++) {
                uint64_t hot = 0;

                for (int window = 0; window < 40; window++)
                    hot += g_rand_double(random) < 0.7;
                add_round(merge, hot, 40 - hot, 20, 40);
            }
            held += fabs(hot_of(merge)->share - 0.7) <= hot_of(merge)->error;
        }
        ck_assert_msg(held >= 915 && held <= 975, "%u rounds: %u", counts[i], held);
    }
}
END_TEST

START_TEST(drift_is_the_share_that_has_moved)
{
    struct vt_baseline baseline = {0};
    struct vt_sketch sketch = {0};

    ck_assert_double_lt(vt_baseline_update(&baseline, &sketch), 0);
    vt_sketch_add(&sketch, "redis", "dictFind", 300);
    ck_assert_double_lt(vt_baseline_update(&baseline, &sketch), 0);
    ck_assert_double_eq_tol(vt_baseline_update(&baseline, &sketch), 0, 1e-6);
    vt_sketch_add(&sketch, "[kernel]", "tcp_sendmsg", 100);
    ck_assert_double_eq_tol(vt_baseline_update(&baseline, &sketch), 0.25, 1e-6);
}
END_TEST

Suite *vt_test_suite(void)
{
    return VT_SUITE("merge", a_round_counts_for_the_time_that_it_stands_for,
                    the_interval_holds_the_truth_19_times_in_20, drift_is_the_share_that_has_moved);
}
