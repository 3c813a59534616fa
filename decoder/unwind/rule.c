#include "decoder/unwind/rule.h"

#include <dwarf.h>
#include <string.h>

#define WORD 8
#define MAX_OPERANDS 16

/* Of struct pt_regs, before the CPU's own frame. */
#define SAVED_REGISTERS_BYTES (16 * WORD)

struct vt_frame_rule *vt_frame_rule_new(enum vt_frame_rule_kind kind)
{
    struct vt_frame_rule *rule = g_new0(struct vt_frame_rule, 1);

    rule->kind = kind;
    return rule;
}

struct vt_frame_rule *vt_frame_rule_new_call(struct vt_location cfa)
{
    struct vt_frame_rule *rule = vt_frame_rule_new(VT_RULE_CALL);

    rule->cfa = cfa;
    rule->registers[VT_RIP] = vt_location_saved(VT_CFA, -WORD);
    rule->registers[VT_RSP] = vt_location_value(VT_CFA, 0);
    return rule;
}

struct vt_frame_rule *vt_frame_rule_new_interrupt(enum vt_register base, int32_t offset)
{
    static const uint8_t kept[] = {VT_RBX, VT_RBP, VT_R12, VT_R13, VT_R14, VT_R15};
    struct vt_frame_rule *rule = vt_frame_rule_new(VT_RULE_INTERRUPT);

    rule->cfa = vt_location_value(base, offset);
    for (size_t i = 0; i < G_N_ELEMENTS(kept); i++)
        rule->registers[kept[i]] = vt_location_value(kept[i], 0);
    rule->registers[VT_RIP] = vt_location_saved(VT_CFA, 0);
    rule->registers[VT_RSP] = vt_location_saved(VT_CFA, 3 * WORD);
    return rule;
}

struct vt_frame_rule *vt_frame_rule_new_saved_registers(enum vt_register base, int32_t offset)
{
    static const uint8_t order[] = {VT_R15, VT_R14, VT_R13, VT_R12, VT_RBP, VT_RBX, VT_R11, VT_R10,
                                    VT_R9,  VT_R8,  VT_RAX, VT_RCX, VT_RDX, VT_RSI, VT_RDI};
    struct vt_frame_rule *rule = vt_frame_rule_new_interrupt(base, offset + SAVED_REGISTERS_BYTES);

    /* On the way out of the kernel, those below the stack pointer have been popped. */
    for (int i = 0; i < (int)G_N_ELEMENTS(order); i++)
        rule->registers[order[i]] =
            base == VT_RSP && offset + i * WORD < 0
                ? vt_location_value(order[i], 0)
                : vt_location_saved(VT_CFA, i * WORD - SAVED_REGISTERS_BYTES);
    return rule;
}

bool vt_stack_copy_read(const struct vt_stack_copy *copy, uint64_t gva, uint64_t *word)
{
    for (size_t i = 0; i < copy->n_ranges; i++) {
        const struct vt_stack_range *range = &copy->ranges[i];

        if (range->size_bytes >= WORD && gva - range->gva <= range->size_bytes - WORD) {
            memcpy(word, range->bytes + (gva - range->gva), WORD);
            return true;
        }
    }
    return false;
}

struct evaluation {
    const struct vt_frame_rule *rule;
    const struct vt_stack_copy *copy;
    struct vt_registers registers;
};

static bool is_known(const struct vt_registers *registers, unsigned number)
{
    return registers->known >> number & 1;
}

static bool combine(uint8_t atom, uint64_t left, uint64_t right, uint64_t *result)
{
    switch (atom) {
    case DW_OP_plus:
        *result = left + right;
        return true;
    case DW_OP_minus:
        *result = left - right;
        return true;
    case DW_OP_mul:
        *result = left * right;
        return true;
    case DW_OP_and:
        *result = left & right;
        return true;
    case DW_OP_shl:
        *result = right < 64 ? left << right : 0;
        return true;
    case DW_OP_ge:
        *result = (int64_t)left >= (int64_t)right;
        return true;
    default:
        return false;
    }
}

/* Has the operations that compilers, linkers and assembly in common libraries use. None jumps. */
static enum vt_frame_rule_result run(const struct evaluation *it, struct vt_location location,
                                     uint64_t *value)
{
    uint64_t operands[MAX_OPERANDS];
    unsigned count = 0;

    for (unsigned i = 0; i < location.n_operations; i++) {
        const struct vt_dwarf_operation *operation = &it->rule->operations[location.offset + i];
        unsigned atom = operation->atom;
        unsigned base = atom == DW_OP_call_frame_cfa ? VT_CFA : atom - DW_OP_breg0;

        if (count == MAX_OPERANDS)
            return VT_RULE_FAILED;
        if (base < VT_N_REGISTERS || atom == DW_OP_call_frame_cfa) {
            if (!is_known(&it->registers, base))
                return VT_RULE_FAILED;
            operands[count++] = it->registers.values[base] + operation->number;
        } else if (atom >= DW_OP_lit0 && atom <= DW_OP_lit31) {
            operands[count++] = atom - DW_OP_lit0;
        } else if (atom >= DW_OP_const1u && atom <= DW_OP_consts) {
            operands[count++] = operation->number;
        } else if (count && atom == DW_OP_plus_uconst) {
            operands[count - 1] += operation->number;
        } else if (count && atom == DW_OP_deref) {
            if (!vt_stack_copy_read(it->copy, operands[count - 1], &operands[count - 1]))
                return VT_RULE_NOT_COPIED;
        } else if ((count && atom == DW_OP_drop) ||
                   (count >= 2 && combine(atom, operands[count - 2], operands[count - 1],
                                          &operands[count - 2]))) {
            count--;
        } else {
            return VT_RULE_FAILED;
        }
    }
    if (!count)
        return VT_RULE_FAILED;
    *value = operands[count - 1];
    return VT_RULE_APPLIED;
}

static enum vt_frame_rule_result evaluate(const struct evaluation *it, struct vt_location location,
                                          uint64_t *value)
{
    if (location.kind == VT_LOCATION_EXPRESSION)
        return run(it, location, value);
    if (location.kind == VT_LOCATION_UNKNOWN || !is_known(&it->registers, location.base))
        return VT_RULE_FAILED;
    *value = it->registers.values[location.base] + location.offset;
    return location.kind == VT_LOCATION_VALUE || vt_stack_copy_read(it->copy, *value, value)
               ? VT_RULE_APPLIED
               : VT_RULE_NOT_COPIED;
}

static bool has_its_frame_pointer(const struct evaluation *it)
{
    uint64_t wanted;

    return it->rule->frame_pointer.kind == VT_LOCATION_UNKNOWN ||
           (evaluate(it, it->rule->frame_pointer, &wanted) == VT_RULE_APPLIED &&
            is_known(&it->registers, VT_RBP) && it->registers.values[VT_RBP] == wanted);
}

enum vt_frame_rule_result vt_frame_rule_apply(const struct vt_frame_rule *rule,
                                              const struct vt_stack_copy *copy,
                                              struct vt_registers *registers)
{
    struct evaluation it = {rule, copy, *registers};
    uint64_t cfa;

    it.registers.known &= VT_ALL_REGISTERS;

    enum vt_frame_rule_result result = evaluate(&it, rule->cfa, &cfa);

    if (result != VT_RULE_APPLIED)
        return result;
    if (!has_its_frame_pointer(&it))
        return VT_RULE_FAILED;
    registers->values[VT_CFA] = it.registers.values[VT_CFA] = cfa + rule->cfa_addend;
    it.registers.known |= registers->known = 1u << VT_CFA;
    for (unsigned i = 0; i < VT_N_REGISTERS; i++) {
        result = evaluate(&it, rule->registers[i], &registers->values[i]);
        if (result == VT_RULE_APPLIED)
            registers->known |= 1u << i;
        else if (i == VT_RIP || i == VT_RSP)
            return result;
    }
    return VT_RULE_APPLIED;
}
