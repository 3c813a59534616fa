#pragma once

/* What each answer of `why` has: findings first, and last what was not seen. */

#include "decoder/why/disclose.h"
#include "host/objects.h"

/* `findings` are struct vt_finding, and `not_seen` sentences. */
void vt_why_print_findings(const GArray *findings, bool for_tenant);
void vt_why_print_not_seen(const GPtrArray *not_seen);

/* Adds "findings" and "not_seen". */
void vt_why_add_json(json_object *answer, const GArray *findings, const GPtrArray *not_seen,
                     bool for_tenant);

/* Adds "type", "name" and "uuid". */
void vt_why_add_culprit(json_object *object, const struct vt_culprit *culprit, bool for_tenant);
