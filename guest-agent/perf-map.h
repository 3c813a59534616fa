#pragma once

/* The names that a JIT gives its code in /tmp/perf-PID.map (tools/perf/Documentation/
 * jit-interface.txt in Linux). */

#include "guest-agent/symtab.h"

#include <stdbool.h>
#include <sys/types.h>

/* A module key for the file as it is now; NULL if the process, which is that old, has none. */
json_object *perf_map_key(pid_t pid, int64_t age_ns);

bool perf_map_is_key(const char *key);

/* Returns false if the file has gone. */
bool perf_map_read(const char *key, struct symtab *table);
