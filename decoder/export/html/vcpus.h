#pragma once

/* What each vCPU did, and where its trace has gaps, as two strips. */

#include "decoder/export/export.h"

#include <json.h>

typedef struct vt_html_vcpus vt_html_vcpus;

/* `gaps` are those of a report. */
struct vt_html_vcpus *vt_html_vcpus_read(const struct vt_export *export, const GArray *gaps,
                                         GError **error);
void vt_html_vcpus_free(struct vt_html_vcpus *vcpus);

/* Adds "states", "grain_ns" and "vcpus", and returns the last, which has an object for each.
 * `max_grains` is for all of them together. */
json_object *vt_html_add_vcpus(json_object *data, const struct vt_html_vcpus *vcpus,
                               uint64_t max_grains);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(vt_html_vcpus, vt_html_vcpus_free)
