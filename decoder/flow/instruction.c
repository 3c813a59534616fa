#include "decoder/flow/instruction.h"

/* What follows an opcode. "Full" is 2 or 4 bytes, by the operand size. */
enum form {
    RESERVED = '?',
    NOTHING = '.',
    IMM8 = 'b',
    IMM16 = 'w',
    IMM_FULL = 'z',
    IMM_WIDE = 'v', /* 8 bytes with REX.W */
    IMM16_IMM8 = 'e',
    REL8 = 'r',
    REL_FULL = 'R', /* always 4 bytes in 64-bit mode, on Intel's CPUs */
    ADDRESS = 'a',
    FAR_POINTER = 'p',
    REGISTERS = 'c', /* a ModRM byte whose mod field is ignored */
    MODRM = 'm',
    MODRM_IMM8 = 'B',
    MODRM_IMM16 = 'W',
    MODRM_IMM32 = 'D',
    MODRM_IMM_FULL = 'Z',
    TEST_IMM8 = 't', /* a ModRM byte, and the immediate only if that says TEST */
    TEST_IMM_FULL = 'T',
};

/* By the opcode's high and low digit. Prefixes and escapes are RESERVED. */
static const char map_0[16][17] = {
    "mmmmbz..mmmmbz.?", "mmmmbz..mmmmbz..", "mmmmbz?.mmmmbz?.", "mmmmbz?.mmmmbz?.",
    "................", "................", "..mm????zZbB....", "rrrrrrrrrrrrrrrr",
    "BZBBmmmmmmmmmmmm", "..........p.....", "aaaa....bz......", "bbbbbbbbvvvvvvvv",
    "BBw.mmBZe.w..b..", "mmmmbb..mmmmmmmm", "rrrrbbbbRRpr....", "?.??..tT......mm",
};

static const char map_1[16][17] = {
    "mmmm?.....?.?m.B", "mmmmmmmmmmmmmmmm", "cccc????mmmmmmmm", "......?.????????",
    "mmmmmmmmmmmmmmmm", "mmmmmmmmmmmmmmmm", "mmmmmmmmmmmmmmmm", "BBBBmmm.mm??mmmm",
    "RRRRRRRRRRRRRRRR", "mmmmmmmmmmmmmmmm", "...mBmcc...mBmmm", "mmmmmmmmmmBmmmmm",
    "mmBmBBBm........", "mmmmmmmmmmmmmmmm", "mmmmmmmmmmmmmmmm", "mmmmmmmmmmmmmmmm",
};

/* Unlike memchr(), this compiles to a few tests of bits. */
__attribute__((always_inline)) static inline bool is_among(unsigned byte, const char *bytes,
                                                           size_t count)
{
    bool is_found = false;

#pragma GCC unroll 32
    for (size_t i = 0; i < count; i++)
        is_found |= byte == (uint8_t)bytes[i];
    return is_found;
}

#define IS_ONE_OF(byte, bytes) is_among(byte, bytes, sizeof(bytes) - 1)

#define GONE_IN_64_BIT_MODE \
    "\x06\x07\x0e\x16\x17\x1e\x1f\x27\x2f\x37\x3f\x60\x61\x62\x82\x9a\xc4\xc5\xce\xd4\xd5\xea"

enum encoding {
    LEGACY,
    REX2,
    VEX,
    EVEX,
};

struct instruction_parser {
    const uint8_t *bytes;
    size_t size_bytes;
    unsigned at; /* can pass the size; the bytes there read as 0 */
    enum vt_exec_mode mode;

    bool has_66, has_67;
    uint8_t repeat; /* the last prefix F2 or F3 */
    bool rex_w, rex_r;
    enum encoding encoding;
    unsigned map, opcode, modrm;
};

static unsigned peek(const struct instruction_parser *p)
{
    return p->at < p->size_bytes ? p->bytes[p->at] : 0;
}

static unsigned take(struct instruction_parser *p)
{
    unsigned byte = peek(p);

    p->at++;
    return byte;
}

static unsigned reg_field(const struct instruction_parser *p)
{
    return p->modrm >> 3 & 7;
}

/* Returns the first byte that is no prefix. A REX counts only if it is the last. */
static unsigned take_prefixes(struct instruction_parser *p)
{
    for (unsigned rex = 0;;) {
        unsigned byte = take(p);
        bool is_rex = p->mode == VT_MODE_64 && byte >> 4 == 4;

        if (!is_rex && !IS_ONE_OF(byte, "\x26\x2e\x36\x3e\x64\x65\x66\x67\xf0\xf2\xf3")) {
            p->rex_w = rex & 8;
            p->rex_r = rex & 4;
            return byte;
        }
        rex = is_rex ? byte : 0;
        p->has_66 |= byte == 0x66;
        p->has_67 |= byte == 0x67;
        if (byte == 0xf2 || byte == 0xf3)
            p->repeat = byte;
    }
}

static void take_rex2(struct instruction_parser *p)
{
    unsigned payload = take(p);

    p->encoding = REX2;
    p->map = payload >> 7;
    p->rex_w = payload & 0x08;
    p->rex_r = payload & 0x44;
}

static void take_vex(struct instruction_parser *p, unsigned first)
{
    unsigned payload = take(p);

    p->encoding = first == 0x62 ? EVEX : VEX;
    p->map = first == 0xc5 ? 1 : payload & (first == 0xc4 ? 31 : 7);
    if (p->encoding == EVEX) {
        payload = take(p);
        p->rex_w = payload & 0x80;
        p->has_66 |= (payload & 3) == 1;
    }
    p->at += first != 0xc5;
}

static void take_opcode(struct instruction_parser *p)
{
    unsigned first = take_prefixes(p);

    /* Outside 64-bit mode these bytes are BOUND, LES and LDS, whose operand is in memory. */
    if (IS_ONE_OF(first, "\x62\xc4\xc5") && (p->mode == VT_MODE_64 || peek(p) >= 0xc0)) {
        take_vex(p, first);
    } else if (first == 0xd5 && p->mode == VT_MODE_64) {
        take_rex2(p);
    } else if (first == 0x0f && IS_ONE_OF(peek(p), "\x38\x3a")) {
        p->map = take(p) == 0x38 ? 2 : 3;
    } else if (first == 0x0f) {
        p->map = 1;
    } else {
        p->opcode = first;
        return;
    }
    p->opcode = take(p);
}

static bool is_jmpabs(const struct instruction_parser *p)
{
    return p->encoding == REX2 && !p->map && p->opcode == 0xa1 && !p->rex_w && !p->has_66 &&
           !p->has_67;
}

static enum form legacy_form(const struct instruction_parser *p)
{
    unsigned row = p->opcode >> 4;
    unsigned rows_without_rex2 = p->map ? 1 << 3 | 1 << 8 : 1 << 4 | 1 << 7 | 1 << 10 | 1 << 14;

    if (p->map > 1)
        return p->map == 2 ? MODRM : MODRM_IMM8;
    if (p->encoding == REX2 && rows_without_rex2 >> row & 1 && !is_jmpabs(p))
        return RESERVED;
    /* EXTRQ and INSERTQ share an opcode with VMREAD. */
    if (p->map)
        return p->opcode == 0x78 && (p->has_66 || p->repeat == 0xf2) ? MODRM_IMM16
                                                                     : map_1[row][p->opcode & 15];
    if (p->mode == VT_MODE_64 && IS_ONE_OF(p->opcode, GONE_IN_64_BIT_MODE))
        return RESERVED;
    /* Any but POP is AMD's XOP prefix. */
    return p->opcode == 0x8f && peek(p) & 0x38 ? RESERVED : map_0[row][p->opcode & 15];
}

/* APX's forms of the instructions of maps 0 and 1. */
static enum form map_4_form(unsigned opcode)
{
    if (opcode == 0xf6 || opcode == 0xf7)
        return opcode == 0xf6 ? TEST_IMM8 : TEST_IMM_FULL;
    if (opcode == 0x69 || opcode == 0x81)
        return MODRM_IMM_FULL;
    return IS_ONE_OF(opcode, "\x24\x2c\x6b\x80\x83\xc0\xc1\xd4") ? MODRM_IMM8 : MODRM;
}

static enum form vex_form(const struct instruction_parser *p)
{
    switch (p->map) {
    case 1:
        if (p->opcode == 0x77 && p->encoding == VEX)
            return NOTHING;
        return IS_ONE_OF(p->opcode, "\x70\x71\x72\x73\xc2\xc4\xc5\xc6") ? MODRM_IMM8 : MODRM;
    case 2:
    case 5:
        return MODRM;
    case 3:
        return MODRM_IMM8;
    case 4:
        return p->encoding == EVEX ? map_4_form(p->opcode) : RESERVED;
    case 6:
        return p->encoding == EVEX ? MODRM : RESERVED;
    case 7:
        return MODRM_IMM32;
    default:
        return RESERVED;
    }
}

static unsigned address_bytes(const struct instruction_parser *p)
{
    if (p->mode == VT_MODE_64)
        return p->has_67 ? 4 : 8;
    return (p->mode == VT_MODE_16) == p->has_67 ? 4 : 2;
}

static unsigned full_bytes(const struct instruction_parser *p)
{
    return (p->mode == VT_MODE_64 && p->rex_w) || (p->mode == VT_MODE_16) == p->has_66 ? 4 : 2;
}

/* With its SIB byte and its displacement. */
static void take_modrm(struct instruction_parser *p)
{
    p->modrm = take(p);

    unsigned mod = p->modrm >> 6, base = p->modrm & 7;
    bool is_16_bit = address_bytes(p) == 2;

    if (mod == 3)
        return;
    if (base == 4 && !is_16_bit)
        base = take(p) & 7;
    if (mod == 1)
        p->at++;
    else if (mod == 2 || base == (is_16_bit ? 6 : 5))
        p->at += is_16_bit ? 2 : 4;
}

static unsigned immediate_bytes(const struct instruction_parser *p, enum form form)
{
    switch (form) {
    case IMM8:
    case REL8:
    case MODRM_IMM8:
        return 1;
    case IMM16:
    case MODRM_IMM16:
        return 2;
    case IMM16_IMM8:
        return 3;
    case MODRM_IMM32:
        return 4;
    case IMM_FULL:
    case MODRM_IMM_FULL:
        return full_bytes(p);
    case IMM_WIDE:
        return p->rex_w ? 8 : full_bytes(p);
    case REL_FULL:
        return p->mode == VT_MODE_64 ? 4 : full_bytes(p);
    case ADDRESS:
        return address_bytes(p);
    case FAR_POINTER:
        return full_bytes(p) + 2;
    case TEST_IMM8:
        return reg_field(p) < 2;
    case TEST_IMM_FULL:
        return reg_field(p) < 2 ? full_bytes(p) : 0;
    default:
        return 0;
    }
}

/* SDM vol. 3, "Change of Flow Instruction (COFI) Tracing". */
static enum vt_step_kind map_0_kind(const struct instruction_parser *p)
{
    static const uint8_t group_5[8] = {[2] = VT_STEP_INDIRECT_CALL,
                                       [3] = VT_STEP_FAR_CALL,
                                       [4] = VT_STEP_INDIRECT_JUMP,
                                       [5] = VT_STEP_FAR_JUMP};

    switch (p->opcode) {
    case 0x70 ... 0x7f:
    case 0xe0 ... 0xe3:
        return VT_STEP_CONDITIONAL;
    case 0xe8:
        return VT_STEP_CALL;
    case 0xe9:
    case 0xeb:
        return VT_STEP_JUMP;
    case 0xc2 ... 0xc3:
        return VT_STEP_RETURN;
    case 0xea:
        return VT_STEP_FAR_JUMP;
    case 0x9a:
    case 0xcc ... 0xce: /* INT3, INT, INTO */
    case 0xf1:          /* INT1 */
        return VT_STEP_FAR_CALL;
    case 0xca ... 0xcb:
    case 0xcf: /* IRET */
        return VT_STEP_FAR_RETURN;
    case 0xff:
        return group_5[reg_field(p)];
    default:
        /* JMPABS holds its target, and yet gets a TIP. */
        return is_jmpabs(p) ? VT_STEP_INDIRECT_JUMP : VT_STEP_PLAIN;
    }
}

static enum vt_step_kind group_7_kind(const struct instruction_parser *p)
{
    switch (p->modrm) {
    case 0xc1: /* VMCALL */
        return VT_STEP_FAR_CALL;
    case 0xc2 ... 0xc3: /* VMLAUNCH, VMRESUME */
    case 0xec:          /* UIRET */
        return VT_STEP_FAR_RETURN;
    case 0xca: /* ERETS and ERETU are CLAC with a prefix. */
        return p->repeat ? VT_STEP_FAR_RETURN : VT_STEP_PLAIN;
    default:
        return VT_STEP_PLAIN;
    }
}

static enum vt_step_kind map_1_kind(const struct instruction_parser *p)
{
    switch (p->opcode) {
    case 0x80 ... 0x8f:
        return VT_STEP_CONDITIONAL;
    case 0x05: /* SYSCALL */
    case 0x34: /* SYSENTER */
        return VT_STEP_FAR_CALL;
    case 0x07: /* SYSRET */
    case 0x35: /* SYSEXIT */
        return VT_STEP_FAR_RETURN;
    case 0x01:
        return group_7_kind(p);
    case 0x22:
        return reg_field(p) == 3 && !p->rex_r ? VT_STEP_SET_CR3 : VT_STEP_PLAIN;
    case 0xc7: /* With a prefix, VMPTRLD is VMCLEAR or VMXON. */
        return reg_field(p) == 6 && p->modrm < 0xc0 && !p->has_66 && !p->repeat ? VT_STEP_SET_VMCS
                                                                                : VT_STEP_PLAIN;
    default:
        return VT_STEP_PLAIN;
    }
}

static int32_t load_signed(const uint8_t *bytes, unsigned size_bytes)
{
    uint32_t value = 0;

    memcpy(&value, bytes, size_bytes);
    return (int32_t)(value << (32 - 8 * size_bytes)) >> (32 - 8 * size_bytes);
}

struct vt_instruction vt_instruction_decode(const uint8_t *bytes, size_t size_bytes,
                                            enum vt_exec_mode mode)
{
    struct instruction_parser p = {
        .bytes = bytes, .size_bytes = MIN(size_bytes, VT_MAX_INSTRUCTION_BYTES), .mode = mode};

    take_opcode(&p);

    enum form form = p.encoding >= VEX ? vex_form(&p) : legacy_form(&p);

    if (form == REGISTERS)
        p.modrm = take(&p);
    else if (IS_ONE_OF(form, "mBWDZtT"))
        take_modrm(&p);

    unsigned immediate = immediate_bytes(&p, form);
    struct vt_instruction found = {VT_STEP_PLAIN, p.at + immediate, 0};

    if (found.size_bytes > size_bytes && size_bytes < VT_MAX_INSTRUCTION_BYTES)
        return (struct vt_instruction){.kind = VT_STEP_NO_CODE};
    if (form == RESERVED || found.size_bytes > VT_MAX_INSTRUCTION_BYTES)
        return (struct vt_instruction){.kind = VT_STEP_UNKNOWN_INSTRUCTION};
    if (p.encoding < VEX && p.map < 2)
        found.kind = p.map ? map_1_kind(&p) : map_0_kind(&p);
    if (form == REL8 || form == REL_FULL)
        found.displacement = load_signed(bytes + p.at, immediate);
    return found;
}
