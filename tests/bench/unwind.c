/* Prints the number of instructions at which it has unwound a program, and the CPU time of that. */

#include "tests/unit/support/stepper.h"

#include <inttypes.h>
#include <stdio.h>

int main(int argc, char **argv)
{
    if (argc != 2)
        return 2;

    struct stepper_counts counts = stepper_run(argv[1], STEPPER_INDEXED);

    printf("%u %" PRIu64 "\n", counts.n_steps, counts.unwind_ns);
    return counts.n_whole != counts.n_steps;
}
