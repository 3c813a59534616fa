#include "host/recording/forecast.h"
#include "tests/unit/unit.h"

#include <math.h>

#define MIB (1 << 20)
#define MAX_VCPUS 64
#define LOOK_S 0.1

struct host {
    struct vt_request request;
    unsigned n_vcpus;
    double bytes_per_s[MAX_VCPUS];
    double window_s, n_cpus, sieve_per_cpu_s, compression, room_bytes;
    uint64_t buffer_bytes;
    struct vt_buffer_use buffers[MAX_VCPUS];
};

static double spread(GRand *dice, double least, double most)
{
    return exp(g_rand_double_range(dice, log(least), log(most)));
}

/* What the host has done by then, if its CPUs are shared in proportion to the rates. */
static struct vt_forecast_facts facts_at(struct host *host, double now_s)
{
    double all_per_s = 0, sieved_bytes = 0;

    for (unsigned i = 0; i < host->n_vcpus; i++)
        all_per_s += host->bytes_per_s[i];
    for (unsigned i = 0; i < host->n_vcpus; i++) {
        double rate = host->bytes_per_s[i];
        double part = MIN(host->n_cpus * rate / all_per_s, 1);
        double sieved = MIN(rate, part * host->sieve_per_cpu_s) * now_s;
        double waiting = rate * now_s - sieved;

        host->buffers[i] = (struct vt_buffer_use){.vcpu = i,
                                                  .bytes_per_s = rate,
                                                  .size_bytes = host->buffer_bytes,
                                                  .waiting_bytes = MIN(waiting, host->buffer_bytes),
                                                  .sieved_bytes = sieved,
                                                  .has_filled = waiting >= host->buffer_bytes};
        sieved_bytes += sieved;
    }

    double stored_bytes = MIN(sieved_bytes / host->compression, host->room_bytes);

    return (struct vt_forecast_facts){.request = &host->request,
                                      .n_vcpus = host->n_vcpus,
                                      .buffers = host->buffers,
                                      .n_buffers = host->n_vcpus,
                                      .window_s = host->window_s,
                                      .elapsed_s = now_s,
                                      .sieved_per_s = sieved_bytes / now_s,
                                      .sieved_per_cpu_s = host->sieve_per_cpu_s,
                                      .host_memory_bytes = UINT64_C(256) << 30,
                                      .stored_bytes = stored_bytes,
                                      .room_bytes = host->room_bytes - stored_bytes,
                                      .stored_per_raw = 1 / host->compression,
                                      .is_in_store = true};
}

static bool fills_a_buffer(struct host host)
{
    facts_at(&host, host.window_s);
    for (unsigned i = 0; i < host.n_vcpus; i++)
        if (host.buffers[i].has_filled)
            return true;
    return false;
}

static bool fits(struct host host)
{
    double raw_bytes = 0;

    for (unsigned i = 0; i < host.n_vcpus; i++)
        raw_bytes += host.bytes_per_s[i] * host.window_s;
    return !fills_a_buffer(host) && raw_bytes / host.compression <= host.room_bytes;
}

static struct host random_host(uint32_t seed)
{
    g_autoptr(GRand) dice = g_rand_new_with_seed(seed);
    struct host host = {.request.mode = VT_MODE_THREAD};

    host.n_vcpus = spread(dice, 1, MAX_VCPUS);
    host.window_s = spread(dice, 0.5, 20);
    host.n_cpus = spread(dice, 0.5, 64);
    host.sieve_per_cpu_s = spread(dice, 300e6, 2e9);
    host.compression = spread(dice, 3, 15);
    host.room_bytes = spread(dice, 200e6, 50e9);
    host.buffer_bytes = MIB << g_rand_int_range(dice, 2, 5);
    for (unsigned i = 0; i < host.n_vcpus; i++)
        host.bytes_per_s[i] = g_rand_boolean(dice) ? 450e6 : spread(dice, 1e6, 450e6);
    return host;
}

START_TEST(each_remedy_makes_it_fit)
{
    unsigned n_windows = 0, n_lists = 0, n_limits = 0;

    for (uint32_t seed = 0; seed < 1000; seed++) {
        struct host host = random_host(seed), shorter = host, fewer = host, larger = host;
        struct vt_forecast_facts facts = facts_at(&host, LOOK_S);
        unsigned shortfalls = vt_forecast_shortfalls(&facts);

        /* A buffer that fills slowly gets a later warning. */
        if (!shortfalls || !facts.room_bytes ||
            (!(shortfalls & VT_SHORT_OF_BUFFER) && fills_a_buffer(host)))
            continue;

        struct vt_remedies remedies = vt_forecast_remedies(&facts, shortfalls);

        ck_assert_msg(!fits(host), "seed %u", seed);
        shorter.window_s = remedies.window_ns / 1e9;
        fewer.n_vcpus = remedies.n_vcpus;
        larger.buffer_bytes = remedies.buffer_bytes ?: host.buffer_bytes;
        larger.room_bytes = remedies.room_bytes ?: host.room_bytes;
        ck_assert_msg(remedies.window_ns && fits(shorter), "seed %u", seed);
        n_windows++;
        if (remedies.n_vcpus) {
            ck_assert_msg(fits(fewer), "seed %u", seed);
            n_lists++;
        }
        if (remedies.buffer_bytes || shortfalls == VT_SHORT_OF_ROOM) {
            ck_assert_msg(fits(larger), "seed %u", seed);
            n_limits++;
        }
    }
    ck_assert(n_windows > 300 && n_lists > 100 && n_limits > 200);
}
END_TEST

START_TEST(what_does_not_fit_is_known_before_the_end)
{
    for (uint32_t seed = 0; seed < 1000; seed++) {
        struct host host = random_host(seed);
        struct vt_forecast_facts facts = facts_at(&host, 0.8 * host.window_s);

        ck_assert_msg(fits(host) || vt_forecast_shortfalls(&facts), "seed %u", seed);
    }
}
END_TEST

START_TEST(a_warning_has_the_cause_and_the_options)
{
    struct host host = {.request.mode = VT_MODE_THREAD,
                        .n_vcpus = 32,
                        .window_s = 2,
                        .n_cpus = 4,
                        .sieve_per_cpu_s = 900e6,
                        .compression = 4,
                        .room_bytes = 750e6,
                        .buffer_bytes = 8 * MIB};

    for (unsigned i = 0; i < host.n_vcpus; i++)
        host.bytes_per_s[i] = 450e6;

    struct vt_forecast_facts facts = facts_at(&host, LOOK_S);
    g_autofree char *text = vt_forecast_explain(&facts, vt_forecast_shortfalls(&facts));

    for (const char *const *part =
             (const char *const[]){"about 75% of it is lost", "in 833ms", "--for 11.0ms",
                                   "--vcpu 0;", "--buffer 2G with 'memory = ", "'store = 159G'",
                                   "--only-function", "--when-full", NULL};
         *part; part++)
        ck_assert_msg(strstr(text, *part), "%s: %s", *part, text);
}
END_TEST

Suite *vt_test_suite(void)
{
    return VT_SUITE("forecast", each_remedy_makes_it_fit, what_does_not_fit_is_known_before_the_end,
                    a_warning_has_the_cause_and_the_options);
}
