/* Small workloads, for guests and for the host:
 *
 *     helper timed N      calls timed_work() N times, prints the nanoseconds in it, and stays
 *     helper nap N        sleeps N times for a moment
 *     helper crowd N      leaves N processes asleep
 *     helper exits        makes VM exits for ever
 *     helper fxrstor      restores the FPU's state for ever
 *     helper avx          runs an AVX instruction
 */

#include "tests/lab/programs/exact.h"

#include <cpuid.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static long long now_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000LL + now.tv_nsec;
}

EXACT static void timed_work(void)
{
    for (volatile int i = 0; i < 200000; i++)
        ;
    usleep(5000);
}

static void run_timed(long count)
{
    long long total_ns = 0;

    while (count-- > 0) {
        long long began_ns = now_ns();

        timed_work();
        total_ns += now_ns() - began_ns;
        usleep(10000);
    }
    printf("%lld\n", total_ns);
    fclose(stdout);
    pause();
}

int main(int argc, char **argv)
{
    static char fpu[512] __attribute__((aligned(16)));
    const char *task = argc > 1 ? argv[1] : "";
    long count = argc > 2 ? strtol(argv[2], NULL, 10) : 0;
    unsigned a, b, c, d;

    if (!strcmp(task, "timed"))
        run_timed(count);
    while (!strcmp(task, "nap") && count-- > 0)
        usleep(400);
    while (!strcmp(task, "crowd") && count-- > 0)
        if (!fork())
            return close_range(0, ~0u, 0) ?: pause();
    if (!strcmp(task, "avx"))
        __asm__ volatile("vpxor %ymm0, %ymm0, %ymm0; vzeroupper");
    if (!strcmp(task, "exits"))
        for (;;)
            __cpuid(0, a, b, c, d);
    __asm__ volatile("fxsave %0" : "=m"(fpu));
    if (!strcmp(task, "fxrstor"))
        for (;;)
            __asm__ volatile("fxrstor %0" : : "m"(fpu));
    return 0;
}
