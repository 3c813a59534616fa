#pragma once

/* Starts this program again, under another name. */

#include "host/error.h"

/* The child has `fds` from descriptor 3 on, and a session of its own, out of the terminal's reach.
 * Unless it is `trusted`, it has no environment and no output. The caller reaps it. */
bool vt_spawn_self(const char *name, const int *fds, size_t n_fds, bool trusted, GPid *pid,
                   GError **error);

/* Each vCPU that is recorded takes eight descriptors. */
void vt_allow_many_files(void);
