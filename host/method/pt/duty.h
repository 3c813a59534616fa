#pragma once

/* Decides when each PT source of a `why` is on, so that their trace fits the buffers, the store and
 * the time for decoding, and is spread over the window. Pure.
 *
 * The window is cut into periods of random length. In each, the sources share what is left: one
 * that needs less than an equal part stays on, and each of the others is on for a slice. Those take
 * turns, so a step that comes late overfills few buffers. A slice's length is set beforehand, since
 * ending it at a count of bytes would cut short the code that makes the most trace.
 *
 *     period  |        |     |          |       |
 *     quiet   ###################################
 *     busy    ##       #     ##         #       #
 *     busy      ##      #      ##        #
 */

#include <stdbool.h>
#include <stdint.h>

/* Before the first step, the sources are started in groups, each of which is measured for so long.
 */
#define VT_DUTY_GROUP_SOURCES 2
#define VT_DUTY_PROBE_S 0.00025

/* What trace has not fitted. */
enum vt_duty_limit {
    VT_DUTY_DECODING,
    VT_DUTY_STORE,
    VT_DUTY_SIEVING,
    VT_N_DUTY_LIMITS,
};

/* Bytes are those of raw trace, and times count from the start. */
struct vt_duty_facts {
    double now_s, window_s;
    unsigned n_spare_cpus; /* for decoding afterwards */
    double store_bytes;    /* how much the capture has room for, with what it holds already */
};

struct vt_duty_source {
    /* The caller keeps these up to date. */
    uint64_t buffer_bytes, written_bytes, sieved_bytes;

    bool is_on; /* as it is to be */
    double bytes_per_s, off_s;

    /* The rest is private. */
    double stepped_s, until_s, credit_bytes;
    double slice_s; /* that waits for its turn */
    uint64_t charged_bytes;
    double period_on_s, period_bytes;
    enum vt_duty_limit limit;

    /* The sieve is timed from `mark_s` until it reaches `mark_bytes`. */
    double mark_s, sieve_bytes_per_s;
    uint64_t mark_bytes, mark_sieved_bytes;
    bool is_behind;
};

/* It starts as zeros, but for the seed. */
struct vt_duty {
    uint32_t seed;
    unsigned next_turn;
    double most_per_s; /* of the slices that are on together */
    double period_end_s, period_left_bytes;
    double spent_bytes;
    double off_s[VT_N_DUTY_LIMITS]; /* summed over the sources */
};

static inline struct vt_duty_source vt_duty_source_start(uint64_t buffer_bytes, double now_s)
{
    return (struct vt_duty_source){
        .buffer_bytes = buffer_bytes, .is_on = true, .stepped_s = now_s, .mark_s = now_s};
}

/* The most trace that is worth waiting for afterwards. */
double vt_duty_decodable_bytes(const struct vt_duty_facts *facts);

/* After a source's probe: turns it off if it might fill its buffer before the first step. */
void vt_duty_end_probe(struct vt_duty *duty, struct vt_duty_source *source, double now_s);

/* Sets each source's `is_on`, and returns when the next step is due. It may come late. */
double vt_duty_step(struct vt_duty *duty, const struct vt_duty_facts *facts,
                    struct vt_duty_source *sources, unsigned n_sources);
