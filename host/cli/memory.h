#pragma once

/* What the command does when memory is short. */

/* From here on, a failed allocation removes unfinished exports, and ends the program with a message
 * and VT_EXIT_FAILED. */
void vt_memory_fail_with_message(void);

/* Makes an allocation fail before the host or the cgroup runs out. If other programs then take the
 * rest, the kernel kills this one and not a VM. */
void vt_memory_keep_within_host(unsigned n_jobs);
