/* Reading packet by packet is bound by latency: each length waits for a load, which waits for the
 * length before. So this classifies 56 bytes at once, as if each began a packet, into masks with a
 * bit for each byte. Finding which bytes really do is then arithmetic on the masks,
 * and only the last TIPs and the timing packets are read at all. */

#include "decoder/pt/skim.h"

#include <glib.h>
#include <immintrin.h>

#define INLINE static inline __attribute__((always_inline))
#define WITH_AVX2 __attribute__((target("avx2,bmi,bmi2,lzcnt")))

/* The masks have room for a packet that begins in the block and ends after it. */
#define BLOCK_BYTES 56
#define BLOCK_MASK ((UINT64_C(1) << BLOCK_BYTES) - 1)

/* Enough to get from one PSB to the next. */
#define MAX_BLOCKS 128

/* The values of IPBytes. */
enum {
    UPDATE_16 = 1,
    UPDATE_32 = 2,
    EXTEND_48 = 3,
    UPDATE_48 = 4
};

struct masks {
    uint64_t odd, high, extended, mtc, cyc, cyc_continues;
    uint64_t tips[UPDATE_48 + 1];
};

/* What is carried from block to block. */
struct run {
    uint64_t half_mask, half;
    uint64_t payload; /* of a packet that began in the block before */
    struct vt_pt_clock *clock;
};

/* Where the TIPs of each form began in a block. */
struct tips {
    uint64_t of_form[UPDATE_48];
};

INLINE uint64_t equal_sse2(const uint8_t *at, int value)
{
    uint64_t mask = 0;

#pragma GCC unroll 4
    for (int i = 0; i < 64; i += 16)
        mask |= (uint64_t)_mm_movemask_epi8(
                    _mm_cmpeq_epi8(_mm_loadu_si128((const void *)(at + i)), _mm_set1_epi8(value)))
                << i;
    return mask;
}

INLINE uint64_t with_bit_sse2(const uint8_t *at, int bit)
{
    uint64_t mask = 0;

#pragma GCC unroll 4
    for (int i = 0; i < 64; i += 16)
        mask |= (uint64_t)_mm_movemask_epi8(
                    _mm_slli_epi16(_mm_loadu_si128((const void *)(at + i)), 7 - bit))
                << i;
    return mask;
}

WITH_AVX2 INLINE uint64_t join(__m256i low, __m256i high)
{
    return (uint32_t)_mm256_movemask_epi8(low) | (uint64_t)_mm256_movemask_epi8(high) << 32;
}

WITH_AVX2 INLINE uint64_t equal_avx2(const uint8_t *at, int value)
{
    return join(
        _mm256_cmpeq_epi8(_mm256_loadu_si256((const void *)at), _mm256_set1_epi8(value)),
        _mm256_cmpeq_epi8(_mm256_loadu_si256((const void *)(at + 32)), _mm256_set1_epi8(value)));
}

WITH_AVX2 INLINE uint64_t with_bit_avx2(const uint8_t *at, int bit)
{
    return join(_mm256_slli_epi16(_mm256_loadu_si256((const void *)at), 7 - bit),
                _mm256_slli_epi16(_mm256_loadu_si256((const void *)(at + 32)), 7 - bit));
}

#define CLASSIFY(at, equal, with_bit)                                              \
    (struct masks)                                                                 \
    {                                                                              \
        .odd = with_bit(at, 0), .high = with_bit(at, 7), .extended = equal(at, 2), \
        .mtc = equal(at, VT_OPCODE_MTC), .cyc = with_bit(at, 0) & with_bit(at, 1), \
        .cyc_continues = with_bit(at, 0) & with_bit(at, 1) & with_bit(at, 2),      \
        .tips = {0, equal(at, VT_OPCODE_TIP | UPDATE_16 << 5),                     \
                 equal(at, VT_OPCODE_TIP | UPDATE_32 << 5),                        \
                 equal(at, VT_OPCODE_TIP | EXTEND_48 << 5),                        \
                 equal(at, VT_OPCODE_TIP | UPDATE_48 << 5)},                       \
    }

INLINE unsigned highest(uint64_t mask)
{
    return 63 - __builtin_clzll(mask);
}

/* A TIP counts only if no later one replaces as many bits. */
INLINE uint64_t follow_tips(const uint8_t *begin, const struct tips *blocks, int n_blocks,
                            uint64_t ip)
{
    static const unsigned forms[] = {EXTEND_48, UPDATE_48, UPDATE_32, UPDATE_16};
    int first_block = 0, latest = -1;

#pragma GCC unroll 4
    for (int i = 0; i < 4; i++) {
        int block = n_blocks - 1;

        while (block >= first_block && !blocks[block].of_form[forms[i] - 1])
            block--;
        if (block < first_block)
            continue;

        int offset = block * BLOCK_BYTES + highest(blocks[block].of_form[forms[i] - 1]);

        if (offset > latest) {
            ip = vt_ip_expand(ip, forms[i], vt_load_u64(begin + offset + 1));
            latest = offset;
            first_block = block;
        }
    }
    return ip;
}

/* An MTC sets the time anew, so only the CYCs after the last one count. */
static void follow_time(const uint8_t *at, uint64_t mtcs, uint64_t cycs, struct vt_pt_clock *clock)
{
    uint64_t cycles = 0;

    for (; mtcs; mtcs &= mtcs - 1) {
        vt_pt_clock_mtc(clock, at[__builtin_ctzll(mtcs) + 1]);
        cycs &= -(mtcs & -mtcs);
    }
    for (; cycs; cycs &= cycs - 1) {
        const uint8_t *cyc = at + __builtin_ctzll(cycs);

        cycles += cyc[0] >> 3 | (cyc[1] << 4 & -(cyc[0] >> 2 & 1));
    }
    if (cycles)
        vt_pt_clock_cyc(clock, cycles);
}

struct sizes {
    uint64_t two_or_more, three_or_more, five_or_more, seven;
};

INLINE uint64_t correct(uint64_t starts, const struct sizes *sizes, uint64_t payload)
{
    uint64_t five = starts & sizes->five_or_more, seven = starts & sizes->seven;

    return ~(payload | (starts & sizes->two_or_more) << 1 | (starts & sizes->three_or_more) << 2 |
             five << 3 | five << 4 | seven << 5 | seven << 6);
}

/* Returns how many bytes it passed: fewer than a block if a packet of another kind comes. Most
 * streams are `plain`, with no CYCs and no half to keep to, and a loop of their own does less. */
INLINE unsigned skim_block(const uint8_t *at, struct masks masks, struct run *run, bool is_plain,
                           struct tips *tips)
{
    if (is_plain)
        masks.cyc = masks.cyc_continues = run->half_mask = 0;

    /* What looks like a CYC that ends in 0x02, and another, may be an OVF (erratum SKD007). */
    uint64_t not_plain = (masks.odd | (masks.extended & masks.cyc >> 1)) >> 1;
    uint64_t two_bytes = masks.mtc | (masks.cyc_continues & ~not_plain);
    uint64_t one_byte = (~masks.odd & ~masks.extended) | (masks.cyc & ~masks.cyc_continues);
    uint64_t other_half =
        (masks.high >> 6 ^ -(uint64_t) !!run->half) & -(uint64_t) !!run->half_mask;
    struct sizes sizes;

    sizes.seven = (masks.tips[UPDATE_48] | (masks.tips[EXTEND_48] & ~other_half)) & BLOCK_MASK;
    sizes.five_or_more = sizes.seven | (masks.tips[UPDATE_32] & BLOCK_MASK);
    sizes.three_or_more = sizes.five_or_more | (masks.tips[UPDATE_16] & BLOCK_MASK);
    sizes.two_or_more = sizes.three_or_more | (two_bytes & BLOCK_MASK);

    /* A byte starts a packet unless it is in the payload of one that does. Guess that all do, and
     * correct the guess until it holds. Two rounds are nearly always enough, and cost less than
     * a branch that is mispredicted. */
    uint64_t guess = correct(correct(~run->payload, &sizes, run->payload), &sizes, run->payload);
    uint64_t starts;

    while (G_UNLIKELY((starts = correct(guess, &sizes, run->payload)) != guess))
        guess = starts;

    unsigned passed = __builtin_ctzll(starts & ~((one_byte & BLOCK_MASK) | sizes.two_or_more));

    run->payload = ~starts >> BLOCK_BYTES;
    starts &= (UINT64_C(1) << passed) - 1;
#pragma GCC unroll 4
    for (int form = UPDATE_16; form <= UPDATE_48; form++)
        tips->of_form[form - 1] = masks.tips[form] & starts;
    if ((masks.mtc | masks.cyc) & starts)
        follow_time(at, masks.mtc & starts, masks.cyc & starts, run->clock);
    return passed;
}

/* Blocks lie at fixed places, so that one can be classified before the last is done. */
#define SKIM(equal, with_bit, is_plain)                                                  \
    ({                                                                                   \
        struct run run = {.half_mask = half_mask, .half = half, .clock = clock};         \
        struct tips blocks[MAX_BLOCKS];                                                  \
        int count = 0, most = MIN((end - at) / BLOCK_BYTES - 1, MAX_BLOCKS);             \
        int passed = BLOCK_BYTES;                                                        \
                                                                                         \
        for (const uint8_t *block = at; passed >= BLOCK_BYTES && count < most;           \
             block += BLOCK_BYTES)                                                       \
            passed = skim_block(block, CLASSIFY(block, equal, with_bit), &run, is_plain, \
                                &blocks[count++]);                                       \
        *last_ip = follow_tips(at, blocks, count, *last_ip);                             \
        at + ((count - 1) * BLOCK_BYTES + passed);                                       \
    })

WITH_AVX2 static const uint8_t *skim_avx2(const uint8_t *at, const uint8_t *end, uint64_t half_mask,
                                          uint64_t half, uint64_t *last_ip,
                                          struct vt_pt_clock *clock)
{
    if (!half_mask && !clock->has_cycles)
        return SKIM(equal_avx2, with_bit_avx2, true);
    return SKIM(equal_avx2, with_bit_avx2, false);
}

const uint8_t *vt_skim_sse2(const uint8_t *at, const uint8_t *end, uint64_t half_mask,
                            uint64_t half, uint64_t *last_ip, struct vt_pt_clock *clock)
{
    return SKIM(equal_sse2, with_bit_sse2, false);
}

const uint8_t *vt_skim(const uint8_t *at, const uint8_t *end, uint64_t half_mask, uint64_t half,
                       uint64_t *last_ip, struct vt_pt_clock *clock)
{
    bool is_wide = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2");
    const uint8_t *from;

    do {
        from = at;
        at = (is_wide ? skim_avx2 : vt_skim_sse2)(from, end, half_mask, half, last_ip, clock);
    } while (at - from >= MAX_BLOCKS * BLOCK_BYTES);
    return at;
}
