#pragma once

/* Where each vCPU of the target was when, from its host events; and from that, whose a span is.
 * Pure. It errs on one side only: a span that may be another's is never the target's. */

#include "decoder/pt/sieve.h"
#include "hv/perf/host-events.h"

#include <sched.h>

/* For a stream that follows one thread, whichever CPU that is on. */
#define VT_ANY_CPU (-1)

/* A time that a vCPU spent on a CPU. Some lists use only the times. */
struct vt_cpu_interval {
    uint64_t begin_tsc, end_tsc;
    int cpu;
    uint64_t turn; /* how often the vCPU had moved to another CPU */
};

#define VT_GAP_CPU_OFFLINE "cpu-offline"

typedef void vt_timeline_gap_fn(void *context, const char *cause, uint64_t begin_tsc,
                                uint64_t end_tsc);

/* Where a vCPU is traced, and who is told of each time that it ran elsewhere. */
struct vt_traced_cpus {
    const cpu_set_t *cpus;
    const GArray *outages; /* struct vt_cpu_interval: when one of those was not being traced */
    vt_timeline_gap_fn *fn;
    void *context;
};

struct vt_timeline {
    unsigned vcpu;
    bool sees_nesting;                  /* it has KVM's tracepoints */
    GArray *on_cpu, *losses, *nestings; /* struct vt_cpu_interval, by time; the last may be open */
    /* The caller may set it. It is told of intervals as they are retired from `on_cpu`. */
    struct vt_traced_cpus traced;
    uint64_t retired_tsc; /* the end of the last that was; 0 if none */
    uint64_t *left_tscs;  /* the same for each CPU; NULL if none */
    unsigned max_on_cpu;
    uint64_t unknown_since_tsc;
    bool has_vmcs;
    uint64_t vmcs;

    /* A span's trace can be read before the event that shows it to be a nested guest's. */
    uint64_t vmcs_since_tsc, adopted_tsc; /* of its first and last spans */
    uint64_t settled_tsc;                 /* no such event is to come for a span before this */
    bool has_exited, is_settled;          /* the last: for any span of this window */
    GArray *doubts; /* intervals whose spans were taken for the vCPU's, and may not be */
};

/* The most that a timeline holds. Its lists keep their latest intervals, and sum up or retire the
 * older. */
uint64_t vt_timeline_bytes(size_t ring_bytes);

/* `ring_bytes` is the size of the vCPU's ring of host events. */
void vt_timeline_init(struct vt_timeline *timeline, unsigned vcpu, bool sees_nesting,
                      size_t ring_bytes);
void vt_timeline_finish(struct vt_timeline *timeline);
void vt_timeline_add(struct vt_timeline *timeline, const struct vt_host_event *event);

/* No events were recorded between the two times. */
void vt_timeline_skip(struct vt_timeline *timeline, uint64_t from_tsc, uint64_t to_tsc);

/* No more events will come for this window. */
void vt_timeline_stop(struct vt_timeline *timeline, uint64_t tsc);

/* Whether the vCPU may have been on the CPU at some moment between the two times. */
bool vt_timeline_may_be_on(const struct vt_timeline *timeline, int cpu, uint64_t from_tsc,
                           uint64_t to_tsc);

/* Whether it may have run a guest of its own then. */
bool vt_timeline_may_be_nested(const struct vt_timeline *timeline, uint64_t from_tsc,
                               uint64_t to_tsc);

/* Tells `traced` of the intervals that have not been retired. One that is still open ends at
 * UINT64_MAX. */
void vt_timeline_find_untraced(const struct vt_timeline *timeline);

/* An outage can be noticed after intervals within it have been retired. Tells `traced` of a gap
 * around those. */
void vt_timeline_note_late_outage(const struct vt_timeline *timeline, int cpu, uint64_t since_tsc);

/* The owner of a span in the stream of one thread. */
struct vt_owner vt_timeline_thread_owner(struct vt_timeline *timeline, const struct vt_span *span);

/* The owner of a span in the stream of a CPU, on which these vCPUs (struct vt_timeline) may run.
 * `foreign` is the set of VMCSs known to be others', which this adds to. */
struct vt_owner vt_timeline_core_owner(GPtrArray *timelines, GHashTable *foreign, int cpu,
                                       const struct vt_span *span);
