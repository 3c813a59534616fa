/* Goes through three phases by the clock, for ever. Each has its own mix of functions. */

#include "tests/lab/programs/exact.h"

#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define PERIOD_MS 2600

EXACT static unsigned long phased_parse(unsigned long x)
{
    for (int i = 0; i < 300; i++)
        x = x & 2 ? x * 3 + 1 : x >> 1 | 1ul << 40;
    return x;
}

EXACT static unsigned long phased_hash(unsigned long x)
{
    for (int i = 0; i < 200; i++)
        x = (x ^ x >> 29) * 0xbf58476d1ce4e5b9 + i;
    return x;
}

EXACT static unsigned long phased_divide(unsigned long x)
{
    for (unsigned long i = 3; i < 200; i++)
        x += x % i + 1;
    return x;
}

EXACT static unsigned long phased_ask(unsigned long x)
{
    return x + syscall(SYS_getppid);
}

static unsigned long work(long ms, unsigned long x)
{
    if (ms < 1400)
        return phased_hash(phased_parse(phased_parse(x)));
    return ms < 2200 ? phased_divide(phased_hash(x)) : phased_ask(phased_divide(x));
}

int main(void)
{
    struct timespec now;

    for (volatile unsigned long x = 1; !clock_gettime(CLOCK_MONOTONIC, &now);)
        for (int i = 0; i < 20; i++)
            x = work((now.tv_sec * 1000 + now.tv_nsec / 1000000) % PERIOD_MS, x);
    return 1;
}
