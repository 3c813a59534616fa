/* replica [slow]: serves made-up requests for ever. With an argument, one of its lesser functions
 * does half as much again. */

#include "tests/lab/programs/exact.h"

#include <sys/syscall.h>
#include <unistd.h>

static int probes = 100;

EXACT static unsigned long replica_parse(unsigned long x)
{
    for (unsigned long i = 100 + x % 400; i; i--)
        x = x & 2 ? x * 3 + 1 : x >> 1 | 1ul << 40;
    return x;
}

EXACT static unsigned long replica_look_up(unsigned long x)
{
    for (int i = 0; i < probes; i++)
        x = (x ^ x >> 29) * 0xbf58476d1ce4e5b9 + i;
    return x;
}

EXACT static unsigned long replica_render(unsigned long x)
{
    for (unsigned long i = 3; i < 200; i++)
        x += x % i + 1;
    return x;
}

EXACT static unsigned long replica_log(unsigned long x)
{
    return x + syscall(SYS_getppid);
}

int main(int argc, __attribute__((unused)) char **argv)
{
    probes += argc > 1 ? probes / 2 : 0;
    for (volatile unsigned long x = getpid();;) {
        x = replica_render(replica_look_up(replica_parse(x)));
        if (x % 8 == 0)
            x = replica_log(x);
    }
}
