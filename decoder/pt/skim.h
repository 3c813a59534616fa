#pragma once

/* The hot loop of whatever reads packets and no code. */

#include "decoder/pt/clock.h"

/* Passes over PADs, TNTs, TIPs, MTCs and CYCs, keeping the last IP and the clock up to date. Stops
 * at any other packet, at a TIP whose bits under `half_mask` are not `half`, or somewhat before
 * `end`. The last IP must have those bits to begin with. It may also stop at a CYC, until the
 * clock has been given one. */
const uint8_t *vt_skim(const uint8_t *at, const uint8_t *end, uint64_t half_mask, uint64_t half,
                       uint64_t *last_ip, struct vt_pt_clock *clock);

/* The same without AVX2, for 7 KiB at most. */
const uint8_t *vt_skim_sse2(const uint8_t *at, const uint8_t *end, uint64_t half_mask,
                            uint64_t half, uint64_t *last_ip, struct vt_pt_clock *clock);
