#include "host/method/pt/duty.h"

#include <glib.h>
#include <math.h>
#include <stdlib.h>

#define PERIOD_S 0.05
#define MIN_PERIOD_S 0.005
#define MIN_PERIODS 20

/* A source that stays on is looked at so often, in case it speeds up. */
#define LOOK_S 0.01
#define MIN_LOOK_S 0.0002

/* Below the slowest rates of docs/performance.md, on one CPU: of finding the code that ran, and of
 * a report on a kernel's and a program's flow. `why` follows a thinned flow for its exits, its
 * calls and its estimates. */
#define FOUND_BYTES_PER_S 170e6
#define FOLLOWED_BYTES_PER_S 90e6
#define FLOW_PASSES 3
#define DECODED_BYTES_PER_S (1 / (1 / FOUND_BYTES_PER_S + FLOW_PASSES / FOLLOWED_BYTES_PER_S))

/* They may take twice as long as the window, and not all of them can use many CPUs. */
#define DECODING_PER_WINDOW 2
#define MIN_DECODING_S 4
#define MAX_DECODING_CPUS 4u

/* A slice loses what comes before its first PSB, which is up to 16 KiB. */
#define MIN_SLICE_BYTES (128 << 10)

/* For so many periods, a source can save its share or be ahead of it. */
#define CREDIT_PERIODS 8

/* Of a buffer, until the sieve is known to be behind; and then, for the rest of the window. */
#define USABLE_PART 0.625
#define USABLE_PART_IF_BEHIND 0.875

/* A drain thread that has CPU time looks at its buffer more often than this. */
#define SIEVE_LAG_S 0.03

/* The slices that are on together write no more than a group of busy vCPUs does, or than so many
 * times the average. */
#define GROUP_BYTES_PER_S (VT_DUTY_GROUP_SOURCES * 500e6)
#define PEAK_TO_AVERAGE 3

/* A source that is slower than this can stay on while the others are probed. */
#define QUIET_BYTES_PER_S 50e6

/* A rate rises at once, and falls by no more than this in a period. */
#define RATE_DECAY 0.7

double vt_duty_decodable_bytes(const struct vt_duty_facts *facts)
{
    return DECODED_BYTES_PER_S * CLAMP(facts->n_spare_cpus, 1, MAX_DECODING_CPUS) *
           MAX(DECODING_PER_WINDOW * facts->window_s, MIN_DECODING_S);
}

static double free_bytes(const struct vt_duty_source *source)
{
    return (source->is_behind ? USABLE_PART_IF_BEHIND : USABLE_PART) * source->buffer_bytes -
           (double)(source->written_bytes - source->sieved_bytes);
}

static double min_slice_bytes(const struct vt_duty_source *source)
{
    return MIN(MIN_SLICE_BYTES, source->buffer_bytes / 4.0);
}

static void time_sieve(struct vt_duty_source *source, double now_s)
{
    double waited_s = now_s - source->mark_s;
    bool has_reached = source->sieved_bytes >= source->mark_bytes;

    if (waited_s > SIEVE_LAG_S && source->mark_bytes > source->mark_sieved_bytes) {
        source->is_behind = true;
        source->sieve_bytes_per_s = (source->sieved_bytes - source->mark_sieved_bytes) / waited_s;
    } else if (has_reached) {
        source->is_behind = false;
    }
    if (!has_reached)
        return;
    source->mark_s = now_s;
    source->mark_bytes = source->written_bytes;
    source->mark_sieved_bytes = source->sieved_bytes;
}

static void charge(struct vt_duty *duty, struct vt_duty_source *source, double now_s)
{
    double bytes = source->written_bytes - source->charged_bytes;
    double elapsed_s = now_s - source->stepped_s;

    if (source->is_on) {
        source->period_on_s += elapsed_s;
    } else {
        source->off_s += elapsed_s;
        duty->off_s[source->limit] += elapsed_s;
    }
    source->stepped_s = now_s;
    source->charged_bytes = source->written_bytes;
    source->credit_bytes -= bytes;
    source->period_bytes += bytes;
    duty->period_left_bytes -= bytes;
    duty->spent_bytes += bytes;
    time_sieve(source, now_s);
}

static void measure(struct vt_duty_source *source)
{
    if (source->period_on_s <= 0)
        return;
    source->bytes_per_s =
        MAX(source->period_bytes / source->period_on_s, RATE_DECAY * source->bytes_per_s);
    source->period_bytes = source->period_on_s = 0;
}

/* What the sieve does not get to in the window has to wait in the buffer. */
static double sievable_bytes_per_s(const struct vt_duty_source *source, double left_s)
{
    if (!source->is_behind)
        return INFINITY;
    return MAX(free_bytes(source), 0) / left_s + source->sieve_bytes_per_s;
}

static int compare_doubles(const void *left, const void *right)
{
    double a = *(const double *)left, b = *(const double *)right;

    return (a > b) - (a < b);
}

/* The most that each source may have of `all_per_s`, given that some need less. */
static double fair_bytes_per_s(const struct vt_duty_source *sources, unsigned n_sources,
                               double all_per_s, double left_s)
{
    g_autofree double *needs = g_new(double, n_sources);
    unsigned served = 0;

    for (unsigned i = 0; i < n_sources; i++)
        needs[i] = MIN(sources[i].bytes_per_s, sievable_bytes_per_s(&sources[i], left_s));
    qsort(needs, n_sources, sizeof *needs, compare_doubles);
    while (served + 1 < n_sources && needs[served] * (n_sources - served) <= all_per_s)
        all_per_s -= needs[served++];
    return all_per_s / (n_sources - served);
}

/* A share that is too small for a slice in each period is saved up. */
static void offer_slice(struct vt_duty_source *source, double share_per_s, double length_s,
                        double usual_length_s)
{
    double most_bytes = CREDIT_PERIODS * share_per_s * usual_length_s;
    double credit_bytes = MAX(source->credit_bytes, -most_bytes) + share_per_s * length_s;

    source->credit_bytes = MIN(credit_bytes, MAX(most_bytes, 2 * min_slice_bytes(source)));

    double bytes =
        source->is_behind ? MIN(source->credit_bytes, free_bytes(source)) : source->credit_bytes;

    /* The first slices must not use up a buffer that may never be emptied. */
    double slice_bytes = MIN(bytes, source->buffer_bytes / 8.0 + source->sieved_bytes);

    source->is_on = bytes > 0 && bytes >= source->bytes_per_s * length_s;
    source->until_s = INFINITY;
    source->slice_s =
        !source->is_on && bytes >= min_slice_bytes(source) ? slice_bytes / source->bytes_per_s : 0;
}

/* Periods of one length could keep step with a timer of the guest's, or with a CPU quota. */
static void begin_period(struct vt_duty *duty, const struct vt_duty_facts *facts,
                         struct vt_duty_source *sources, unsigned n_sources)
{
    double usual_s = CLAMP(facts->window_s / MIN_PERIODS, MIN_PERIOD_S, PERIOD_S);
    double length_s = usual_s * (0.5 + (double)rand_r(&duty->seed) / RAND_MAX);
    double left_s = MAX(facts->window_s - facts->now_s, length_s);
    double decodable_bytes = vt_duty_decodable_bytes(facts);
    /* After a burst, a longer wait is better than no trace of the rest of the window. */
    double decodable_per_s = MAX((decodable_bytes - duty->spent_bytes) / left_s,
                                 decodable_bytes / MAX(facts->window_s, left_s) / 2);
    double storable_per_s = MAX(facts->store_bytes - duty->spent_bytes, 0) / left_s;
    double all_per_s = MIN(decodable_per_s, storable_per_s);

    for (unsigned i = 0; i < n_sources; i++)
        measure(&sources[i]);

    double fair_per_s = fair_bytes_per_s(sources, n_sources, all_per_s, left_s);

    for (unsigned i = 0; i < n_sources; i++) {
        double sievable_per_s = sievable_bytes_per_s(&sources[i], left_s);

        sources[i].limit = storable_per_s < decodable_per_s ? VT_DUTY_STORE : VT_DUTY_DECODING;
        if (sievable_per_s < fair_per_s)
            sources[i].limit = VT_DUTY_SIEVING;
        offer_slice(&sources[i], MIN(fair_per_s, sievable_per_s), length_s, usual_s);
    }
    duty->most_per_s = MAX(GROUP_BYTES_PER_S, PEAK_TO_AVERAGE * all_per_s);
    duty->period_end_s = facts->now_s + length_s;
    duty->period_left_bytes = CREDIT_PERIODS * all_per_s * usual_s;
}

static void stop_if_due(struct vt_duty_source *source, double now_s)
{
    if (source->is_on && free_bytes(source) < 0)
        source->limit = VT_DUTY_SIEVING;
    if (now_s >= source->until_s || source->credit_bytes < 0 || free_bytes(source) < 0)
        source->is_on = false;
}

static void start_slices(struct vt_duty *duty, struct vt_duty_source *sources, unsigned n_sources,
                         double now_s)
{
    double on_per_s = 0;

    for (unsigned i = 0; i < n_sources; i++)
        on_per_s += sources[i].is_on && isfinite(sources[i].until_s) ? sources[i].bytes_per_s : 0;
    for (unsigned i = 0; i < n_sources; i++, duty->next_turn++) {
        struct vt_duty_source *source = &sources[duty->next_turn % n_sources];

        if (!source->slice_s)
            continue;
        if (on_per_s && on_per_s + source->bytes_per_s > duty->most_per_s)
            return;
        on_per_s += source->bytes_per_s;
        source->is_on = true;
        source->until_s = now_s + source->slice_s;
        source->slice_s = 0;
    }
}

static double next_look_s(const struct vt_duty_source *source, double now_s)
{
    if (!source->is_on)
        return INFINITY;

    double eighth_s = source->buffer_bytes / 8.0 / MAX(source->bytes_per_s, 1);

    return MIN(source->until_s, now_s + MAX(eighth_s, MIN_LOOK_S));
}

void vt_duty_end_probe(struct vt_duty *duty, struct vt_duty_source *source, double now_s)
{
    charge(duty, source, now_s);
    source->is_on = source->period_bytes <= QUIET_BYTES_PER_S * source->period_on_s;
}

double vt_duty_step(struct vt_duty *duty, const struct vt_duty_facts *facts,
                    struct vt_duty_source *sources, unsigned n_sources)
{
    double next_s = facts->now_s + LOOK_S;

    if (!n_sources)
        return next_s;
    for (unsigned i = 0; i < n_sources; i++)
        charge(duty, &sources[i], facts->now_s);
    /* Quiet sources can all speed up at once, each within its credit. */
    if (facts->now_s >= duty->period_end_s || duty->period_left_bytes < 0)
        begin_period(duty, facts, sources, n_sources);
    for (unsigned i = 0; i < n_sources; i++)
        stop_if_due(&sources[i], facts->now_s);
    start_slices(duty, sources, n_sources, facts->now_s);
    for (unsigned i = 0; i < n_sources; i++) {
        double due_s = next_look_s(&sources[i], facts->now_s);

        next_s = MIN(next_s, due_s);
    }
    return MIN(next_s, duty->period_end_s);
}
