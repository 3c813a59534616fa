#include "decoder/pt/guest-clock.h"
#include "tests/unit/unit.h"

#include <stdlib.h>

#define HOST (UINT64_C(0x0512345678900000))
#define ERROR_TICKS 8000
#define ONE (UINT64_C(1) << 48)

/* kvm_read_l1_tsc(), cut to the 56 bits of a packet. */
static uint64_t guest_tsc(uint64_t host, uint64_t ratio, int64_t offset)
{
    return ((uint64_t)((unsigned __int128)host * ratio >> 48) + offset) & VT_TSC_MASK;
}

static int64_t miss(const struct vt_guest_clock *clock, uint64_t host, uint64_t ratio,
                    int64_t offset)
{
    uint64_t ours = 0;
    uint64_t doubt = vt_guest_clock_to_host(clock, guest_tsc(host, ratio, offset), HOST, &ours);

    ck_assert_uint_le(doubt, 2 * ERROR_TICKS);
    ck_assert_uint_le(llabs((int64_t)(ours - host)), doubt + 2);
    return llabs((int64_t)(ours - host));
}

static const uint64_t ratios[] = {ONE, ONE / 10 * 7, ONE / 100 * 131};
static const int64_t offsets[] = {0, -(int64_t)HOST, INT64_C(0x7fffffffffff0000)};

START_TEST(kvms_figures_are_exact)
{
    for (int i = 0; i < 9; i++) {
        struct vt_guest_clock clock = {
            .told = true, .offset = offsets[i % 3], .ratio = ratios[i / 3], .fraction_bits = 48};

        ck_assert_int_le(miss(&clock, HOST + UINT64_C(90000000000), clock.ratio, clock.offset), 2);
    }
}
END_TEST

/* Each sample's host time lags, as the last MTC's does. */
static void teach(struct vt_guest_clock *clock, uint64_t from, uint64_t ratio, int64_t offset)
{
    for (uint64_t i = 0; i < 100; i++) {
        uint64_t host = from + i * 100000;

        vt_guest_clock_learn(clock, guest_tsc(host, ratio, offset), host - i * 7919 % ERROR_TICKS,
                             ERROR_TICKS);
    }
}

START_TEST(offset_and_scaling_are_learnt)
{
    for (int i = 0; i < 9; i++) {
        struct vt_guest_clock clock = {0};
        uint64_t host;

        ck_assert_uint_eq(vt_guest_clock_to_host(&clock, 1, HOST, &host), UINT64_MAX);
        teach(&clock, HOST, ratios[i / 3], offsets[i % 3]);
        ck_assert_int_le(miss(&clock, HOST + 12000000, ratios[i / 3], offsets[i % 3]),
                         2 * ERROR_TICKS);
    }
}
END_TEST

START_TEST(a_changed_offset_is_learnt_anew)
{
    struct vt_guest_clock clock = {.told = true, .offset = 5, .ratio = 1};

    teach(&clock, HOST, ONE, 5);
    ck_assert(clock.told);
    teach(&clock, HOST + 10000000, ONE, -999999999);
    ck_assert_int_le(miss(&clock, HOST + 25000000, ONE, -999999999), 2 * ERROR_TICKS);
}
END_TEST

Suite *vt_test_suite(void)
{
    return VT_SUITE("guest-clock", kvms_figures_are_exact, offset_and_scaling_are_learnt,
                    a_changed_offset_is_learnt_anew);
}
