#pragma once

/* Numbers with seven bits in a byte, the lowest first. A byte's top bit says that more follow. */

#include <stdint.h>

#define VT_VARINT_MAX_BYTES 10

/* Returns where it ends. */
static inline uint8_t *vt_varint_put(uint8_t *at, uint64_t number)
{
    for (; number >= 0x80; number >>= 7)
        *at++ = number | 0x80;
    *at = number;
    return at + 1;
}

/* Only for bytes of our own writing. */
static inline uint64_t vt_varint_take(const uint8_t **at)
{
    uint64_t number = 0;

    for (unsigned shift = 0;; shift += 7) {
        number |= (uint64_t)(**at & 0x7f) << shift;
        if (*(*at)++ < 0x80)
            return number;
    }
}
