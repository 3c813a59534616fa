#pragma once

#include "decoder/export/profile/stacks.h"
#include "host/cli/read/reading.h"

/* Exports the profile of the period of the command's VM. Of `export`, it takes no capture and no
 * selection. It adds to `warnings` what the operator should hear. */
bool vt_export_period(const struct vt_cli *cli, struct vt_reading *reading,
                      struct vt_export *export, vt_profile_export_fn *write, json_object *warnings,
                      GError **error);
