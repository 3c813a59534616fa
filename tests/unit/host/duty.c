#include "host/method/pt/duty.h"
#include "tests/unit/unit.h"

#include <glib.h>
#include <math.h>

#define MIB (1 << 20)
#define MAX_SOURCES 64
#define N_PARTS 4
#define SILICON 450e6

/* A host that writes, publishes and sieves trace as time passes. */
struct host {
    struct vt_duty_facts facts;
    unsigned n_sources;
    uint64_t buffer_bytes;
    double bytes_per_s[MAX_SOURCES], later_bytes_per_s[MAX_SOURCES];
    double later_s;     /* 0 if the rates never change */
    double sieve_per_s; /* of each source */
    double late_s;      /* the most by which a step is late */

    struct vt_duty duty;
    struct vt_duty_source sources[MAX_SOURCES];
    double written[MAX_SOURCES], sieved[MAX_SOURCES], lost_bytes;
    double on_s[MAX_SOURCES][N_PARTS]; /* in each quarter of the window */
    unsigned n_steps, most_on;
};

static void advance(struct host *host, unsigned i, double from_s, double length_s)
{
    struct vt_duty_source *source = &host->sources[i];
    bool is_later = host->later_s && from_s >= host->later_s;
    double rate = is_later ? host->later_bytes_per_s[i] : host->bytes_per_s[i];
    double written = host->written[i] + (source->is_on ? rate * length_s : 0);

    host->sieved[i] = MIN(host->sieved[i] + host->sieve_per_s * length_s, written);
    host->written[i] = MIN(written, host->sieved[i] + host->buffer_bytes);
    host->lost_bytes += written - host->written[i];
    source->written_bytes = host->written[i];
    source->sieved_bytes = host->sieved[i];
    if (source->is_on)
        host->on_s[i][(int)(N_PARTS * from_s / host->facts.window_s)] += length_s;
}

static void run(struct host *host, uint32_t seed)
{
    g_autoptr(GRand) dice = g_rand_new_with_seed(seed);
    double now_s = 0, next_s = VT_DUTY_PROBE_S;

    host->duty.seed = seed;
    for (unsigned i = 0; i < host->n_sources; i++)
        host->sources[i] = vt_duty_source_start(host->buffer_bytes, 0);
    while (now_s < host->facts.window_s) {
        next_s += g_rand_double(dice) * host->late_s;
        next_s = MIN(next_s, host->facts.window_s);
        for (unsigned i = 0; i < host->n_sources; i++)
            advance(host, i, now_s, next_s - now_s);
        host->facts.now_s = now_s = next_s;
        next_s = vt_duty_step(&host->duty, &host->facts, host->sources, host->n_sources);
        ck_assert_double_gt(next_s, now_s);
        host->n_steps++;

        unsigned n_on = 0;

        for (unsigned i = 0; i < host->n_sources; i++)
            n_on += host->sources[i].is_on;
        host->most_on = MAX(host->most_on, n_on);
    }
}

static struct host busy_host(unsigned n_sources)
{
    struct host host = {.facts = {.window_s = 2, .n_spare_cpus = 2, .store_bytes = 1e12},
                        .n_sources = n_sources,
                        .buffer_bytes = n_sources > 32 ? 4 * MIB : 8 * MIB,
                        .sieve_per_s = 1e9,
                        .late_s = 1e-4};

    for (unsigned i = 0; i < n_sources; i++)
        host.bytes_per_s[i] = SILICON;
    return host;
}

static double written_bytes(const struct host *host)
{
    double sum = 0;

    for (unsigned i = 0; i < host->n_sources; i++)
        sum += host->written[i];
    return sum;
}

static double spread(GRand *dice, double least, double most)
{
    return exp(g_rand_double_range(dice, log(least), log(most)));
}

static void assert_spread(const struct host *host, uint32_t seed)
{
    for (unsigned i = 0; i < host->n_sources; i++)
        for (unsigned part = 0; part < N_PARTS; part++)
            ck_assert_msg(host->on_s[i][part] > 0, "seed %u: source %u, part %u", seed, i, part);
}

START_TEST(any_host_keeps_to_its_limits_and_uses_them)
{
    for (uint32_t seed = 0; seed < 150; seed++) {
        g_autoptr(GRand) dice = g_rand_new_with_seed(seed);
        struct host host = busy_host(spread(dice, 1, MAX_SOURCES));
        double wanted_bytes = 0;

        host.facts.window_s = spread(dice, 1, 5);
        host.facts.n_spare_cpus = g_rand_int_range(dice, 0, 8);
        host.facts.store_bytes = spread(dice, 150e6, 5e9);
        for (unsigned i = 0; i < host.n_sources; i++) {
            host.bytes_per_s[i] = g_rand_boolean(dice) ? SILICON : spread(dice, 1e4, 900e6);
            wanted_bytes += host.bytes_per_s[i] * host.facts.window_s;
        }
        run(&host, seed);

        double most_bytes = MIN(host.facts.store_bytes, vt_duty_decodable_bytes(&host.facts));

        ck_assert_msg(written_bytes(&host) <= 1.1 * most_bytes, "seed %u", seed);
        ck_assert_msg(written_bytes(&host) >= 0.8 * MIN(most_bytes, wanted_bytes), "seed %u", seed);
        ck_assert_msg(!host.lost_bytes, "seed %u", seed);
        assert_spread(&host, seed);
    }
}
END_TEST

START_TEST(a_few_megabytes_a_second_are_never_thinned)
{
    for (uint32_t seed = 0; seed < 50; seed++) {
        g_autoptr(GRand) dice = g_rand_new_with_seed(seed);
        struct host host = busy_host(g_rand_int_range(dice, 1, 5));

        host.buffer_bytes = 16 * MIB;
        host.sieve_per_s = g_rand_boolean(dice) ? 0 : 20e6;
        host.late_s = 0.02;
        host.later_s = 1;
        for (unsigned i = 0; i < host.n_sources; i++) {
            host.bytes_per_s[i] = spread(dice, 1e3, 4e6);
            host.later_bytes_per_s[i] = spread(dice, 1e3, 4e6);
        }
        run(&host, seed);
        for (unsigned i = 0; i < host.n_sources; i++)
            ck_assert_msg(!host.sources[i].off_s, "seed %u", seed);
        ck_assert_uint_le(host.n_steps, 300);
    }
}
END_TEST

START_TEST(a_quiet_source_stays_on_beside_busy_ones)
{
    struct host host = busy_host(32);

    host.bytes_per_s[7] = 1e6;
    run(&host, 1);
    ck_assert_double_eq(host.sources[7].off_s, 0);
    for (unsigned i = 0; i < host.n_sources; i++)
        ck_assert(i == 7 || fabs(host.written[i] / host.written[0] - 1) < 0.1);
    ck_assert_double_gt(host.duty.off_s[VT_DUTY_DECODING], 31 * 1.9);
}
END_TEST

START_TEST(without_cpu_time_the_buffers_last_the_window)
{
    for (uint32_t seed = 0; seed < 28; seed++) {
        struct host host = busy_host(1 << seed % 7);

        host.sieve_per_s = seed % 2 ? 0 : 1e6;
        run(&host, seed);
        ck_assert_msg(!host.lost_bytes, "seed %u", seed);
        ck_assert_double_gt(host.written[0], host.buffer_bytes / 2.0);
        assert_spread(&host, seed);
    }
}
END_TEST

START_TEST(sources_that_all_speed_up_are_still_traced_to_the_end)
{
    for (uint32_t seed = 0; seed < 10; seed++) {
        struct host host = busy_host(32);

        host.later_s = 0.6;
        for (unsigned i = 0; i < host.n_sources; i++) {
            host.bytes_per_s[i] = 1e5;
            host.later_bytes_per_s[i] = SILICON;
        }
        run(&host, seed);
        ck_assert_double_lt(written_bytes(&host), 2 * vt_duty_decodable_bytes(&host.facts));
        assert_spread(&host, seed);
    }
}
END_TEST

START_TEST(late_steps_make_fewer_slices_and_not_earlier_ones)
{
    for (uint32_t seed = 0; seed < 10; seed++) {
        struct host host = busy_host(32);

        host.late_s = 0.004;
        run(&host, seed);
        ck_assert_uint_le(host.most_on, VT_DUTY_GROUP_SOURCES);
        ck_assert_double_lt(written_bytes(&host), 1.3 * vt_duty_decodable_bytes(&host.facts));

        /* Each source can now afford only about six slices. */
        double last_s = 0, all_s = 0;

        for (unsigned i = 0; i < host.n_sources; i++) {
            ck_assert_double_gt(host.on_s[i][2] + host.on_s[i][3], 0);
            last_s += host.on_s[i][N_PARTS - 1];
            all_s += host.written[i] / SILICON;
        }
        ck_assert_double_gt(last_s, all_s / N_PARTS / 2);
    }
}
END_TEST

Suite *vt_test_suite(void)
{
    return VT_SUITE("duty", any_host_keeps_to_its_limits_and_uses_them,
                    a_few_megabytes_a_second_are_never_thinned,
                    a_quiet_source_stays_on_beside_busy_ones,
                    without_cpu_time_the_buffers_last_the_window,
                    sources_that_all_speed_up_are_still_traced_to_the_end,
                    late_steps_make_fewer_slices_and_not_earlier_ones);
}
