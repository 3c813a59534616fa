#pragma once

/* Private to this folder: what PT adds to a recording. */

#include "host/method/pt/buffers.h"
#include "host/method/pt/hotplug.h"
#include "host/method/pt/nesting.h"
#include "host/method/pt/source.h"
#include "host/method/pt/thinner.h"

struct vt_pt_recording {
    struct vt_recording *recording;
    GPtrArray *vcpus; /* struct vt_pt_vcpu, in the order of the recording's */
    struct vt_pt_pmu pmu;
    bool has_mtc;
    enum vt_mode mode;
    cpu_set_t planned_cpus;    /* in core mode, those that share the buffers' memory */
    struct vt_pt_loads *loads; /* NULL if the buffers are to be of one size */
    struct vt_pt_range scope_range;
    struct vt_pt_source_setup setup;
    GPtrArray *sources;         /* struct vt_pt_source, of the current window */
    struct vt_thinner *thinner; /* of a `why`, while its window is open */
    enum vt_draining draining;
    struct vt_hotplug hotplug;
    struct vt_nesting_check nesting;
};

static inline struct vt_pt_vcpu *vt_pt_recording_vcpu(const struct vt_pt_recording *pt,
                                                      unsigned index)
{
    return pt->vcpus->pdata[index];
}
