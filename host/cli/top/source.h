#pragma once

/* Where `top` gets its frames: from the daemon if that runs, or else from a gauge of its own. */

#include "host/cli/cli.h"

typedef struct vt_top_source vt_top_source;

/* Has the run admitted and audited, and takes the first reading. `vm` is NULL for all, and `reason`
 * may be NULL. */
struct vt_top_source *vt_top_source_open(struct vt_cli *cli, const char *vm, const char *reason,
                                         GError **error);
void vt_top_source_close(struct vt_top_source *source);

/* The frame since the last reading. */
json_object *vt_top_source_next(struct vt_top_source *source, GError **error);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(vt_top_source, vt_top_source_close)
