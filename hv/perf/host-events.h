#pragma once

/* What the host did with a vCPU: context switches and VM entries and exits. Needs no PT.
 * Descriptors are close-on-exec, and a forked child does not get the mapping. */

#include "hv/perf/clock.h"
#include "hv/perf/tracepoints.h"

#include <sys/types.h>

enum vt_host_event_kind {
    VT_HOST_EVENT_SWITCH_IN,
    VT_HOST_EVENT_SWITCH_OUT,
    VT_HOST_EVENT_KVM_ENTRY,
    VT_HOST_EVENT_KVM_EXIT,
    VT_HOST_EVENT_NESTED_ENTER,     /* the guest asked to enter a guest of its own; it may fail */
    VT_HOST_EVENT_NESTED_EXIT_SEEN, /* the last exit was from that guest, which may be resumed */
    VT_HOST_EVENT_NESTED_LEFT,      /* the next entry is into our guest again */
    VT_HOST_EVENT_LOST,
};

/* KVM_ISA_* in arch/x86/kvm/trace.h: whose numbering an exit reason follows. */
enum vt_kvm_isa {
    VT_KVM_ISA_VMX = 1,
    VT_KVM_ISA_SVM = 2,
};

struct vt_host_event {
    enum vt_host_event_kind kind;
    uint64_t tsc; /* never less than that of the source's previous event */
    int cpu;      /* the host CPU; -1 for LOST */

    bool preempted;     /* SWITCH_OUT: it could have gone on running */
    uint64_t woken_tsc; /* SWITCH_IN: 0, unless the receiver has looked that up */

    uint32_t exit_reason; /* KVM_EXIT; on VMX, with the flags in bits 31:16 */
    enum vt_kvm_isa isa;
    uint64_t guest_ip;

    uint64_t lost_until_tsc; /* LOST: events between `tsc` and this are missing */
};

typedef void vt_host_event_fn(void *context, const struct vt_host_event *event);

struct vt_host_events_options {
    pid_t tid;

    /* Without them there are switches only. */
    const struct vt_tracepoints *tracepoints;

    /* A power of two, at least 4096; one more page is locked. A switch takes 32 or 40 bytes, and
     * an exit with its entry about 170. */
    size_t ring_bytes;
};

typedef struct vt_host_events vt_host_events;

/* Opens the source, disabled. */
struct vt_host_events *vt_host_events_open(const struct vt_clock *clock,
                                           const struct vt_host_events_options *options,
                                           GError **error);

/* The kernel takes tens of milliseconds to let go of the last user of each tracepoint. */
void vt_host_events_close(struct vt_host_events *events);

/* Polls POLLIN when a quarter full, and POLLHUP for ever once the thread has exited. */
int vt_host_events_fd(const struct vt_host_events *events);

/* No event tells what was running at the moment of enabling: the first switch implies it. */
void vt_host_events_enable(struct vt_host_events *events);
void vt_host_events_disable(struct vt_host_events *events);

/* Calls `fn` for each event so far, in time order. Events are visible as soon as they happen, so
 * draining this after a PT event covers all the bytes which that gave. */
void vt_host_events_drain(struct vt_host_events *events, vt_host_event_fn *fn, void *context);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(vt_host_events, vt_host_events_close)
