/* unruly SEED: runs for ever with wild stack pointers and unwind tables that lie. They lead to the
 * same secret as that of `sampled`. */

#include <stdint.h>
#include <stdlib.h>

#define SECRET_WORDS 4096

/* Each takes an address, and spins for a while. */
#define UNRULY(name, before, after)                                                               \
    void name(uint64_t address);                                                                  \
    __asm__(".text; .type " #name ", @function; " #name ": .cfi_startproc;" before                \
            "; mov $200000, %ecx; 1: dec %ecx; jnz 1b;" after "; ret; .cfi_endproc; .size " #name \
            ", . - " #name)

UNRULY(wild_stack, "mov %rsp, %rax; mov %rbp, %rdx; mov %rdi, %rsp; mov %rdi, %rbp",
       "mov %rax, %rsp; mov %rdx, %rbp");

/* The CFA is an expression that jumps to itself: DW_OP_skip -3. */
UNRULY(endless_expression, ".cfi_escape 0x0f, 3, 0x2f, 0xfd, 0xff", "");

/* It is its own caller, with the same registers. */
UNRULY(endless_callers,
       ".cfi_signal_frame; lea 1f(%rip), %rax; .cfi_def_cfa %rsp, 0; .cfi_register %rip, %rsi;"
       ".cfi_same_value %rsi; mov %rax, %rsi",
       "");

UNRULY(secret_caller, ".cfi_def_cfa %rdi, 64", "");

int main(int argc, char **argv)
{
    volatile uint64_t secret[SECRET_WORDS], own_caller[2];

    if (argc != 2)
        return 2;

    uint64_t seed = strtoull(argv[1], NULL, 0);
    const uint64_t wild[] = {
        0,
        (uintptr_t)secret + 3,
        (uintptr_t)&secret[SECRET_WORDS / 2],
        (uintptr_t)own_caller,
        UINT64_C(0x7ffffffffff8),
        UINT64_C(0x8000000000000000),
        UINT64_C(0xffffffff81000000),
        UINT64_MAX,
    };

    for (int i = 0; i < SECRET_WORDS; i++)
        secret[i] = seed * seed;
    own_caller[0] = (uintptr_t)own_caller;
    own_caller[1] = seed * seed;
    for (size_t i = 0;; i++) {
        wild_stack(wild[i % (sizeof wild / sizeof *wild)]);
        endless_expression(0);
        endless_callers(0);
        secret_caller((uintptr_t)secret);
    }
}
