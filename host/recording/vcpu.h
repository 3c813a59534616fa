#pragma once

/* One vCPU of a recording: its host events, its timeline, and its spool to the capture. */

#include "host/recording/spool.h"
#include "host/recording/timeline.h"
#include "hv/vm/vm.h"

typedef void vt_recorded_vcpu_event_fn(void *context, unsigned vcpu,
                                       const struct vt_host_event *event);

/* The kernel's addresses at exits, of all vCPUs. */
struct vt_exit_sites {
    GMutex lock;
    GHashTable *set;
};

#define VT_RECENT_SITES 256

struct vt_recorded_vcpu {
    GMutex lock; /* held to drain it and to use its timeline: a method's threads do both too */
    struct vt_timeline timeline;
    const struct vt_vcpu *vcpu;
    struct vt_host_events *events;
    struct vt_spool *spool;
    GArray *drained; /* struct vt_capture_event, during a drain */
    enum vt_kvm_isa isa;
    enum vt_scope scope;              /* of the addresses of exits that are kept; at first, none */
    struct vt_exit_sites *exit_sites; /* if it is set, those in the kernel are added */
    uint64_t recent_sites[VT_RECENT_SITES]; /* that have been, by a hash */

    /* Of the current window. */
    uint64_t buffer_bytes; /* 0 for what the request says */
    int node;
    uint64_t raw_bytes, exits;

    /* Of a ring, whose latest events stay in `drained`. */
    vt_recorded_vcpu_event_fn *listener;
    void *context;
    bool skips_timeline;
    size_t ring_events;
    uint64_t n_overwritten;
    uint64_t events_since_tsc, trace_since_tsc; /* 0 unless that ring has wrapped */
};

struct vt_recorded_vcpu *vt_recorded_vcpu_open(const struct vt_vcpu *vcpu,
                                               const struct vt_clock *clock,
                                               const struct vt_tracepoints *tracepoints,
                                               size_t ring_bytes, struct vt_spool spool,
                                               GError **error);
void vt_recorded_vcpu_close(struct vt_recorded_vcpu *recorded);

/* Takes in the events so far. The caller holds its lock. */
void vt_recorded_vcpu_drain(struct vt_recorded_vcpu *recorded);

/* From now on it keeps only its latest events, between so many and twice as many, and tells of
 * each. Thread mode only. */
void vt_recorded_vcpu_make_ring(struct vt_recorded_vcpu *recorded, size_t n_events,
                                vt_recorded_vcpu_event_fn *listener, void *context);

/* How many times that ring has been filled. */
double vt_recorded_vcpu_fills(const struct vt_recorded_vcpu *recorded);

/* Stores those from that time on, and the one before, which gives the state then. */
void vt_recorded_vcpu_spool_ring(struct vt_recorded_vcpu *recorded, uint64_t since_tsc);
