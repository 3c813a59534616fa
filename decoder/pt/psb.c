#include "decoder/pt/psb.h"

static struct vt_packet *slot_for(struct vt_psb_plus *plus, enum vt_packet_type type)
{
    switch (type) {
    case VT_PACKET_TSC:
        return &plus->tsc;
    case VT_PACKET_TMA:
        return &plus->tma;
    case VT_PACKET_CBR:
        return &plus->cbr;
    case VT_PACKET_PIP:
        return &plus->pip;
    case VT_PACKET_VMCS:
        return &plus->vmcs;
    case VT_PACKET_MODE_EXEC:
        return &plus->mode;
    case VT_PACKET_FUP:
        return &plus->fup;
    default:
        return NULL;
    }
}

static enum vt_psb_result read_as(struct vt_psb_plus *plus, const uint8_t *psb, const uint8_t *end,
                                  bool junk_after_tma)
{
    *plus = (struct vt_psb_plus){0};
    for (const uint8_t *at = psb + VT_PSB_BYTES; at - psb < VT_PSB_PLUS_MAX_BYTES;) {
        struct vt_packet packet = at < end ? vt_packet_read(at, end) : (struct vt_packet){0};
        struct vt_packet *slot = slot_for(plus, packet.type);

        at += packet.size + (junk_after_tma && packet.type == VT_PACKET_TMA);
        if (slot && !slot->type) {
            *slot = packet;
            continue;
        }
        switch (packet.type) {
        case VT_PACKET_SHORT:
            return VT_PSB_SHORT;
        case VT_PACKET_PSBEND:
            plus->size_bytes = at - psb;
            return plus->pip.type ? VT_PSB_WHOLE : VT_PSB_UNUSABLE;
        case VT_PACKET_MTC:
            plus->mtc = packet;
            continue;
        case VT_PACKET_PAD:
        case VT_PACKET_CYC:
        case VT_PACKET_MODE_TSX:
        case VT_PACKET_MNT:
            continue;
        default:
            return VT_PSB_UNUSABLE;
        }
    }
    return VT_PSB_UNUSABLE;
}

/* Under erratum SKZ84 a junk byte follows a guest's TMA. Rather than trust a list of models, try
 * both readings. Where there is no junk, skipping a byte either breaks the PSB+ or costs only a PAD
 * or a timing packet; where there is, reading it can pass for anything. So skipping goes first. */
enum vt_psb_result vt_psb_plus_read(struct vt_psb_plus *plus, const uint8_t *psb,
                                    const uint8_t *end)
{
    struct vt_psb_plus skipping;
    enum vt_psb_result with_junk = read_as(&skipping, psb, end, true);
    enum vt_psb_result without = read_as(plus, psb, end, false);

    if (with_junk == VT_PSB_WHOLE && vt_packet_non_root(&skipping.pip)) {
        *plus = skipping;
        plus->needed_junk_byte = without == VT_PSB_UNUSABLE;
        return VT_PSB_WHOLE;
    }
    return without == VT_PSB_UNUSABLE && with_junk == VT_PSB_SHORT ? VT_PSB_SHORT : without;
}
