#pragma once

/* A segment is what lies between two TIPs, with the second: nearly always a few short TNTs and
 * PADs. Those are the even bytes but for 2, so one load finds where they end. The loops that use
 * this are bound by the ten cycles from one segment's place to the next one's. */

#include "decoder/pt/packet.h"

#include <emmintrin.h>

/* What may be read from a segment's start: itself, PADs and another packet. */
#define VT_SEGMENT_READ_BYTES 64

#define VT_EACH_BYTE(value) (UINT64_C(0x0101010101010101) * (value))

struct vt_segment {
    uint64_t lead;       /* the even bytes, the first one lowest */
    unsigned lead_bytes; /* at most 7, but for PADs that are taken in */
    unsigned opcode;     /* the byte after them */
    unsigned size_bytes; /* if that is a usual TIP */
};

static inline struct vt_segment vt_segment_read(const uint8_t *at)
{
    uint64_t word = vt_load_u64(at), odd = (word & VT_EACH_BYTE(1)) | UINT64_C(1) << 56;
    unsigned shift = __builtin_ctzll(odd);

    return (struct vt_segment){word & (odd - 1) & ~odd, shift / 8, word >> shift & 0xff,
                               shift / 8 + 1 + (word >> 4 >> shift & 15)};
}

/* Counts up to 16. */
static inline unsigned vt_count_pads(const uint8_t *at)
{
    __m128i bytes = _mm_loadu_si128((const void *)at);

    return __builtin_ctz(~_mm_movemask_epi8(_mm_cmpeq_epi8(bytes, _mm_setzero_si128())));
}

/* Whether it ends in a packet of that kind, with 16, 32 or 48 bits that are sign-extended. */
static inline bool vt_segment_ends_in(const struct vt_segment *segment, unsigned opcode)
{
    return (segment->opcode & 0x9f) == opcode && segment->opcode != opcode;
}

static inline bool vt_segment_has_usual_tip(const struct vt_segment *segment)
{
    return vt_segment_ends_in(segment, VT_OPCODE_TIP);
}

/* Takes the PADs that follow the lead into it. */
static inline void vt_segment_take_pads(struct vt_segment *segment, const uint8_t *at)
{
    segment->lead_bytes += vt_count_pads(at + segment->lead_bytes);
    segment->opcode = at[segment->lead_bytes];
    segment->size_bytes = segment->lead_bytes + vt_ip_packet_size(segment->opcode >> 5);
}

/* A 2 begins a packet of another kind. The lowest bit that is set is in the lead's first 2. */
static inline uint64_t vt_segment_twos(const struct vt_segment *segment)
{
    uint64_t others = segment->lead ^ VT_EACH_BYTE(2);

    return (others - VT_EACH_BYTE(1)) & ~others & VT_EACH_BYTE(0x80);
}

/* The IP of that packet. */
static inline uint64_t vt_segment_ip(const struct vt_segment *segment, const uint8_t *at,
                                     uint64_t last_ip)
{
    static const uint64_t masks[4] = {0, 0xffff, 0xffffffff, UINT64_MAX};
    uint64_t payload = (int64_t)(vt_load_u64(at + segment->lead_bytes + 1) << 16) >> 16;

    return last_ip ^ ((last_ip ^ payload) & masks[segment->opcode >> 5 & 3]);
}

/* After a TIP.PGD to code that is not traced: PADs, and the TIP.PGE of its return. Returns where
 * that ends and updates the last IP; or NULL if something else comes. */
static inline const uint8_t *vt_segment_read_return(const uint8_t *at, uint64_t *last_ip)
{
    struct vt_segment segment = {0};

    vt_segment_take_pads(&segment, at);
    if (!vt_segment_ends_in(&segment, VT_OPCODE_TIP_PGE))
        return NULL;
    *last_ip = vt_segment_ip(&segment, at, *last_ip);
    return at + segment.size_bytes;
}
