#pragma once

#include "host/cli/cli.h"

/* Puts this user's request to the policy, and to the audit log. Returns the base of its records.
 * With no VM, it is for the scope `host`, and the caller heeds each VM's grant. */
json_object *vt_cli_admit(const struct vt_cli *cli, const struct vt_vm *vm,
                          struct vt_request *request, GError **error);
