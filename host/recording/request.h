#pragma once

/* What the user asked to have recorded. */

#include "decoder/pt/sieve.h"
#include "hv/perf/pt-event.h"

enum vt_mode {
    VT_MODE_AUTO,
    VT_MODE_THREAD, /* an event for each vCPU thread */
    VT_MODE_CORE,   /* an event for each CPU that the vCPUs may use */
};

enum vt_method_choice {
    VT_METHOD_PT,
    VT_METHOD_SAMPLE,
    VT_METHOD_AUTO, /* PT where it can be had, or else samples */
};

#define VT_USUAL_RATE_HZ 99
#define VT_MAX_RATE_HZ 999
#define VT_WANTED_SAMPLES 499

extern const char *const vt_method_names[], *const vt_mode_names[], *const vt_scope_names[];
extern const char *const vt_fill_names[], *const vt_timing_names[];

struct vt_request {
    uint64_t window_ns;
    const GArray *vcpus; /* unsigned; NULL for all */
    bool has_scope;      /* or else policy chooses it */
    enum vt_scope scope;
    enum vt_method_choice method;
    unsigned rate_hz; /* of samples; 0 for the usual */
    const char *only_function;
    enum vt_mode mode;
    uint64_t buffer_bytes;  /* for each vCPU; 0 to choose */
    uint64_t events_bytes;  /* likewise */
    uint64_t backlog_bytes; /* likewise, for the samples that wait for the window's end */
    bool shares_buffers;    /* `buffer_bytes` was chosen for it, and is only the vCPUs' average */
    enum vt_pt_fill fill;
    enum vt_pt_timing timing;
    const char *reason;
    bool over_budget;
    bool surroundings; /* record what `why` needs, too */
    const char
        *without_pt;      /* why only samples, or the addresses of exits, show the guest; or NULL */
    const char *kallsyms; /* the text of a listing, or NULL */
    /* The pids of the only VMs that may be traced or named; NULL for all. */
    const GArray *traceable_pids;
};

static inline unsigned vt_request_rate_hz(const struct vt_request *request)
{
    return request->rate_hz ?: VT_USUAL_RATE_HZ;
}

/* The rate that gives a short window enough samples to be compared with others. */
static inline unsigned vt_request_rate_for(uint64_t window_ns)
{
    return CLAMP(VT_WANTED_SAMPLES * 1e9 / MAX(window_ns, 1), VT_USUAL_RATE_HZ, VT_MAX_RATE_HZ);
}

/* An option that it has and that only PT can follow, such as "--mode"; or NULL. */
const char *vt_request_option_of_pt(const struct vt_request *request);
