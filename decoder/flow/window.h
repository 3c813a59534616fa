#pragma once

/* Private to the fast engine: how a stream is cut into the keys of the decode cache. */

#include "decoder/flow/decode-table.h"

/* Of an IP, for a window to end before its TIP. */
#define ANCHOR_BITS 0x0c

/* The longest packet with an IP. Shorter windows would cost more lookups than they save entries. */
#define MIN_ANCHOR_BYTES 9

static inline __m128i load_vector(const uint8_t *at)
{
    return _mm_loadu_si128((const void *)at);
}

static inline void set_key(struct key *key, const uint8_t *at, unsigned size_bytes)
{
    static const uint8_t masks[2 * WINDOW_BYTES] = {[0 ... WINDOW_BYTES - 1] = 0xff};
    const uint8_t *mask = masks + WINDOW_BYTES - size_bytes;

    key->size_bytes = size_bytes;
#pragma GCC unroll 4
    for (size_t i = 0; i < VECTORS; i++)
        key->vectors[i] = _mm_and_si128(load_vector(at + 16 * i), load_vector(mask + 16 * i));
}

/* The size of a TNT or of a packet with an IP; 0 for any other. */
static inline unsigned branch_packet_bytes(const uint8_t *at)
{
    unsigned opcode = at[0] & 0x1f;

    if (at[0] == 0x02)
        return at[1] == 0xa3 ? 8 : 0;
    if (!(opcode & 1))
        return 1;
    return 1u << opcode & (1u << VT_OPCODE_TIP | 1u << VT_OPCODE_TIP_PGE | 1u << VT_OPCODE_TIP_PGD |
                           1u << VT_OPCODE_FUP)
               ? vt_ip_packet_size(at[0] >> 5)
               : 0;
}

/* A window ends before what may be an MTC, which comes anywhere and is never the same. It also ends
 * before some TIPs, chosen by their addresses, so that the windows after an MTC soon fall where
 * they did the last time. */
static inline unsigned window_bytes(const uint8_t *at)
{
    uint64_t mtcs = 0, anchors = 0;

#pragma GCC unroll 4
    for (size_t i = 0; i < WINDOW_BYTES; i += 16) {
        __m128i bytes = load_vector(at + i);
        __m128i tips = _mm_or_si128(_mm_cmpeq_epi8(bytes, _mm_set1_epi8(VT_OPCODE_TIP | 1 << 5)),
                                    _mm_cmpeq_epi8(bytes, _mm_set1_epi8(VT_OPCODE_TIP | 2 << 5)));
        __m128i chosen =
            _mm_cmpeq_epi8(_mm_and_si128(load_vector(at + i + 1), _mm_set1_epi8(ANCHOR_BITS)),
                           _mm_set1_epi8(ANCHOR_BITS));

        mtcs |= (uint64_t)_mm_movemask_epi8(_mm_cmpeq_epi8(bytes, _mm_set1_epi8(VT_OPCODE_MTC)))
                << i;
        anchors |= (uint64_t)_mm_movemask_epi8(_mm_and_si128(tips, chosen)) << i;
    }

    /* An address can look like either, and must not cut its own packet short. */
    unsigned first_bytes = vt_ip_packet_size(at[0] >> 5) & -(at[0] & 1u);
    uint64_t ends =
        (mtcs & (UINT64_MAX << first_bytes | 1)) | (anchors & UINT64_MAX << MIN_ANCHOR_BYTES);

    return __builtin_ctzll(ends | UINT64_C(1) << (WINDOW_BYTES - 1));
}

/* How many come next, up to 16. */
static inline unsigned count_pads(const uint8_t *at)
{
    return __builtin_ctz(~_mm_movemask_epi8(_mm_cmpeq_epi8(load_vector(at), _mm_setzero_si128())));
}

/* Passes PADs, up to `end` at most. 16 bytes can be read from anywhere before `end`. */
static inline const uint8_t *skip_pads(const uint8_t *at, const uint8_t *end)
{
    while (at < end && !*at)
        at += count_pads(at);
    return MIN(at, end);
}

/* Passes the PADs of the window from `first` to `end`, and returns the size of its next branch
 * packet; 0 if it has no more. Only one at `first` may reach beyond the window. */
static inline unsigned next_packet_bytes(const uint8_t **at, const uint8_t *first,
                                         const uint8_t *end)
{
    if (*at >= end || (*at = skip_pads(*at, end)) == end)
        return 0;

    unsigned size_bytes = branch_packet_bytes(*at);

    return *at + size_bytes <= end || *at == first ? size_bytes : 0;
}
