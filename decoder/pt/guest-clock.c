#include "decoder/pt/guest-clock.h"

#include <stdlib.h>

static int64_t difference(uint64_t a, uint64_t b)
{
    return (int64_t)((a - b) << 8) >> 8;
}

uint64_t vt_guest_clock_to_host(const struct vt_guest_clock *clock, uint64_t guest,
                                uint64_t near_tsc, uint64_t *host_tsc)
{
    if (clock->told && clock->ratio && clock->fraction_bits < 64) {
        uint64_t near_guest =
            (uint64_t)((unsigned __int128)near_tsc * clock->ratio >> clock->fraction_bits) +
            clock->offset;

        *host_tsc = near_tsc + (uint64_t)((__int128)difference(guest, near_guest) *
                                          ((__int128)1 << clock->fraction_bits) / clock->ratio);
        return 0;
    }

    int64_t since = difference(guest, clock->last.guest);
    int64_t guest_span = difference(clock->last.guest, clock->first.guest);
    int64_t host_span = clock->last.host - clock->first.host;

    if (guest_span <= 0 || host_span <= 0)
        return UINT64_MAX;
    *host_tsc = clock->last.host + (uint64_t)((__int128)since * host_span / guest_span);
    return clock->error_ticks + (unsigned __int128)llabs(since) * clock->error_ticks / guest_span;
}

void vt_guest_clock_learn(struct vt_guest_clock *clock, uint64_t guest, uint64_t host_tsc,
                          uint64_t error_ticks)
{
    uint64_t predicted = 0, doubt = vt_guest_clock_to_host(clock, guest, host_tsc, &predicted);
    uint64_t miss = llabs((int64_t)(predicted - host_tsc));

    /* The offset has changed, or the guest has set its TSC. */
    if (doubt != UINT64_MAX && miss / 4 > doubt + error_ticks)
        clock->told = clock->sampled = false;
    clock->error_ticks = error_ticks;
    clock->last.guest = guest;
    clock->last.host = host_tsc;
    if (!clock->sampled || difference(guest, clock->first.guest) <= 0)
        clock->first = clock->last;
    clock->sampled = true;
}
