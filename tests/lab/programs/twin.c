/* Runs so many rounds, or for ever, in user code and in the kernel. It is built several times, with
 * other code and names at the same address. Only TWIN_mark lies at an address of each build's own.
 */

#include "tests/lab/programs/exact.h"

#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#define JOIN(prefix, name) prefix##_##name
#define EXPAND(prefix, name) JOIN(prefix, name)
#define NAMED(name) EXPAND(TWIN, name)

EXACT __attribute__((section(".mark"))) static unsigned long NAMED(mark)(unsigned long x)
{
    return x ^ MARK;
}

EXACT static unsigned long NAMED(step)(unsigned long x)
{
    for (unsigned i = 0; i < 4 + x % 8; i++)
        x = MARK & 1 ? (x & 4 ? x * 5 + 1 : x >> 1) : (x ^ x << 7) + (x % 3 ? i : 9);
    return x;
}

static unsigned long (*volatile step)(unsigned long) = NAMED(step);

EXACT static unsigned long NAMED(work)(unsigned long x)
{
    for (int i = 0; i < 40; i++)
        x = step(x + i);
    return x + !syscall(SYS_getppid);
}

int main(int argc, char **argv)
{
    unsigned long x = 1;

    for (unsigned long left = argc > 1 ? strtoul(argv[1], NULL, 10) : -1ul; left; left--)
        x = NAMED(mark)(NAMED(work)(x));
    return 0;
}
