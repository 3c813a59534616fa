#pragma once

/* Describes processes, from /proc. */

#include <json.h>
#include <stdbool.h>
#include <sys/types.h>

/* All pids; NULL if there are more than `limit`. The caller frees the array. */
pid_t *process_list(size_t limit, size_t *count);

/* One element of a reply to "processes"; NULL for a kernel thread or a process that has gone. */
json_object *process_describe(pid_t pid);
