#pragma once

#include <glib.h>
#include <stdbool.h>

/* Prints a target's result, and keeps it for the table, as target() in lab/bench.py does. */
void bench_target(const char *name, const char *wanted, bool met, const char *figure_format, ...)
    G_GNUC_PRINTF(4, 5);
