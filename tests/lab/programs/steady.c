/* Runs the same four functions for ever, each for milliseconds. The emulator takes interrupts only
 * at branches, and late after a return, so samples of short functions would fall in their caller.
 */

#include "tests/lab/programs/exact.h"

#define REPEAT(count, code)           \
    for (int i = 0; i < (count); i++) \
    __asm__ volatile(".rept 200;" code "; .endr" : : : "rax", "rcx", "rdx", "memory")

EXACT static void steady_multiply(void)
{
    REPEAT(4000, "imul %%rax, %%rax; inc %%rax");
}

EXACT static void steady_divide(void)
{
    REPEAT(500, "mov $7, %%ecx; xor %%edx, %%edx; not %%rax; div %%rcx");
}

EXACT static void steady_load(void)
{
    REPEAT(2000, "add (%%rsp), %%rax");
}

EXACT static void steady_shift(void)
{
    REPEAT(1000, "rol $3, %%rax; xor %%rax, %%rdx");
}

int main(void)
{
    for (;;) {
        steady_multiply();
        steady_divide();
        steady_load();
        steady_shift();
    }
}
