#include "host/method/pt/plan.h"
#include "host/method/pt/buffers.h"
#include "host/recording/plan.h"
#include "host/values.h"
#include "tests/unit/unit.h"

static int mode_for(enum vt_mode wanted, struct vt_mode_facts facts)
{
    enum vt_mode mode;

    return vt_pt_plan_mode(&(struct vt_request){.mode = wanted}, &facts, &mode, NULL) ? (int)mode
                                                                                      : -1;
}

START_TEST(core_mode_needs_mtc_and_tracepoints)
{
    ck_assert_int_eq(mode_for(VT_MODE_AUTO, (struct vt_mode_facts){VT_PT_USAGE_NONE, true, true,
                                                                   true, 1, 1, 0, true}),
                     VT_MODE_CORE);
    ck_assert_int_eq(mode_for(VT_MODE_AUTO, (struct vt_mode_facts){VT_PT_USAGE_NONE, false, true,
                                                                   true, 1, 1, 0, true}),
                     VT_MODE_THREAD);
    ck_assert_int_eq(mode_for(VT_MODE_CORE, (struct vt_mode_facts){VT_PT_USAGE_NONE, true, false,
                                                                   true, 1, 1, 0, true}),
                     -1);
}
END_TEST

START_TEST(core_mode_is_chosen_only_where_it_helps)
{
    static const struct {
        unsigned n_vcpus, n_cpus;
        double switches_per_s;
        bool is_pinned;
        enum vt_mode mode;
    } cases[] = {
        {2, 2, 0, true, VT_MODE_CORE},         {64, 64, 0, true, VT_MODE_CORE},
        {8, 2, 0, true, VT_MODE_CORE},         {2, 56, 0, false, VT_MODE_THREAD},
        {2, 4, 10, false, VT_MODE_THREAD},     {2, 4, 20000, false, VT_MODE_CORE},
        {2, 56, 20000, false, VT_MODE_THREAD}, {64, 64, 20000, false, VT_MODE_THREAD},
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        struct vt_mode_facts facts = {VT_PT_USAGE_NONE,
                                      true,
                                      true,
                                      true,
                                      cases[i].n_vcpus,
                                      cases[i].n_cpus,
                                      cases[i].switches_per_s,
                                      cases[i].is_pinned};

        ck_assert_msg(mode_for(VT_MODE_AUTO, facts) == (int)cases[i].mode, "case %zu", i);
    }
}
END_TEST

START_TEST(samples_that_wait_count_against_memory)
{
    const uint64_t room_bytes = 512 << 20, second_ns = 1000000000;

    for (unsigned n_vcpus = 1; n_vcpus <= 256; n_vcpus *= 4) {
        struct vt_request brief = {.method = VT_METHOD_SAMPLE, .window_ns = second_ns / 2};
        struct vt_request day = {.method = VT_METHOD_SAMPLE, .window_ns = 86400 * second_ns};
        uint64_t used;

        ck_assert(vt_plan_fit(&brief, n_vcpus, 0, room_bytes, &used, NULL));
        ck_assert_uint_eq(vt_plan_backlog_bytes(&brief, n_vcpus), VT_PLAN_MIN_BACKLOG_BYTES);
        ck_assert_uint_gt(used, 2 * brief.buffer_bytes * n_vcpus);
        ck_assert(vt_plan_fit(&day, n_vcpus, 0, room_bytes, &used, NULL));

        uint64_t backlog = vt_plan_backlog_bytes(&day, n_vcpus);

        ck_assert_uint_ge(backlog, n_vcpus <= 64 ? room_bytes / 2 : VT_PLAN_MIN_BACKLOG_BYTES);
        ck_assert_uint_gt(used + VT_PLAN_MIN_BACKLOG_BYTES, backlog + day.buffer_bytes * n_vcpus);
    }
}
END_TEST

START_TEST(core_mode_on_many_cpus_gets_more_memory)
{
    struct vt_request request = {.mode = VT_MODE_CORE};
    uint64_t used;

    ck_assert(vt_plan_fit(&request, 2, 56, 512 << 20, &used, NULL));
    ck_assert_uint_eq(vt_pt_plan_buffer_bytes(&request, 2, 56), 4 << 20);
    ck_assert_uint_ge(used, 56 * (4 << 20));
}
END_TEST

START_TEST(a_ring_is_polled_several_times_before_it_wraps)
{
    for (int64_t fill_us = 8000; fill_us < 10000000; fill_us *= 2) {
        int64_t wait_us = VT_PLAN_MIN_RING_POLL_US;

        for (int i = 0; i < 10; i++) {
            wait_us = vt_plan_ring_poll_us(wait_us, (double)wait_us / fill_us);
            ck_assert_int_le(wait_us, fill_us / 8);
        }
        ck_assert_int_ge(wait_us, MIN(fill_us / 9, VT_PLAN_MAX_RING_POLL_US));
    }
}
END_TEST

START_TEST(buffers_stay_within_what_was_asked)
{
    ck_assert_uint_eq(vt_pt_plan_buffer_bytes(&(struct vt_request){.buffer_bytes = 3 << 20}, 2, 2),
                      2 << 20);
    ck_assert_uint_eq(vt_pt_plan_buffer_bytes(&(struct vt_request){.buffer_bytes = 1 << 20}, 1, 8),
                      128 << 10);
    ck_assert_uint_eq(vt_pt_plan_buffer_bytes(&(struct vt_request){0}, 128, 128), 4 << 20);
    ck_assert_uint_eq(vt_pt_plan_buffer_bytes(&(struct vt_request){.buffer_bytes = 1}, 1, 8),
                      VT_PT_MIN_AUX_BYTES);
}
END_TEST

START_TEST(a_request_shrinks_to_fit_unless_its_buffer_was_chosen)
{
    struct vt_request request = {.mode = VT_MODE_THREAD};
    uint64_t used;

    ck_assert(vt_plan_fit(&request, 2, 8, 3 << 20, &used, NULL));
    ck_assert_uint_eq(used, 2 * (vt_pt_plan_buffer_bytes(&request, 2, 2) +
                                 vt_plan_events_bytes(&request, 2) + (64 << 10) + 2 * 4096));
    ck_assert(used <= 3 << 20 && used > 3 << 19);
    request = (struct vt_request){0};
    ck_assert(vt_plan_fit(&request, 2, 64, 3 << 20, &used, NULL) && request.mode == VT_MODE_THREAD);
    ck_assert(
        !vt_plan_fit(&(struct vt_request){.buffer_bytes = 2 << 20}, 2, 2, 4 << 20, &used, NULL));
    ck_assert(
        !vt_plan_fit(&(struct vt_request){.mode = VT_MODE_CORE}, 2, 64, 3 << 20, &used, NULL));
}
END_TEST

START_TEST(busy_vcpus_get_memory_from_as_few_idle_ones_as_will_do)
{
    double loads[64] = {[3] = 1, [9] = 0.5, [20] = 0.9, [63] = 1, [5] = 0.2, [6] = 0.05};
    uint64_t sizes[64];
    unsigned n_halved = 0;

    vt_pt_buffers_share(loads, 64, 4 << 20, 16 << 20, sizes);
    for (unsigned i = 0; i < 64; i++) {
        n_halved += sizes[i] == 2 << 20;
        ck_assert((sizes[i] == 16 << 20) == (loads[i] >= 0.5));
    }
    ck_assert_uint_eq(n_halved, 4 * (16 - 4) / 2);
    ck_assert(sizes[5] == 4 << 20 && sizes[6] == 4 << 20);
}
END_TEST

START_TEST(shared_buffers_keep_the_total_the_order_and_a_floor)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    double loads[128];
    uint64_t sizes[128];

    for (int round = 0; round < 2000; round++) {
        unsigned n_vcpus = g_rand_int_range(random, 1, 129);
        uint64_t even = UINT64_C(1) << g_rand_int_range(random, 14, 27), total = 0;
        double busy_share = g_rand_double(random);

        for (unsigned i = 0; i < n_vcpus; i++)
            loads[i] = g_rand_double(random) * (g_rand_double(random) < busy_share ? 1 : 0.1);
        vt_pt_buffers_share(loads, n_vcpus, even, 16 << 20, sizes);
        for (unsigned i = 0, j = n_vcpus - 1; i < n_vcpus; j = i++) {
            total += sizes[i];
            ck_assert(__builtin_popcountll(sizes[i]) == 1 && sizes[i] <= MAX(even, 16 << 20) &&
                      sizes[i] >= MIN(even, MAX(even / 2, 256 << 10)) &&
                      (loads[i] < 0.1 || sizes[i] >= even) &&
                      (loads[i] <= loads[j] || sizes[i] >= sizes[j]));
        }
        ck_assert_uint_eq(total, n_vcpus * even);
    }
}
END_TEST

START_TEST(values_as_people_type_them)
{
    static const char *const sizes[] = {"512M", "512MiB", "512 mb", "0.5G", "536870912"};
    static const char *const bad[] = {"",          "ms",           "5",  "1.2.3s", "1e9s",
                                      "5 parsecs", "99999999999h", "nan"};
    g_autoptr(GArray) list = vt_parse_list("", "3, 0-1,1", NULL);
    uint64_t bytes;
    int64_t ns;

    for (size_t i = 0; i < G_N_ELEMENTS(sizes); i++)
        ck_assert(vt_parse_size("", sizes[i], &bytes, NULL) && bytes == 512 << 20);
    for (size_t i = 0; i < G_N_ELEMENTS(bad); i++)
        ck_assert_msg(!vt_parse_duration("", bad[i], &ns, NULL), "%s", bad[i]);
    ck_assert(vt_parse_duration("", "-1.5 s", &ns, NULL) && ns == -1500000000);
    ck_assert_uint_eq(list->len, 3);
    ck_assert_mem_eq(list->data, ((unsigned[]){0, 1, 3}), 3 * sizeof(unsigned));
    ck_assert(!vt_parse_list("", "2-1", NULL) && !vt_parse_list("", "1,", NULL) &&
              !vt_parse_list("", "", NULL));
}
END_TEST

Suite *vt_test_suite(void)
{
    return VT_SUITE(
        "plan", samples_that_wait_count_against_memory, core_mode_needs_mtc_and_tracepoints,
        core_mode_is_chosen_only_where_it_helps, core_mode_on_many_cpus_gets_more_memory,
        a_ring_is_polled_several_times_before_it_wraps, buffers_stay_within_what_was_asked,
        a_request_shrinks_to_fit_unless_its_buffer_was_chosen,
        busy_vcpus_get_memory_from_as_few_idle_ones_as_will_do,
        shared_buffers_keep_the_total_the_order_and_a_floor, values_as_people_type_them);
}
