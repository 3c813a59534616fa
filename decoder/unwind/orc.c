#include "decoder/unwind/orc.h"

#include <string.h>

struct entry {
    int16_t sp_offset, bp_offset;
    uint16_t bits; /* four for the base of each offset, and then the type */
};

enum base {
    NONE,
    AX,
    DX,
    DI,
    BP,
    SP,
    R10,
    R13,
    PREVIOUS_SP,
    BP_INDIRECT,
    SP_INDIRECT,
    INVALID
};
enum type {
    UNDEFINED,
    END,
    CALL,
    REGISTERS,
    INTERRUPT_FRAME
};

static const uint8_t old_bases[] = {NONE, PREVIOUS_SP, DX,          DI,          BP, SP,
                                    R10,  R13,         BP_INDIRECT, SP_INDIRECT, AX};
static const uint8_t new_bases[] = {NONE, AX,  DX,          SP,          BP,         DI,
                                    R10,  R13, PREVIOUS_SP, SP_INDIRECT, BP_INDIRECT};

static const uint8_t register_of[] = {
    [AX] = VT_RAX,  [DX] = VT_RDX,  [DI] = VT_RDI,          [BP] = VT_RBP,          [SP] = VT_RSP,
    [R10] = VT_R10, [R13] = VT_R13, [BP_INDIRECT] = VT_RBP, [SP_INDIRECT] = VT_RSP,
};

static enum base base_of(enum vt_orc_layout layout, unsigned number)
{
    if (number >= G_N_ELEMENTS(old_bases))
        return INVALID;
    return layout == VT_ORC_WITH_NEW_BASES ? new_bases[number] : old_bases[number];
}

static enum type type_of(enum vt_orc_layout layout, unsigned bits)
{
    /* The end bit was bit 10, and in 6.3 bit 11. */
    if (layout == VT_ORC_WITH_END_BIT && !(bits & 15))
        return bits >> 10 ? END : UNDEFINED;

    unsigned type = layout == VT_ORC_WITH_END_BIT ? CALL + (bits >> 8 & 3) : bits >> 8 & 7;

    return type > INTERRUPT_FRAME ? UNDEFINED : type;
}

enum vt_orc_layout vt_orc_guess_layout(const uint8_t *entries, size_t count)
{
    for (enum vt_orc_layout layout = VT_ORC_WITH_END_BIT; layout <= VT_ORC_WITH_NEW_BASES;
         layout++) {
        size_t n_plain = 0;

        for (size_t i = 0; i < count; i++) {
            struct entry entry;

            memcpy(&entry, entries + i * sizeof entry, sizeof entry);
            n_plain += type_of(layout, entry.bits) == CALL &&
                       base_of(layout, entry.bits & 15) == SP && entry.sp_offset > 0 &&
                       entry.sp_offset % 8 == 0;
        }
        if (3 * n_plain > count)
            return layout;
    }
    return VT_ORC_UNKNOWN_LAYOUT;
}

static struct vt_frame_rule *new_call(enum base base, int offset)
{
    if (base == BP_INDIRECT)
        return vt_frame_rule_new_call(vt_location_saved(VT_RBP, offset));
    if (base != SP_INDIRECT)
        return vt_frame_rule_new_call(vt_location_value(register_of[base], offset));

    /* The top of an interrupt stack has the stack pointer of the task. */
    struct vt_frame_rule *rule = vt_frame_rule_new_call(vt_location_saved(VT_RSP, 0));

    rule->cfa_addend = offset;
    return rule;
}

struct vt_frame_rule *vt_orc_rule(enum vt_orc_layout layout, const uint8_t *bytes)
{
    struct entry entry;

    memcpy(&entry, bytes, sizeof entry);

    enum type type = type_of(layout, entry.bits);
    enum base sp = base_of(layout, entry.bits & 15), bp = base_of(layout, entry.bits >> 4 & 15);

    if (type == END)
        return vt_frame_rule_new(VT_RULE_OUTERMOST);
    if (type == UNDEFINED || sp == NONE || sp == PREVIOUS_SP || sp == INVALID ||
        (bp != NONE && bp != BP && bp != PREVIOUS_SP))
        return NULL;
    if (type == CALL) {
        struct vt_frame_rule *rule = new_call(sp, entry.sp_offset);

        rule->registers[VT_RBP] =
            bp == NONE ? vt_location_value(VT_RBP, 0)
                       : vt_location_saved(bp == BP ? VT_RBP : VT_CFA, entry.bp_offset);
        return rule;
    }
    if (sp != BP_INDIRECT && sp != SP_INDIRECT)
        return type == REGISTERS
                   ? vt_frame_rule_new_saved_registers(register_of[sp], entry.sp_offset)
                   : vt_frame_rule_new_interrupt(register_of[sp], entry.sp_offset);

    /* Before 5.8, interrupts changed stacks in the entry code. */
    struct vt_frame_rule *rule = type == REGISTERS ? vt_frame_rule_new_saved_registers(VT_RBP, 0)
                                                   : vt_frame_rule_new_interrupt(VT_RBP, 0);

    rule->cfa_addend = rule->cfa.offset;
    rule->cfa = vt_location_saved(register_of[sp], entry.sp_offset);
    return rule;
}
