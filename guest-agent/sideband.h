#pragma once

/* Logs the guest's context switches, forks and renames from perf, while the host traces it. */

#include <json.h>
#include <stdbool.h>

/* Starts a log, unless one is running. False if perf refuses. */
bool sideband_start(void);

/* Polls readable when sideband_drain() should be called. */
int sideband_fd(void);
void sideband_drain(void);

/* Ends the log, and gives its lines from `*cursor` on, as many as fit a reply. Sets the cursor to 0
 * after the last. NULL if there is no log. */
json_object *sideband_page(size_t *cursor, bool named);

/* Frees everything. The kernel then patches its scheduler back, so this must wait until the host
 * has read the code. */
void sideband_stop(void);

/* The clock of the log. */
int64_t sideband_now_ns(void);
