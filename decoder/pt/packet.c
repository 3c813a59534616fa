#include "decoder/pt/packet.h"

#define MAX_CYC_BYTES 10

const uint8_t vt_psb[VT_PSB_BYTES] = {2, 0x82, 2, 0x82, 2, 0x82, 2, 0x82,
                                      2, 0x82, 2, 0x82, 2, 0x82, 2, 0x82};

const char *vt_packet_name(enum vt_packet_type type)
{
    static const char *const names[] = {
        "truncated", "unknown",   "pad",      "tnt.8", "tnt.64", "tip", "tip.pge", "tip.pgd",
        "fup",       "mode.exec", "mode.tsx", "pip",   "vmcs",   "psb", "psbend",  "ovf",
        "stop",      "tsc",       "tma",      "mtc",   "cyc",    "cbr", "mnt",     "ptw",
        "exstop",    "mwait",     "pwre",     "pwrx",  "trig",   "cfe", "evd",
    };

    return names[type];
}

const uint8_t *vt_packet_find_psb(const uint8_t *begin, const uint8_t *end)
{
    const uint8_t *psb = memmem(begin, end - begin, vt_psb, VT_PSB_BYTES);

    /* The packet before may end in the same pattern, so the PSB is the last 16 bytes of the run. */
    while (psb && end - psb >= VT_PSB_BYTES + 2 && !memcmp(psb + VT_PSB_BYTES, vt_psb, 2))
        psb += 2;
    return psb;
}

const uint8_t *vt_packet_skip_time(const uint8_t *at, const uint8_t *end)
{
    while (at < end) {
        /* A ring that never filled is full of PADs. */
        if (end - at >= 8 && !vt_load_u64(at)) {
            at += 8;
            continue;
        }

        struct vt_packet packet = vt_packet_read(at, end);

        if (packet.type != VT_PACKET_PAD && packet.type != VT_PACKET_MTC &&
            packet.type != VT_PACKET_CYC)
            break;
        at += packet.size;
    }
    return at;
}

__attribute__((always_inline)) static inline struct vt_packet
sized(enum vt_packet_type type, const uint8_t *at, const uint8_t *end, unsigned opcode_bytes,
      unsigned size)
{
    struct vt_packet packet = {.type = type, .size = size};
    unsigned payload_bytes = size - opcode_bytes;

    if (end - at < size)
        return (struct vt_packet){.type = VT_PACKET_SHORT};
    if (end - at < opcode_bytes + 8)
        for (unsigned i = 0; i < payload_bytes; i++)
            packet.payload |= (uint64_t)at[opcode_bytes + i] << 8 * i;
    else if (payload_bytes < 8)
        packet.payload = vt_load_u64(at + opcode_bytes) & ~(UINT64_MAX << 8 * payload_bytes);
    else
        packet.payload = vt_load_u64(at + opcode_bytes);
    return packet;
}

static struct vt_packet read_extended(const uint8_t *at, const uint8_t *end)
{
    static const struct {
        uint8_t type, size;
    } table[256] = {
        [0x03] = {VT_PACKET_CBR, 4},    [0x12] = {VT_PACKET_PTW, 6},
        [0x13] = {VT_PACKET_CFE, 4},    [0x22] = {VT_PACKET_PWRE, 4},
        [0x23] = {VT_PACKET_PSBEND, 2}, [0x32] = {VT_PACKET_PTW, 10},
        [0x43] = {VT_PACKET_PIP, 8},    [0x53] = {VT_PACKET_EVD, 11},
        [0x62] = {VT_PACKET_EXSTOP, 2}, [0x73] = {VT_PACKET_TMA, 7},
        [0x82] = {VT_PACKET_PSB, 16},   [0x83] = {VT_PACKET_STOP, 2},
        [0x92] = {VT_PACKET_PTW, 6},    [0xa2] = {VT_PACKET_PWRX, 7},
        [0xa3] = {VT_PACKET_TNT_64, 8}, [0xb2] = {VT_PACKET_PTW, 10},
        [0xc2] = {VT_PACKET_MWAIT, 10}, [0xc3] = {VT_PACKET_MNT, 11},
        [0xc8] = {VT_PACKET_VMCS, 7},   [0xe2] = {VT_PACKET_EXSTOP, 2},
        [0xf3] = {VT_PACKET_OVF, 2},
    };

    if (end - at < 2)
        return (struct vt_packet){.type = VT_PACKET_SHORT};
    if (!table[at[1]].size)
        return (struct vt_packet){.type = VT_PACKET_BAD};

    struct vt_packet packet = sized(table[at[1]].type, at, end, 2, table[at[1]].size);

    if ((packet.type == VT_PACKET_PSB && memcmp(at, vt_psb, VT_PSB_BYTES) != 0) ||
        (packet.type == VT_PACKET_TNT_64 && !packet.payload))
        return (struct vt_packet){.type = VT_PACKET_BAD};
    if (packet.type == VT_PACKET_PTW || packet.type == VT_PACKET_EXSTOP)
        packet.has_fup = at[1] & 0x80;
    if (packet.type == VT_PACKET_CFE)
        packet.has_fup = packet.payload & 0x80;
    return packet;
}

static struct vt_packet read_cyc(const uint8_t *at, const uint8_t *end)
{
    struct vt_packet packet = {at[0] >> 3, VT_PACKET_CYC, 1, 0, false};

    for (bool more = at[0] & 4; more; packet.size++) {
        if (at + packet.size == end)
            return (struct vt_packet){.type = VT_PACKET_SHORT};
        if (packet.size == MAX_CYC_BYTES)
            return (struct vt_packet){.type = VT_PACKET_BAD};
        packet.payload |= (uint64_t)(at[packet.size] >> 1) << (7 * packet.size - 2);
        more = at[packet.size] & 1;
    }
    return packet;
}

static struct vt_packet read_mode(const uint8_t *at, const uint8_t *end)
{
    struct vt_packet packet = sized(VT_PACKET_MODE_EXEC, at, end, 1, 2);

    if (packet.payload >> 5 > 1)
        return (struct vt_packet){.type = VT_PACKET_BAD};
    /* An abort's FUP is followed by a TIP, like an interrupt's. */
    if (packet.payload >> 5) {
        packet.type = VT_PACKET_MODE_TSX;
        packet.has_fup = !(packet.payload & 2);
    }
    packet.payload &= 3;
    return packet;
}

static struct vt_packet read_trig(const uint8_t *at, const uint8_t *end)
{
    bool has_count = end - at > 1 && at[1] & 0x40;
    struct vt_packet packet = sized(VT_PACKET_TRIG, at, end, 1, has_count ? 5 : 3);

    packet.has_fup = packet.payload & 0x80;
    return packet;
}

static struct vt_packet read_ip(enum vt_packet_type type, const uint8_t *at, const uint8_t *end)
{
    unsigned size = vt_ip_packet_size(at[0] >> 5);
    struct vt_packet packet = {.type = VT_PACKET_BAD};

    if (size)
        packet = sized(type, at, end, 1, size);
    packet.ip_bytes = at[0] >> 5;
    return packet;
}

struct vt_packet vt_packet_read_rare(const uint8_t *at, const uint8_t *end)
{
    switch (at[0]) {
    case 0x00:
        return (struct vt_packet){.type = VT_PACKET_PAD, .size = 1};
    case 0x02:
        return read_extended(at, end);
    case 0x19:
        return sized(VT_PACKET_TSC, at, end, 1, 8);
    case VT_OPCODE_MTC:
        return sized(VT_PACKET_MTC, at, end, 1, 2);
    case 0x99:
        return read_mode(at, end);
    case 0xd9:
        return read_trig(at, end);
    }
    if ((at[0] & 3) == 3)
        return read_cyc(at, end);
    switch (at[0] & 0x1f) {
    case VT_OPCODE_TIP:
        return read_ip(VT_PACKET_TIP, at, end);
    case VT_OPCODE_TIP_PGE:
        return read_ip(VT_PACKET_TIP_PGE, at, end);
    case VT_OPCODE_TIP_PGD:
        return read_ip(VT_PACKET_TIP_PGD, at, end);
    case VT_OPCODE_FUP:
        return read_ip(VT_PACKET_FUP, at, end);
    default:
        return (struct vt_packet){.type = VT_PACKET_BAD};
    }
}
