#include "decoder/analysis/stack.h"
#include "tests/unit/unit.h"

static struct vt_function named = {.name = "named"};
static struct vt_row a = {.function = &named}, b = {.function = &named}, c = {.function = &named};
static struct vt_stack stack = {.counting = true};

/* Arrives in a row, and runs there for a tick. */
static void go(enum vt_step_kind how, uint64_t return_ip, uint64_t ip, struct vt_row *row,
               bool at_entry)
{
    vt_stack_arrive(&stack, how, return_ip, ip, row, at_entry);
    stack.running_ticks++;
    stack.wall_ticks++;
}

START_TEST(recursion_counts_its_time_once)
{
    go(VT_STEP_PLAIN, 0, 1, &a, false);
    go(VT_STEP_CALL, 2, 100, &b, true);
    go(VT_STEP_CALL, 102, 100, &b, true);
    stack.wall_ticks += 50;
    go(VT_STEP_RETURN, 0, 102, &b, false);
    go(VT_STEP_RETURN, 0, 2, &a, false);
    ck_assert(a.calls == 0 && b.calls == 2 && stack.depth == 1);
    ck_assert(b.total_ticks == 3 && b.wall_ticks == 53 && b.max_wall_ticks == 53);
}
END_TEST

START_TEST(a_retpoline_is_one_call_of_its_target)
{
    go(VT_STEP_PLAIN, 0, 1, &a, false);
    go(VT_STEP_CALL, 2, 100, &b, true);
    go(VT_STEP_CALL, 105, 110, &b, false);
    go(VT_STEP_RETURN, 0, 200, &c, true);
    go(VT_STEP_RETURN, 0, 2, &a, false);
    ck_assert(b.calls == 1 && c.calls == 1 && c.total_ticks == 1 && stack.depth == 1);
}
END_TEST

START_TEST(an_interrupt_at_an_entry_is_no_second_call)
{
    go(VT_STEP_CALL, 2, 100, &b, true);
    go(VT_STEP_INTERRUPT, 100, 200, &c, true);
    go(VT_STEP_FAR_RETURN, 0, 100, &b, true);
    ck_assert(b.calls == 1 && c.calls == 1 && stack.depth == 1);
}
END_TEST

START_TEST(jumps_back_and_forth_do_not_pile_up)
{
    for (int i = 0; i < 1000; i++) {
        go(VT_STEP_JUMP, 0, 1, &a, false);
        go(VT_STEP_JUMP, 0, 100, &b, true);
    }
    ck_assert(stack.depth == 2 && b.calls == 1000);
}
END_TEST

START_TEST(endless_calls_stay_bounded)
{
    for (int i = 0; i < 5000; i++)
        go(VT_STEP_CALL, 2, 100, &b, true);
    vt_stack_unwind(&stack);
    ck_assert(b.calls == 5000 && b.depth == 0 && b.total_ticks == 5000);
}
END_TEST

START_TEST(names_are_demangled_and_made_safe)
{
    g_autofree char *cpp = vt_demangle("_ZN5redis4dict4findEPKc");
    g_autofree char *rust = vt_demangle("_ZN4core3fmt5write17h0123456789abcdefE");
    g_autofree char *endless = vt_demangle("_RNvC1a1fINvC1a1fFGZZZZZZZZZZ_EuE");
    g_autofree char *safe = vt_printable("a\x1b[2J\xff\xc3\xa9\xe2\x80\xae");

    ck_assert_str_eq(cpp, "redis::dict::find(char const*)");
    ck_assert(g_str_has_prefix(endless, "_RNv"));
    ck_assert_str_eq(rust, "core::fmt::write");
    ck_assert_str_eq(safe, "a\\x1b[2J\\xff\xc3\xa9\\xe2\\x80\\xae");
}
END_TEST

Suite *vt_test_suite(void)
{
    return VT_SUITE("stack", recursion_counts_its_time_once, a_retpoline_is_one_call_of_its_target,
                    an_interrupt_at_an_entry_is_no_second_call, jumps_back_and_forth_do_not_pile_up,
                    endless_calls_stay_bounded, names_are_demangled_and_made_safe);
}
