#pragma once

/* How to get from a frame's registers to its caller's. Each kind of unwind table is translated into
 * these rules, so that only one piece of code reads a stack. */

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

/* By DWARF's numbers (System V ABI, "DWARF Register Number Mapping"). */
enum vt_register {
    VT_RAX,
    VT_RDX,
    VT_RCX,
    VT_RBX,
    VT_RSI,
    VT_RDI,
    VT_RBP,
    VT_RSP,
    VT_R8,
    VT_R9,
    VT_R10,
    VT_R11,
    VT_R12,
    VT_R13,
    VT_R14,
    VT_R15,
    VT_RIP,
    VT_N_REGISTERS,

    /* The canonical frame address: for a call, the stack pointer before it. */
    VT_CFA = VT_N_REGISTERS,
};

#define VT_ALL_REGISTERS ((1u << VT_N_REGISTERS) - 1)

struct vt_registers {
    uint64_t values[VT_N_REGISTERS + 1];
    uint32_t known; /* a bit for each */
};

struct vt_stack_range {
    uint64_t gva, size_bytes;
    const uint8_t *bytes;
};

/* What was copied of the stacks. */
struct vt_stack_copy {
    const struct vt_stack_range *ranges;
    size_t n_ranges;
};

enum vt_location_kind {
    VT_LOCATION_UNKNOWN,
    VT_LOCATION_VALUE,      /* base + offset */
    VT_LOCATION_SAVED,      /* the word at base + offset */
    VT_LOCATION_EXPRESSION, /* the result of `n_operations`, from the index `offset` on */
};

struct vt_location {
    uint8_t kind, base;
    uint16_t n_operations;
    int32_t offset;
};

/* Of a DWARF expression. */
struct vt_dwarf_operation {
    uint8_t atom;
    uint64_t number;
};

enum vt_frame_rule_kind {
    VT_RULE_OUTERMOST,
    VT_RULE_CALL,
    VT_RULE_SIGNAL,    /* the caller was stopped at any instruction, and may have another stack */
    VT_RULE_INTERRUPT, /* the same, and the CFA is the address of the CPU's interrupt frame */
    VT_RULE_SYSCALL,   /* holds only while RSP is the program's */
};

#define VT_RULE_MAX_OPERATIONS 256

struct vt_frame_rule {
    enum vt_frame_rule_kind kind;
    bool is_from_code; /* and not from a table */
    bool has_only_bp;  /* the function has changed stacks, and RBP is still its caller's: no CFA */
    struct vt_location cfa;
    int32_t cfa_addend;
    struct vt_location registers[VT_N_REGISTERS];
    struct vt_location frame_pointer; /* unless unknown, the rule holds only if RBP equals this */
    struct vt_dwarf_operation operations[];
};

static inline struct vt_location vt_location_value(enum vt_register base, int32_t offset)
{
    return (struct vt_location){VT_LOCATION_VALUE, base, 0, offset};
}

static inline struct vt_location vt_location_saved(enum vt_register base, int32_t offset)
{
    return (struct vt_location){VT_LOCATION_SAVED, base, 0, offset};
}

/* These rules are freed with g_free(). A call's has the return address below the CFA, and knows no
 * register but RIP and RSP. */
struct vt_frame_rule *vt_frame_rule_new(enum vt_frame_rule_kind kind);
struct vt_frame_rule *vt_frame_rule_new_call(struct vt_location cfa);

/* For Linux's struct pt_regs at an address. */
struct vt_frame_rule *vt_frame_rule_new_saved_registers(enum vt_register base, int32_t offset);

/* For the frame that the CPU itself pushes, which is the end of that struct. */
struct vt_frame_rule *vt_frame_rule_new_interrupt(enum vt_register base, int32_t offset);

enum vt_frame_rule_result {
    VT_RULE_APPLIED, /* RIP and RSP are known, and so is the CFA that was used */
    VT_RULE_NOT_COPIED,
    VT_RULE_FAILED,
};

enum vt_frame_rule_result vt_frame_rule_apply(const struct vt_frame_rule *rule,
                                              const struct vt_stack_copy *copy,
                                              struct vt_registers *registers);

bool vt_stack_copy_read(const struct vt_stack_copy *copy, uint64_t gva, uint64_t *word);
