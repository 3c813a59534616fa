#pragma once

/* A raw sample: a vCPU's registers, and copies of its stacks. It holds the guest's data, so it may
 * go to the confined worker and nowhere else. The BPF program includes this file too. */

#include <stdint.h>

#define VT_SAMPLE_MAX_RANGES 8

/* The most that is copied: of all the kernel's stacks together, and of the program's stack. */
#define VT_SAMPLE_KERNEL_BYTES (24u << 10)
#define VT_SAMPLE_USER_BYTES (32u << 10)

/* Where frame pointers or a signal frame lead to another stack, that is copied too, as far as the
 * kernel's stacks have left room. The copy starts this far below its first frame pointer. */
#define VT_SAMPLE_OTHER_STACK_BYTES (16u << 10)
#define VT_SAMPLE_OTHER_FRAME_BYTES 1024u

/* The System V ABI lets a function use this much below its stack pointer. It is copied too. */
#define VT_SAMPLE_RED_ZONE_BYTES 128u

/* By DWARF's numbers. */
enum vt_sample_register {
    VT_SAMPLE_RAX,
    VT_SAMPLE_RDX,
    VT_SAMPLE_RCX,
    VT_SAMPLE_RBX,
    VT_SAMPLE_RSI,
    VT_SAMPLE_RDI,
    VT_SAMPLE_RBP,
    VT_SAMPLE_RSP,
    VT_SAMPLE_R8, /* and so on, to R15 */
    VT_SAMPLE_RIP = 16,
    VT_SAMPLE_N_REGISTERS,
};

/* Where a tick fell. Only a sample in the guest has registers and stacks. */
enum vt_sample_place {
    VT_SAMPLE_IN_GUEST,
    VT_SAMPLE_IN_HOST,
    VT_SAMPLE_IN_NESTED_GUEST,
    VT_SAMPLE_OUT_OF_SCOPE,
    VT_SAMPLE_N_PLACES,
};

enum vt_sample_flag {
    /* All registers, the root and the bases are known. Without it, only RIP and `cpl` are. */
    VT_SAMPLE_HAS_STATE = 1,
    VT_SAMPLE_HAS_FIVE_LEVELS = 2,
    VT_SAMPLE_IS_NOT_64_BIT = 4, /* the code that ran; no stack is copied */
    VT_SAMPLE_HAS_FRAME_POINTER =
        8, /* without the state, RBP is known, and the ranges start there */
};

/* Page tables that map all of the kernel's stacks. */
struct vt_kernel_root {
    uint64_t gpa; /* 0 if there are none */
    uint32_t has_five_levels;
};

struct vt_sample_range {
    uint64_t gva, size_bytes; /* both are multiples of 8 */
};

/* The bytes of the ranges follow it, in their order. For a sample in the kernel those are the stack
 * in use, each stack that it interrupted, and then the program's. A page that is not
 * present ends a kernel's stack, and splits a program's. */
struct vt_sample {
    uint32_t size_bytes; /* with the stacks */
    uint32_t vcpu;       /* its index in the VM */
    uint64_t tsc;        /* the host's */
    uint8_t place;       /* enum vt_sample_place */
    uint8_t flags;       /* enum vt_sample_flag */
    uint8_t cpl;
    uint8_t n_ranges;
    uint32_t n_lost; /* how many of the vCPU's ticks have found the buffer full so far */
    uint64_t cr3;    /* with its PCID, and the bit that page-table isolation sets in a program */
    uint64_t fs_base, gs_base, kernel_gs_base;
    uint64_t delay_ns;   /* from the timer's expiry to the start of the program; 0 if unknown */
    uint64_t program_ns; /* that the program has taken for all of the vCPU's earlier ticks */
    /* While a system call changes page tables, RSP is the program's and not the CPU's. */
    uint64_t registers[VT_SAMPLE_N_REGISTERS];
    struct vt_sample_range ranges[VT_SAMPLE_MAX_RANGES];
};

#define VT_SAMPLE_MAX_BYTES \
    (sizeof(struct vt_sample) + VT_SAMPLE_KERNEL_BYTES + VT_SAMPLE_USER_BYTES)
