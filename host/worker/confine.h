#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Gives up all privileges, and dies with its parent. */
bool vt_drop_privileges(void);

/* Gives up all privileges, bounds memory, and leaves only the system calls that compute and use
 * the descriptors already open. The others fail with EPERM. There is no way back. */
bool vt_confine(void);

/* The same, with more address space. `start` makes all the threads that there will be, once the
 * privileges have gone. The filter then binds those too, and allows no more. */
bool vt_confine_with_threads(size_t more_bytes, void (*start)(void *context), void *context);
