#include "decoder/pt/clock.h"

#define TMA_CTC_BITS 16

void vt_pt_clock_init(struct vt_pt_clock *clock, const struct vt_pt_params *params,
                      uint64_t near_tsc)
{
    *clock = (struct vt_pt_clock){.params = *params, .near_tsc = near_tsc};
    clock->params.mtc_period &= 15;
    if (vt_pt_params_have_mtc(params))
        clock->ratio = ((uint64_t)params->cpuid_0x15_ebx << 32) / params->cpuid_0x15_eax;
}

uint64_t vt_pt_clock_widen(uint64_t near_tsc, uint64_t payload)
{
    if (!near_tsc)
        return payload;
    return near_tsc + (uint64_t)((int64_t)((payload - near_tsc) << 8) >> 8);
}

static uint64_t tsc_at(const struct vt_pt_clock *clock, uint64_t ctc)
{
    return clock->tie_tsc +
           (uint64_t)((__int128)(int64_t)(ctc - clock->tie_ctc) * clock->ratio >> 32);
}

static uint64_t ctc_at(const struct vt_pt_clock *clock, uint64_t tsc)
{
    return clock->tie_ctc + (uint64_t)((__int128)(int64_t)(tsc - clock->tie_tsc) *
                                       clock->params.cpuid_0x15_eax / clock->params.cpuid_0x15_ebx);
}

static void set_exactly(struct vt_pt_clock *clock, uint64_t tsc)
{
    clock->tsc = clock->cycles_tsc = tsc;
    clock->cycles = 0;
}

void vt_pt_clock_set(struct vt_pt_clock *clock, uint64_t tsc)
{
    set_exactly(clock, tsc);
    if (clock->tied)
        clock->ctc = ctc_at(clock, tsc);
}

static void tie(struct vt_pt_clock *clock, uint64_t payload)
{
    clock->tied = clock->ratio && clock->tsc;
    clock->tie_tsc = clock->cycles_tsc - (payload >> 24 & 0x1ff);
    clock->tie_ctc = clock->ctc = payload & 0xffff;
    clock->known_ctc_bits = TMA_CTC_BITS;
}

void vt_pt_clock_mtc(struct vt_pt_clock *clock, unsigned payload)
{
    unsigned shift = clock->params.mtc_period;
    unsigned bits = shift + 8 < clock->known_ctc_bits ? shift + 8 : clock->known_ctc_bits;
    uint64_t low = (uint64_t)payload << shift, mask = (UINT64_C(1) << bits) - 1;
    uint64_t step = (low - clock->ctc) & mask;

    if (!clock->tied)
        return;
    /* A time that was only estimated can be a little ahead; that is no wrap of the counter. */
    if (clock->ctc & ((UINT64_C(1) << shift) - 1) && bits > shift + 2 &&
        step > mask - (2u << shift))
        step -= mask + 1;

    uint64_t ctc = clock->ctc + step;
    uint64_t tsc = tsc_at(clock, ctc);

    /* An MTC of a long period has bits that the TMA lacked. */
    clock->ctc = (ctc & ~((UINT64_C(256) << shift) - 1)) | low;
    clock->tie_ctc += clock->ctc - ctc;
    clock->known_ctc_bits = 64;
    set_exactly(clock, tsc);
}

bool vt_pt_clock_set_roughly(struct vt_pt_clock *clock, uint64_t tsc, uint64_t doubt_ticks,
                             const uint8_t *at, const uint8_t *end)
{
    uint64_t period_ticks = vt_pt_clock_mtc_ticks(clock);
    struct vt_packet packet = {.type = VT_PACKET_PAD};

    /* The payload wraps after 256 periods, or 128 while its top bit is not yet tied. */
    if (!clock->tied || doubt_ticks > 32 * period_ticks)
        return false;
    for (; packet.type != VT_PACKET_MTC; at += packet.size) {
        packet = at < end ? vt_packet_read(at, end) : (struct vt_packet){0};
        if (!packet.size || packet.type == VT_PACKET_OVF || packet.type == VT_PACKET_PSB)
            return false;
    }
    vt_pt_clock_set(clock, tsc - 2 * doubt_ticks);
    vt_pt_clock_mtc(clock, packet.payload);
    clock->ctc -= UINT64_C(1) << clock->params.mtc_period;
    set_exactly(clock, tsc_at(clock, clock->ctc));
    return true;
}

void vt_pt_clock_cyc(struct vt_pt_clock *clock, uint64_t cycles)
{
    clock->has_cycles = true;
    if (!clock->tsc || !clock->bus_ratio || !clock->params.nominal_ratio)
        return;
    clock->cycles += cycles;
    clock->tsc = clock->cycles_tsc + clock->cycles * clock->params.nominal_ratio / clock->bus_ratio;
    if (clock->tied) {
        uint64_t period = UINT64_C(1) << clock->params.mtc_period;
        uint64_t next_mtc = tsc_at(clock, (clock->ctc | (period - 1)) + 1);

        if (clock->tsc >= next_mtc)
            clock->tsc = next_mtc - 1;
    }
}

bool vt_pt_clock_apply(struct vt_pt_clock *clock, const struct vt_packet *packet)
{
    switch (packet->type) {
    case VT_PACKET_TSC:
        vt_pt_clock_set(clock, vt_pt_clock_widen(clock->near_tsc, packet->payload));
        return true;
    case VT_PACKET_TMA:
        tie(clock, packet->payload);
        return true;
    case VT_PACKET_MTC:
        vt_pt_clock_mtc(clock, packet->payload);
        return true;
    case VT_PACKET_CYC:
        vt_pt_clock_cyc(clock, packet->payload);
        return true;
    case VT_PACKET_CBR:
        set_exactly(clock, clock->tsc);
        clock->bus_ratio = packet->payload & 0xff;
        return true;
    default:
        return false;
    }
}

uint64_t vt_pt_clock_mtc_ticks(const struct vt_pt_clock *clock)
{
    return (unsigned __int128)clock->ratio << clock->params.mtc_period >> 32;
}

uint64_t vt_pt_clock_tma(const struct vt_pt_clock *clock)
{
    uint64_t ctc = ctc_at(clock, clock->tsc);

    /* The division rounds down, and must not put the time before the MTC that gave it. */
    if ((int64_t)(ctc - clock->ctc) < 0)
        ctc = clock->ctc;

    uint64_t rest = clock->tsc - tsc_at(clock, ctc);

    return (ctc & 0xffff) | (rest < 512 ? rest : 0) << 24;
}
