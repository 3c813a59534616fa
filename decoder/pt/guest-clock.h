#pragma once

/* Turns a guest's TSC, which KVM offsets and may scale, into the host's. Both are modulo 2^56, as
 * in a TSC packet. KVM's own figures are used while they fit the trace; otherwise the relation is
 * learnt from moments at which the MTCs told the host's time too. */

#include <stdbool.h>
#include <stdint.h>

struct vt_guest_clock {
    /* guest = (host * ratio >> fraction_bits) + offset */
    bool told;
    int64_t offset;
    uint64_t ratio;
    unsigned fraction_bits;

    bool sampled;
    struct {
        uint64_t guest, host;
    } first, last;
    uint64_t error_ticks;
};

/* The guest's TSC read `guest` at the host's `host_tsc`, give or take `error_ticks`. */
void vt_guest_clock_learn(struct vt_guest_clock *clock, uint64_t guest, uint64_t host_tsc,
                          uint64_t error_ticks);

/* `near_tsc` is any host time of the same recording. Returns by how many ticks the result may be
 * wrong: 0 with KVM's figures, and UINT64_MAX if too little is known. */
uint64_t vt_guest_clock_to_host(const struct vt_guest_clock *clock, uint64_t guest,
                                uint64_t near_tsc, uint64_t *host_tsc);
