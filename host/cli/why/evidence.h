#pragma once

/* The part of an answer that lies between the findings and what was not seen. */

#include "decoder/why/why.h"
#include "host/objects.h"

void vt_why_print_evidence(const struct vt_why *why, bool for_tenant);
void vt_why_add_evidence(json_object *answer, const struct vt_why *why, bool for_tenant);
