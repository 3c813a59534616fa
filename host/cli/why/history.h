#pragma once

/* `why VM --since`: the answer from the daemon's day of history. */

#include "host/cli/cli.h"

struct vt_why_period {
    const char *since, *until; /* as typed; the second may be NULL */
    const char *reason;        /* may be NULL */
    bool for_tenant;
};

/* The VM is the first argument. */
bool vt_why_from_history(const struct vt_cli *cli, const struct vt_why_period *period,
                         GError **error);
