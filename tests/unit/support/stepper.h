#pragma once

/* Steps a real program from its first breakpoint to its second, and unwinds its stack at each
 * instruction. The truth is what the CPU did: each call and each signal that has not returned. */

#include <stdbool.h>
#include <stdint.h>

enum stepper_tables {
    STEPPER_INDEXED,
    STEPPER_UNINDEXED,
    STEPPER_ONLY_LIBRARIES, /* the program's own table is withheld */
    STEPPER_NO_TABLES,
};

struct stepper_counts {
    unsigned n_steps;
    unsigned n_whole; /* with all the true callers, and no other */
    unsigned n_deep;  /* with all of those but the outermost, at least */
    unsigned n_false; /* with a false caller, or said to be whole while one is missing */
    unsigned n_in_handler;
    unsigned n_on_other_stack, n_whole_on_other_stack;
    uint64_t unwind_ns; /* of CPU time, for all steps */
};

/* The program may write the return addresses of its first breakpoint to its standard output. */
struct stepper_counts stepper_run(const char *path, enum stepper_tables tables);
