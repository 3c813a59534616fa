#pragma once

/* Turns away those who are not in the group, and audits that. */

#include "host/daemon/daemon.h"

/* Takes over the connection. */
void vt_stranger_refuse(struct vt_daemon *daemon, struct vt_caller *caller, int fd);
