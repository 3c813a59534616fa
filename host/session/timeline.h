#pragma once

/* Where each vCPU of the target was when, from its host events; and from that, whose a span is.
 * Pure. It errs on one side only: a span that may be another's is never the target's. */

#include "decoder/pt/sieve.h"
#include "hv/perf/host-events.h"

/* For a stream that follows one thread, whichever CPU that is on. */
#define VT_ANY_CPU (-1)

struct vt_stay {
    uint64_t begin_tsc, end_tsc;
    int cpu;
    uint64_t turn; /* how often the vCPU had moved to another CPU */
};

struct vt_timeline {
    unsigned vcpu;
    bool sees_nesting;                 /* it has KVM's tracepoints */
    GArray *stays, *losses, *nestings; /* struct vt_stay, by time; the last may be open */
    uint64_t unknown_since_tsc;
    bool has_vmcs;
    uint64_t vmcs;
};

void vt_timeline_init(struct vt_timeline *timeline, unsigned vcpu, bool sees_nesting);
void vt_timeline_finish(struct vt_timeline *timeline);
void vt_timeline_add(struct vt_timeline *timeline, const struct vt_host_event *event);

/* No events were recorded between the two times. */
void vt_timeline_skip(struct vt_timeline *timeline, uint64_t from_tsc, uint64_t to_tsc);

/* Whether the vCPU may have been on the CPU at some moment between the two times. */
bool vt_timeline_may_be_on(const struct vt_timeline *timeline, int cpu, uint64_t from_tsc,
                           uint64_t to_tsc);

/* Whether it may have run a guest of its own then. */
bool vt_timeline_may_be_nested(const struct vt_timeline *timeline, uint64_t from_tsc,
                               uint64_t to_tsc);

/* The owner of a span in the stream of one thread. */
struct vt_owner vt_timeline_thread_owner(struct vt_timeline *timeline, const struct vt_span *span);

/* The owner of a span in the stream of a CPU, on which these vCPUs (struct vt_timeline) may run.
 * `foreign` is the set of VMCSs known to be others', which this adds to. */
struct vt_owner vt_timeline_core_owner(GPtrArray *timelines, GHashTable *foreign, int cpu,
                                       const struct vt_span *span);
