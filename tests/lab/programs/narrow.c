/* A 32-bit program that runs for ever. It needs no C library. */

#include "tests/lab/programs/exact.h"

#define GETPPID 64

void narrow_start(void);

EXACT static unsigned narrow_step(unsigned x)
{
    return x & 4 ? x * 5 + 1 : x >> 1;
}

static unsigned (*volatile step)(unsigned) = narrow_step;

void narrow_start(void)
{
    for (unsigned x = 1, parent;; x += parent) {
        for (int i = 0; i < 200; i++)
            x = step(x + i);
        __asm__ volatile("int $0x80" : "=a"(parent) : "a"(GETPPID));
    }
}
