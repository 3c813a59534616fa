#pragma once

/* How this host can give a request PT: its mode, its buffers and its filter. Pure. */

#include "host/recording/request.h"
#include "hv/perf/pt-usage.h"

struct vt_mode_facts {
    enum vt_pt_usage usage;
    bool has_mtc, has_tracepoints;
    bool has_own_cpus;        /* the vCPUs are pinned, and no other VM may use their CPUs */
    unsigned n_vcpus, n_cpus; /* that they may use */
    double switches_per_s;    /* of the most switched vCPU */
    bool is_pinned;           /* each vCPU may use one CPU only */
};

bool vt_pt_plan_mode(const struct vt_request *request, const struct vt_mode_facts *facts,
                     enum vt_mode *mode, GError **error);

/* What a vCPU gets if memory is no limit. */
size_t vt_pt_plan_usual_buffer_bytes(const struct vt_request *request);

/* The size of each of `n_events` buffers, which share what `n_vcpus` were given. */
size_t vt_pt_plan_buffer_bytes(const struct vt_request *request, unsigned n_vcpus,
                               unsigned n_events);

/* What the buffers map, if the vCPUs may use `n_cpus`. */
uint64_t vt_pt_plan_memory_bytes(const struct vt_request *request, unsigned n_vcpus,
                                 unsigned n_cpus);

/* The address filter for a scope, and how many ranges that is. */
unsigned vt_pt_plan_scope_filter(enum vt_scope scope, struct vt_pt_range *range);
