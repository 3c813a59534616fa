#include "host/method/method.h"
#include "host/budget/spending.h"
#include "host/recording/work.h"
#include "tests/unit/unit.h"

#include <unistd.h>

#define MIB (1 << 20)

static const struct vt_method *method_for(enum vt_scope scope, const char *without_pt)
{
    return vt_method_of(&(struct vt_request){.scope = scope, .without_pt = without_pt});
}

START_TEST(only_a_scope_in_the_guest_holds_its_agent)
{
    for (enum vt_scope scope = VT_SCOPE_ALL; scope <= VT_SCOPE_HOST; scope++) {
        bool sees_guest = scope != VT_SCOPE_HOST;

        ck_assert_int_eq(method_for(scope, NULL)->holds_agent, sees_guest);
        ck_assert_int_eq(method_for(scope, NULL)->is_exclusive, sees_guest);
        ck_assert_int_eq(method_for(scope, "it is busy.")->holds_agent, sees_guest);
        ck_assert(!method_for(scope, "it is busy.")->is_exclusive);
    }
}
END_TEST

START_TEST(a_method_has_a_rate_of_overhead_only_if_it_says_so)
{
    const struct vt_method *all[] = {&vt_method_pt, &vt_method_host, &vt_method_host_with_names};
    struct vt_model model = {.pt_cost = 0.05, .switch_ns = 1000};

    for (size_t i = 0; i < G_N_ELEMENTS(all); i++)
        ck_assert_int_eq(all[i]->overhead(&model, VT_MODE_THREAD, 1000) > 0,
                         all[i]->costs_overhead);
}
END_TEST

START_TEST(host_events_need_no_memory_for_a_trace)
{
    struct vt_request traced = {.mode = VT_MODE_THREAD, .buffer_bytes = 8 * MIB};
    struct vt_request untraced = {.buffer_bytes = 8 * MIB, .without_pt = "it is busy."};
    uint64_t traced_bytes, untraced_bytes;

    ck_assert(vt_plan_fit(&traced, 4, 128, 128 * MIB, &traced_bytes, NULL));
    ck_assert(vt_plan_fit(&untraced, 4, 128, 64 * MIB, &untraced_bytes, NULL));
    ck_assert_uint_eq(traced_bytes - vt_work_plan(&traced, 4).counted_bytes - untraced_bytes,
                      4 * 8 * MIB);
    ck_assert_uint_eq(vt_work_plan(&untraced, 4).counted_bytes, 0);
    ck_assert(!vt_plan_fit(&traced, 4, 128, MIB, &traced_bytes, NULL));
    ck_assert(vt_plan_fit(&untraced, 4, 128, MIB, &untraced_bytes, NULL));
    ck_assert_uint_le(untraced_bytes, MIB);
}
END_TEST

START_TEST(the_workers_jobs_take_over_no_more_than_was_counted)
{
    for (uint64_t room_bytes = 4 * MIB; room_bytes <= 1024 * MIB; room_bytes *= 2) {
        struct vt_request request = {.mode = VT_MODE_THREAD};
        uint64_t bytes;

        ck_assert(vt_plan_fit(&request, 4, 128, room_bytes, &bytes, NULL));
        ck_assert_uint_le(vt_plan_jobs_bytes(&request, 4, 128), bytes);
        ck_assert_int_eq(vt_plan_jobs(&request, 4, 128) > 1,
                         bytes >= 32 * MIB && sysconf(_SC_NPROCESSORS_ONLN) > 1);
    }
}
END_TEST

Suite *vt_test_suite(void)
{
    return VT_SUITE("method", only_a_scope_in_the_guest_holds_its_agent,
                    a_method_has_a_rate_of_overhead_only_if_it_says_so,
                    host_events_need_no_memory_for_a_trace,
                    the_workers_jobs_take_over_no_more_than_was_counted);
}
