#pragma once

/* What this host tells the fleet of itself. */

#include "host/daemon/daemon.h"

json_object *vt_roster_build(const struct vt_daemon *daemon, const struct vt_caller *fleet);
