#pragma once

/* Requests and VMs, as the protocol and `list --json` have them. */

#include "host/policy/policy.h"

void vt_request_to_json(const struct vt_request *request, json_object *object);

/* The texts stay the object's, and the caller frees `vcpus`. Whatever is wrong is a usage error. */
bool vt_request_from_json(struct vt_request *request, json_object *object, GError **error);

/* Adds a VM to a list. */
void vt_vm_to_json(const struct vt_vm *vm, enum vt_allow allow, json_object *list);
