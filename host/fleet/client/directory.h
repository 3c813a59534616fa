#pragma once

/* Finds the fleet's VMs. Where a selector has a term without a pattern, only the rosters of hosts
 * with that label are read. */

#include "host/fleet/bus/bus.h"

struct vt_fleet_host {
    char *name;
    json_object *roster; /* NULL if it cannot be read, */
    char *trouble;       /* for this reason */
    int64_t heard_unix_ns;
    bool is_away, is_paused;
};

/* It owns nothing. */
struct vt_replica {
    const struct vt_fleet_host *host;
    const char *key, *name;
    json_object *facts; /* as in the roster */
};

struct vt_directory {
    GPtrArray *hosts; /* those that were read, by name */
    GArray *replicas; /* those that match, by host */
};

typedef struct vt_directory vt_directory;

struct vt_directory *vt_directory_find(struct vt_bus *bus, const GArray *selector, GError **error);
void vt_directory_free(struct vt_directory *directory);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(vt_directory, vt_directory_free)
