#include "decoder/pt/guest-clock.h"

#include <stdlib.h>

static int64_t difference(uint64_t a, uint64_t b)
{
    return (int64_t)((a - b) << 8) >> 8;
}

bool vt_guest_clock_to_host(const struct vt_guest_clock *clock, uint64_t guest, uint64_t near_tsc,
                            uint64_t *host_tsc)
{
    if (clock->told && clock->ratio && clock->fraction_bits < 64) {
        uint64_t near_guest =
            (uint64_t)((unsigned __int128)near_tsc * clock->ratio >> clock->fraction_bits) +
            clock->offset;

        *host_tsc = near_tsc + (uint64_t)((__int128)difference(guest, near_guest) *
                                          ((__int128)1 << clock->fraction_bits) / clock->ratio);
        return true;
    }
    if (!clock->n_samples)
        return false;

    int64_t since = difference(guest, clock->last.guest);
    int64_t guest_span = difference(clock->last.guest, clock->first.guest);
    int64_t host_span = clock->last.host - clock->first.host;

    /* Most guests are not scaled, so a slope that the error could explain is taken to be 1. */
    if (guest_span > 0 && (uint64_t)llabs(guest_span - host_span) > 2 * clock->error_ticks)
        since = (__int128)since * host_span / guest_span;
    *host_tsc = clock->last.host + since;
    return true;
}

void vt_guest_clock_learn(struct vt_guest_clock *clock, uint64_t guest, uint64_t host_tsc,
                          uint64_t error_ticks)
{
    uint64_t predicted;

    if (vt_guest_clock_to_host(clock, guest, host_tsc, &predicted)) {
        uint64_t miss = llabs((int64_t)(predicted - host_tsc));
        uint64_t elapsed = host_tsc - clock->last.host;
        bool settled = clock->n_samples == 2 && clock->last.host - clock->first.host >= elapsed;

        /* The offset has changed, or the guest has set its TSC. */
        if (miss > 4 * error_ticks + (clock->told || settled ? 0 : 4 * elapsed)) {
            clock->told = false;
            clock->n_samples = 0;
        }
    }
    clock->error_ticks = error_ticks;
    clock->last.guest = guest;
    clock->last.host = host_tsc;
    if (!clock->n_samples)
        clock->first = clock->last;
    clock->n_samples += clock->n_samples < 2;
}
