/* Real programs, unwound at each instruction. */

#include "tests/unit/support/stepper.h"
#include "tests/unit/unit.h"

static struct stepper_counts run(const char *path, enum stepper_tables tables)
{
    struct stepper_counts counts = stepper_run(path, tables);

    ck_assert_uint_gt(counts.n_steps, 2000);
    ck_assert_uint_eq(counts.n_false, 0);
    return counts;
}

START_TEST(tables_give_every_stack)
{
    for (enum stepper_tables tables = STEPPER_INDEXED; tables <= STEPPER_UNINDEXED; tables++) {
        struct stepper_counts counts = run(VT_STEPPED_FOLDER "/plain", tables);

        ck_assert_uint_eq(counts.n_whole, counts.n_steps);
        ck_assert_uint_gt(counts.n_in_handler, 50);
    }
}
END_TEST

START_TEST(frame_pointers_lead_through_code_without_a_table)
{
    struct stepper_counts counts = run(VT_STEPPED_FOLDER "/framed", STEPPER_ONLY_LIBRARIES);

    ck_assert_uint_gt(counts.n_deep, 0.95 * counts.n_steps);
}
END_TEST

START_TEST(without_either_no_caller_is_false)
{
    ck_assert_uint_eq(run(VT_STEPPED_FOLDER "/plain", STEPPER_NO_TABLES).n_whole, 0);
    ck_assert_uint_eq(run(VT_STEPPED_FOLDER "/framed", STEPPER_NO_TABLES).n_whole, 0);
}
END_TEST

/* A goroutine that is stepped is preempted all the time, which adds steps that have no callers. */
START_TEST(go_has_whole_stacks)
{
    struct stepper_counts counts = run(VT_STEPPED_FOLDER "/go", STEPPER_INDEXED);

    ck_assert_uint_gt(counts.n_whole, 5000);
    ck_assert_uint_gt(counts.n_on_other_stack, 500);
    ck_assert_uint_gt(counts.n_whole_on_other_stack, 0.95 * counts.n_on_other_stack);
}
END_TEST

Suite *vt_test_suite(void)
{
    return VT_SUITE("unwind", tables_give_every_stack,
                    frame_pointers_lead_through_code_without_a_table,
                    without_either_no_caller_is_false, VT_HAS_GO ? go_has_whole_stacks : NULL);
}
