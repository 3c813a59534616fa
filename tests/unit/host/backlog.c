#include "host/worker/sample/backlog.h"
#include "tests/unit/unit.h"

#define STACK_BYTES 20000u

struct raw {
    struct vt_sample sample;
    uint8_t stack[STACK_BYTES];
};

/* Only its innermost bytes depend on the time, unless `is_unique`. */
static struct raw make(unsigned vcpu, uint64_t tsc, bool is_unique)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(is_unique ? tsc : 0);
    struct raw raw = {{.size_bytes = sizeof raw,
                       .vcpu = vcpu,
                       .tsc = tsc,
                       .n_ranges = 2,
                       .ranges = {{0x7008, 8000}, {0x10f00, STACK_BYTES - 8000}}},
                      {0}};

    for (size_t i = 0; i < STACK_BYTES; i++)
        raw.stack[i] = i < sizeof tsc ? tsc >> 8 * i : g_rand_int(random);
    return raw;
}

static void add(struct vt_backlog *backlog, struct raw raw)
{
    vt_backlog_add(backlog, (const void *)&raw, sizeof raw);
}

START_TEST(like_stacks_are_held_once_and_come_back_in_order)
{
    g_autoptr(vt_backlog) backlog = vt_backlog_new(1 << 20);

    for (uint64_t tsc = 0; tsc < 200; tsc++)
        add(backlog, make(tsc % 2, tsc, false));
    ck_assert_uint_eq(vt_backlog_sort(backlog), 200);
    ck_assert(!vt_backlog_has_overflowed(backlog));
    for (size_t i = 0; i < 200; i++) {
        struct raw raw = make(i / 100, i % 100 * 2 + i / 100, false);

        ck_assert_mem_eq(vt_backlog_sample(backlog, i), &raw.sample, sizeof raw.sample);
        ck_assert(!memcmp(vt_backlog_stacks(backlog, i), raw.stack, STACK_BYTES));
    }
}
END_TEST

START_TEST(stacks_go_first_and_then_samples)
{
    g_autoptr(vt_backlog) backlog = vt_backlog_new(100000);

    for (uint64_t tsc = 1; tsc < 200; tsc++)
        add(backlog, make(0, tsc, true));

    size_t count = vt_backlog_sort(backlog);

    ck_assert(vt_backlog_has_overflowed(backlog) && count > 20 && count < 80);
    ck_assert_ptr_nonnull(vt_backlog_stacks(backlog, 1));
    ck_assert_ptr_null(vt_backlog_stacks(backlog, 4));
}
END_TEST

START_TEST(a_sample_that_overstates_its_stacks_is_dropped)
{
    g_autoptr(vt_backlog) backlog = vt_backlog_new(1 << 20);
    struct raw raw = make(0, 1, false);

    vt_backlog_add(backlog, (const void *)&raw, sizeof raw - 8);
    raw.sample.ranges[1].size_bytes += 8;
    add(backlog, raw);
    ck_assert_uint_eq(vt_backlog_sort(backlog), 0);
}
END_TEST

Suite *vt_test_suite(void)
{
    return VT_SUITE("backlog", like_stacks_are_held_once_and_come_back_in_order,
                    stacks_go_first_and_then_samples,
                    a_sample_that_overstates_its_stacks_is_dropped);
}
