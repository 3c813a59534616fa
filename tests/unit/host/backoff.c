#include "host/budget/backoff.h"
#include "tests/unit/unit.h"

#include <glib.h>

START_TEST(falls_at_once_to_a_floor_and_only_rises_after_that)
{
    struct vt_backoff backoff = {0};

    vt_backoff_update(&backoff, 1);
    ck_assert_double_eq(vt_backoff_factor(&backoff), 0.125);
    for (int slot = 0; slot < 100; slot++)
        vt_backoff_update(&backoff, 1);
    ck_assert_double_eq(vt_backoff_factor(&backoff), 0.125);
    for (int slot = 0; slot < 20; slot++) {
        unsigned before = backoff.level;

        vt_backoff_update(&backoff, 0.1);
        ck_assert(backoff.level == before || (slot >= 4 && backoff.level == before - 1));
    }
    ck_assert_uint_eq(backoff.level, 0);
}
END_TEST

static unsigned count_changes(double strain_at_level[2], double noise)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(7);
    struct vt_backoff backoff = {0};
    unsigned changes = 0;

    for (int slot = 0; slot < 1000; slot++) {
        unsigned before = backoff.level;

        vt_backoff_update(&backoff,
                          strain_at_level[!!before] + noise * g_rand_double_range(random, -1, 1));
        changes += backoff.level != before;
    }
    return changes;
}

START_TEST(does_not_oscillate)
{
    ck_assert_uint_eq(count_changes((double[]){0.3, 0.3}, 0.03), 1);
    /* Where tracing is itself the strain, it tries again only once in 80 slots. */
    ck_assert_uint_lt(count_changes((double[]){0.4, 0.1}, 0), 2 * (1000 / 80 + 5));
}
END_TEST

Suite *vt_test_suite(void)
{
    return VT_SUITE("backoff", falls_at_once_to_a_floor_and_only_rises_after_that,
                    does_not_oscillate);
}
