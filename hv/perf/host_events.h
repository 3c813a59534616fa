#pragma once

/* What the host did with a vCPU or a CPU: context switches and VM entries and exits. Needs no PT.
 * Descriptors are close-on-exec, and a forked child does not get the mapping. */

#include "hv/perf/clock.h"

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
    pid_t tid;    /* the thread that came in, went out, or ran the guest; 0 is the idle task */

    bool preempted;  /* SWITCH_OUT: it could have gone on running */
    pid_t other_tid; /* switches of a CPU source: who went before, or comes next; otherwise -1 */

    uint32_t exit_reason; /* KVM_EXIT, NESTED_EXIT_SEEN; on VMX, with the flags in bits 31:16 */
    enum vt_kvm_isa isa;
    uint64_t guest_rip; /* those two, and KVM_ENTRY where the kernel gives it */

    uint64_t lost_until_tsc; /* LOST: events between `tsc` and this are missing */
    uint64_t lost_count;     /* LOST: 0 if unknown, as when the ring was full to the end */
};

typedef void vt_host_event_fn(void *context, const struct vt_host_event *event);

typedef struct vt_tracepoints vt_tracepoints;

/* Reads the formats of KVM's tracepoints from tracefs. Never fails: what is missing is left out. */
struct vt_tracepoints *vt_tracepoints_load(const char *root);
void vt_tracepoints_free(struct vt_tracepoints *tracepoints);

/* Why there will be no entries and exits, and on a second line the fix; NULL if there will be. */
const char *vt_tracepoints_missing(const struct vt_tracepoints *tracepoints);

struct vt_host_events_options {
    pid_t tid; /* a vCPU thread, or 0 for all the switches on `cpu` */
    int cpu;

    /* For a thread; NULL for switches only. Must outlive the source. */
    const struct vt_tracepoints *tracepoints;

    /* A power of two, at least 4096; one more page is locked. A switch takes 32 or 40 bytes, and
     * an exit with its entry about 170. */
    size_t ring_bytes;

    /* Wake the reader each time this much has been written; 0 for no wake-ups. */
    size_t watermark_bytes;
};

typedef struct vt_host_events vt_host_events;

/* Opens the source, disabled. Tracepoints that cannot be had are no error: see below. */
struct vt_host_events *vt_host_events_open(const struct vt_clock *clock,
                                           const struct vt_host_events_options *options,
                                           GError **error);

/* The kernel takes tens of milliseconds to let go of the last user of each tracepoint. */
void vt_host_events_close(struct vt_host_events *events);

/* Why a source that was asked for tracepoints gives switches only; otherwise NULL. */
const char *vt_host_events_degraded(const struct vt_host_events *events);

/* Polls POLLIN at the watermark, and POLLHUP for ever once the thread has exited. */
int vt_host_events_fd(const struct vt_host_events *events);

/* No event tells what was running at the moment of enabling: the first switch implies it. */
bool vt_host_events_enable(struct vt_host_events *events, GError **error);
bool vt_host_events_disable(struct vt_host_events *events, GError **error);

/* Calls `fn` for each event so far, in time order, and returns how many. Events are visible as soon
 * as they happen, so draining this after a PT event covers all the bytes which that gave. Drain
 * once more after disabling: a loss at the very end shows only then. */
size_t vt_host_events_drain(struct vt_host_events *events, vt_host_event_fn *fn, void *context);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(vt_tracepoints, vt_tracepoints_free)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(vt_host_events, vt_host_events_close)
