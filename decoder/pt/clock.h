#pragma once

/* Follows a stream's timing packets (SDM vol. 3, "Tracking Time").
 *
 * A TSC and its TMA tie the TSC to the crystal clock; each MTC then gives eight bits of that clock,
 * and CYCs count core cycles in between. The tie holds for good, so after a loss a TSC alone is
 * enough to pick the MTCs up again. */

#include "decoder/pt/packet.h"
#include "decoder/pt/params.h"

struct vt_pt_clock {
    uint64_t tsc; /* the best estimate of now; 0 before the first TSC packet */

    struct vt_pt_params params;
    uint64_t near_tsc;
    uint64_t ratio; /* TSC ticks per crystal tick, with 32 fraction bits */
    bool tied;
    uint64_t tie_tsc, tie_ctc;
    uint64_t ctc;
    unsigned known_ctc_bits;
    uint64_t cycles_tsc, cycles; /* the last exact time, and the cycles since */
    unsigned bus_ratio;
    bool has_cycles; /* there has been a CYC */
};

/* `near_tsc` supplies the top byte that TSC packets lack. */
void vt_pt_clock_init(struct vt_pt_clock *clock, const struct vt_pt_params *params,
                      uint64_t near_tsc);

/* The value nearest to `near_tsc` that has the low 56 bits of `payload`. */
uint64_t vt_pt_clock_widen(uint64_t near_tsc, uint64_t payload);

void vt_pt_clock_set(struct vt_pt_clock *clock, uint64_t tsc);

/* Sets a time that may be wrong by `doubt_ticks`, and corrects it by the next MTC in the packets
 * that follow. Does nothing, and returns false, if there is none or it leaves the time in doubt. */
bool vt_pt_clock_set_roughly(struct vt_pt_clock *clock, uint64_t tsc, uint64_t doubt_ticks,
                             const uint8_t *at, const uint8_t *end);

void vt_pt_clock_mtc(struct vt_pt_clock *clock, unsigned payload);
void vt_pt_clock_cyc(struct vt_pt_clock *clock, uint64_t cycles);

/* Takes a TSC, TMA, MTC, CYC or CBR, and returns true; ignores any other packet. */
bool vt_pt_clock_apply(struct vt_pt_clock *clock, const struct vt_packet *packet);

/* The TSC ticks between two MTCs; 0 if there are none. */
uint64_t vt_pt_clock_mtc_ticks(const struct vt_pt_clock *clock);

/* The payload of the TMA that goes with a TSC packet of `clock->tsc`, if the clock is tied. */
uint64_t vt_pt_clock_tma(const struct vt_pt_clock *clock);
