#pragma once

#include <stdbool.h>

/* Gives up all privileges, and dies with its parent. */
bool vt_drop_privileges(void);

/* Gives up all privileges, bounds memory, and leaves only the system calls that compute and use
 * the descriptors already open. The others fail with EPERM. There is no way back. */
bool vt_confine(void);
