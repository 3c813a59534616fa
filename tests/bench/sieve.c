/* The sieve beside a bare loop over libipt's packet decoder, on one core, on simulated streams. */

#include "decoder/pt/sieve.h"
#include "tests/bench/target.h"
#include "tests/unit/support/machine.h"

#include <intel-pt.h>
#include <stdio.h>
#include <stdlib.h>

#define ROUNDS 15
#define INSTRUCTIONS 40000000
#define DRAIN_BYTES (4u << 20)
#define TARGET_RATIO 3

static struct vt_owner owner_of(G_GNUC_UNUSED void *context, const struct vt_span *span)
{
    return (struct vt_owner){
        .kind = machine_world_of_vmcs(span->vmcs) == TARGET ? VT_OWNER_TARGET : VT_OWNER_FOREIGN};
}

static void count_chunk(void *kept_bytes, const struct vt_chunk *chunk)
{
    *(size_t *)kept_bytes += chunk->size_bytes;
}

static void no_gap(G_GNUC_UNUSED void *context, const char *cause, G_GNUC_UNUSED uint64_t begin,
                   G_GNUC_UNUSED uint64_t end)
{
    g_error("the sieve lost trace: %s", cause);
}

static size_t run_sieve(const struct machine *run)
{
    size_t kept_bytes = 0;
    g_autoptr(vt_sieve) sieve =
        vt_sieve_new(&run->params, VT_SCOPE_ALL, run->begin_tsc,
                     &(struct vt_sieve_hooks){owner_of, count_chunk, no_gap, NULL, &kept_bytes});

    for (size_t at = 0; at < run->stream->len; at += DRAIN_BYTES)
        vt_sieve_feed(sieve, run->stream->data + at, MIN(run->stream->len - at, DRAIN_BYTES));
    vt_sieve_finish(sieve, run->end_tsc);
    return kept_bytes;
}

static void run_libipt(const struct machine *run)
{
    struct pt_config config = {.size = sizeof config,
                               .begin = run->stream->data,
                               .end = run->stream->data + run->stream->len};
    struct pt_packet_decoder *decoder = pt_pkt_alloc_decoder(&config);
    struct pt_packet packet;
    int status = pt_pkt_sync_forward(decoder);

    while (status >= 0)
        status = pt_pkt_next(decoder, &packet, sizeof packet);
    g_assert_cmpint(status, ==, -pte_eos);
    pt_pkt_free_decoder(decoder);
}

static int compare_times(const void *a, const void *b)
{
    return (*(const gint64 *)a > *(const gint64 *)b) - (*(const gint64 *)a < *(const gint64 *)b);
}

static double median_rate(gint64 *times_us, size_t bytes)
{
    qsort(times_us, ROUNDS, sizeof *times_us, compare_times);

    gint64 median_us = times_us[ROUNDS / 2];

    return (double)bytes / median_us;
}

/* Returns the ratio of the rates. */
static double measure(const char *name, struct machine_options options)
{
    gint64 ours_us[ROUNDS], theirs_us[ROUNDS];
    size_t kept_bytes = 0;

    options.seed = 1;
    options.n_instructions = INSTRUCTIONS;
    options.mtc_period = 11;

    g_autoptr(machine) run = machine_run(&options);
    size_t bytes = run->stream->len;

    for (int round = 0; round < ROUNDS; round++) {
        gint64 began_us = g_get_monotonic_time();

        kept_bytes = run_sieve(run);
        ours_us[round] = g_get_monotonic_time() - began_us;
        run_libipt(run);
        theirs_us[round] = g_get_monotonic_time() - began_us - ours_us[round];
    }

    double ours = median_rate(ours_us, bytes), theirs = median_rate(theirs_us, bytes);

    printf("%-32s %7.1f %5.0f%% %12.0f %12.0f %7.1f\n", name, bytes / 1e6,
           100.0 * kept_bytes / bytes, ours, theirs, ours / theirs);
    return ours / theirs;
}

int main(void)
{
    printf("%-32s %7s %6s %12s %12s %7s\n", "Simulated stream", "MB", "kept", "sieve MB/s",
           "libipt MB/s", "ratio");

    static const struct {
        const char *name;
        struct machine_options options;
    } streams[] = {
        {"An exit in 20,000 instructions", {.span_instructions = 20000}},
        {"An exit in 1,000 instructions", {.span_instructions = 1000}},
        {"Runs of PAD", {.span_instructions = 20000, .pad = true}},
        {"Cycle packets", {.span_instructions = 20000, .cyc = true}},
    };
    double least = G_MAXDOUBLE;

    for (size_t i = 0; i < G_N_ELEMENTS(streams); i++) {
        double ratio = measure(streams[i].name, streams[i].options);

        least = MIN(least, ratio);
    }
    bench_target("The sieve alone, against libipt's packet loop",
                 G_STRINGIFY(TARGET_RATIO) " times", least >= TARGET_RATIO, "%.1f times", least);
    return 0;
}
