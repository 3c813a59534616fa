#include "decoder/unwind/kernel-stubs.h"

#define WORD 8
#define CALL_OPCODE 0xe8

bool vt_kernel_stub_is_syscall(const char *function)
{
    return g_str_has_prefix(function, "entry_SYSCALL_64") ||
           g_str_has_prefix(function, "entry_SYSRETQ") ||
           g_str_equal(function, "syscall_return_via_sysret");
}

bool vt_kernel_stub_is_interrupt_return(const char *function)
{
    return g_str_equal(function, "common_interrupt_return") ||
           g_str_equal(function, "swapgs_restore_regs_and_return_to_usermode");
}

static struct vt_frame_rule *new_syscall_rule(void)
{
    struct vt_frame_rule *rule = vt_frame_rule_new(VT_RULE_SYSCALL);

    rule->cfa = vt_location_value(VT_RSP, 0);
    for (enum vt_register i = 0; i < VT_RIP; i++)
        rule->registers[i] = vt_location_value(i, 0);
    rule->registers[VT_RIP] = vt_location_value(VT_RCX, 0);
    return rule;
}

/* A retpoline begins with a call, whose return address it replaces. On a CPU that needs none, the
 * kernel has put a plain jump there (arch/x86/lib/retpoline.S). */
struct vt_frame_rule *vt_kernel_stub_rule(const struct vt_code_reader *reader, const char *function,
                                          uint64_t function_gva, uint64_t gva)
{
    uint8_t opcode;

    if (vt_kernel_stub_is_syscall(function))
        return new_syscall_rule();
    if (!g_str_has_prefix(function, "__x86_indirect_thunk_") ||
        !reader->read(reader->context, function_gva, &opcode, 1))
        return NULL;

    bool has_called = opcode == CALL_OPCODE && gva > function_gva;
    struct vt_frame_rule *rule =
        vt_frame_rule_new_call(vt_location_value(VT_RSP, has_called ? 2 * WORD : WORD));

    rule->registers[VT_RBP] = vt_location_value(VT_RBP, 0);
    return rule;
}
