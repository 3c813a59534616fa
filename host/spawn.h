#pragma once

/* Starts this program again, under another name. */

#include "host/error.h"

/* The child has `fds` from descriptor 3 on, and a session of its own, out of the terminal's reach.
 * Unless it is `trusted`, it has no environment and no output. The caller reaps it. */
bool vt_spawn_self(const char *name, const int *fds, size_t n_fds, bool trusted, GPid *pid,
                   GError **error);

/* An untrusted child that reads a capture finds these. */
#define VT_READER_LINK_FD 3
#define VT_READER_CAPTURE_FD 4

/* Starts one, and returns our end of its link, a socket of that type; or -1. */
int vt_spawn_reader(const char *name, int link_type, int capture_fd, GPid *pid, GError **error);

/* These kill a child. The second leaves its reaping to the main loop. */
void vt_child_kill(GPid pid);
void vt_child_dismiss(GPid pid);

/* Each vCPU that is recorded takes eight descriptors. */
void vt_allow_many_files(void);
