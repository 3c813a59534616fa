/* Makes an LTTng-UST trace on the host, whose order against a guest's is known:
 *
 *     beacon ROUNDS PROGRAM ARG...
 *
 * Each round has the event "before", a run of the program, and "after". Then come a few events
 * "tick", each followed by a "tsc A B": the TSC was read just before and just after that tick. */

#include <lttng/tracef.h>
#include <spawn.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>
#include <x86intrin.h>

#define TICKS 20

static void tick(void)
{
    unsigned long long before = __rdtsc();

    lttng_ust_tracef("tick");

    unsigned long long after = __rdtsc();

    lttng_ust_tracef("tsc %llu %llu", before, after);
}

int main(int argc, char **argv)
{
    for (long rounds = argc > 2 ? strtol(argv[1], NULL, 10) : 0; rounds > 0; rounds--) {
        pid_t child;
        int status;

        lttng_ust_tracef("before");
        if (posix_spawnp(&child, argv[2], NULL, NULL, argv + 2, environ) ||
            waitpid(child, &status, 0) != child || status)
            return 1;
        lttng_ust_tracef("after");
        for (int i = 0; i < TICKS; i++) {
            usleep(5000);
            tick();
        }
    }
    return 0;
}
