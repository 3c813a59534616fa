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

struct counts {
    bool is_unique;
    unsigned n_samples, n_with_stacks;
};

static void check_sample(void *context, const struct vt_sample *sample, const uint8_t *stacks)
{
    struct counts *counts = context;
    struct raw raw = make(counts->n_samples % 2, counts->n_samples, counts->is_unique);

    raw.sample.size_bytes = stacks ? sizeof raw : sizeof raw.sample;
    ck_assert_mem_eq(sample, &raw.sample, sizeof raw.sample);
    ck_assert(!stacks || !memcmp(stacks, raw.stack, STACK_BYTES));
    ck_assert(!stacks || counts->n_with_stacks++ == counts->n_samples);
    counts->n_samples++;
}

static struct counts read_back(struct vt_backlog *backlog, bool is_unique)
{
    struct counts counts = {is_unique, 0, 0};

    vt_backlog_read(backlog, check_sample, &counts);
    return counts;
}

START_TEST(like_stacks_take_little_room_and_come_back_in_order)
{
    g_autoptr(vt_backlog) backlog = vt_backlog_new(256 << 10);

    for (uint64_t tsc = 0; tsc < 200; tsc++)
        add(backlog, make(tsc % 2, tsc, false));
    ck_assert(!vt_backlog_has_overflowed(backlog));
    for (int i = 0; i < 2; i++)
        ck_assert_uint_eq(read_back(backlog, false).n_with_stacks, 200);
}
END_TEST

START_TEST(stacks_go_first)
{
    g_autoptr(vt_backlog) backlog = vt_backlog_new(2 << 20);

    for (uint64_t tsc = 0; tsc < 200; tsc++)
        add(backlog, make(tsc % 2, tsc, true));

    struct counts counts = read_back(backlog, true);

    ck_assert(vt_backlog_has_overflowed(backlog) && counts.n_samples == 200);
    ck_assert(counts.n_with_stacks > 80 && counts.n_with_stacks < (2 << 20) / STACK_BYTES);
}
END_TEST

START_TEST(samples_go_next)
{
    g_autoptr(vt_backlog) backlog = vt_backlog_new(256 << 10);

    for (uint64_t tsc = 0; tsc < 200; tsc++)
        add(backlog, make(tsc % 2, tsc, true));
    ck_assert_uint_lt(read_back(backlog, true).n_samples, 25);
}
END_TEST

START_TEST(a_sample_that_overstates_its_stacks_is_dropped)
{
    g_autoptr(vt_backlog) backlog = vt_backlog_new(1 << 20);
    struct raw raw = make(0, 1, false);

    vt_backlog_add(backlog, (const void *)&raw, sizeof raw - 8);
    raw.sample.ranges[1].size_bytes += 8;
    add(backlog, raw);
    ck_assert_uint_eq(read_back(backlog, false).n_samples, 0);
}
END_TEST

Suite *vt_test_suite(void)
{
    return VT_SUITE("backlog", like_stacks_take_little_room_and_come_back_in_order, stacks_go_first,
                    samples_go_next, a_sample_that_overstates_its_stacks_is_dropped);
}
