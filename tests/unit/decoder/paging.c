#include "decoder/image/paging.h"
#include "tests/unit/unit.h"

#define PAGES 16
#define P 1
#define HUGE 0x80
#define NX (UINT64_C(1) << 63)
#define KERNEL_TEXT UINT64_C(0xffffffff81000000)

static uint64_t ram[PAGES][VT_PAGE_ENTRIES];
static unsigned reads;

static const uint64_t *read_ram(void *context, uint64_t gpa)
{
    (void)context;
    reads++;
    return gpa / VT_PAGE_BYTES < PAGES ? ram[gpa / VT_PAGE_BYTES] : NULL;
}

static const struct vt_paging four = {4, read_ram, NULL}, five = {5, read_ram, NULL};

/* Chains the tables in pages 0, 1, ... from the top level down to `leaf_level`. */
static void map(unsigned levels, unsigned leaf_level, uint64_t gva, uint64_t entry)
{
    for (unsigned level = levels; level >= leaf_level; level--)
        ram[levels - level][gva >> (3 + 9 * level) & 511] =
            level == leaf_level ? entry : (levels - level + 1) * VT_PAGE_BYTES | P;
}

static uint64_t translate(const struct vt_paging *paging, uint64_t gva, bool code)
{
    uint64_t gpa;

    return vt_paging_translate(paging, ram[0], gva, code, &gpa) ? gpa : UINT64_MAX;
}

static bool count_page(void *count, uint64_t gva, uint64_t gpa)
{
    (void)gva;
    (void)gpa;
    return ++*(uint64_t *)count;
}

START_TEST(pages_of_each_size)
{
    map(4, 1, 0x7f1234567000, 0xabc000 | P);
    ck_assert_uint_eq(translate(&four, 0x7f1234567fff, true), 0xabc000);
    ck_assert_uint_eq(translate(&four, 0x7f1234568000, true), UINT64_MAX);
    ck_assert_uint_eq(translate(&four, 0x17f1234567000, true), UINT64_MAX);
    /* Bit 12 of a large page's entry is PAT, not address. */
    map(4, 2, KERNEL_TEXT, 0x140000000 | 0x1000 | HUGE | P);
    ck_assert_uint_eq(translate(&four, KERNEL_TEXT + 0x1fe123, true), 0x1401fe000);
    map(4, 3, 0x40000000, 0x80000000 | HUGE | P);
    ck_assert_uint_eq(translate(&four, 0x7fffe000, true), 0xbfffe000);
}
END_TEST

START_TEST(no_execute_counts_below_the_root)
{
    map(4, 1, 0x400000, 0xabc000 | P);
    ram[0][0] |= NX;
    ck_assert_uint_eq(translate(&four, 0x400000, true), 0xabc000);
    ram[2][2] |= NX;
    ck_assert_uint_eq(translate(&four, 0x400000, true), UINT64_MAX);
    ck_assert_uint_eq(translate(&four, 0x400000, false), 0xabc000);
}
END_TEST

START_TEST(five_levels_are_recognised)
{
    map(5, 2, KERNEL_TEXT, 0x200000 | HUGE | P);
    ck_assert_uint_eq(vt_paging_guess_levels(&four, ram[0]), 5);
    ck_assert_uint_eq(translate(&five, KERNEL_TEXT + 0x1000, true), 0x201000);
}
END_TEST

START_TEST(visits_a_range_of_a_large_page)
{
    uint64_t budget = 100, count = 0;

    map(4, 2, KERNEL_TEXT, 0x200000 | HUGE | P);
    ck_assert(vt_paging_visit_code(&four, ram[0], KERNEL_TEXT + 0x1800, KERNEL_TEXT + 0x4000,
                                   &budget, count_page, &count));
    ck_assert_uint_eq(count, 4);
}
END_TEST

START_TEST(hostile_tables_cost_only_the_budget)
{
    uint64_t budget = 5000, count = 0;

    for (int i = 0; i < VT_PAGE_ENTRIES; i++)
        ram[0][i] = (i % 2 ? 0xdead0000 : 0) | P;
    ck_assert(!vt_paging_visit_code(&four, ram[0], 0, UINT64_MAX, &budget, count_page, &count));
    ck_assert_uint_eq(reads + count, 5000);
    ck_assert_uint_eq(translate(&four, UINT64_C(1) << 39, true), UINT64_MAX);
}
END_TEST

Suite *vt_test_suite(void)
{
    return VT_SUITE("paging", pages_of_each_size, no_execute_counts_below_the_root,
                    five_levels_are_recognised, visits_a_range_of_a_large_page,
                    hostile_tables_cost_only_the_budget);
}
