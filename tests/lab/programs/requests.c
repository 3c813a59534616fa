/* Serves requests for ever. With "slow", one in a hundred misses its cache, and prints by the
 * guest's clock how many nanoseconds it took. */

#include "tests/lab/programs/exact.h"

#include <stdio.h>
#include <string.h>
#include <time.h>

#define MISS_NS 400000000
#define PAUSE_NS 2000000

static long now_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

EXACT static unsigned long request_parse(unsigned long x)
{
    for (int i = 0; i < 300; i++)
        x = x & 2 ? x * 3 + 1 : x >> 1 | 1ul << 40;
    return x;
}

EXACT static unsigned long request_refill(unsigned long x)
{
    for (long until = now_ns() + MISS_NS; now_ns() < until;)
        for (unsigned long i = 3; i < 20000; i++)
            x += x % i + x / i % i + 1;
    return x;
}

EXACT static unsigned long request_serve(unsigned long x, int misses)
{
    x = request_parse(x);
    return (misses ? request_refill(x) : x) + 1;
}

int main(int argc, char **argv)
{
    int is_slow = argc > 1 && !strcmp(argv[1], "slow");
    volatile unsigned long x = 1;

    for (unsigned long count = 1;; count++) {
        int misses = is_slow && count % 100 == 0;
        long began_ns = now_ns();

        x = request_serve(x, misses);
        if (misses)
            dprintf(1, "%ld\n", now_ns() - began_ns);
        nanosleep(&(struct timespec){0, PAUSE_NS}, NULL);
    }
}
