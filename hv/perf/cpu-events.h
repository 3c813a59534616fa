#pragma once

/* Who ran on one CPU of the host, and when it put certain threads into a run queue. Needs no PT. */

#include "hv/perf/clock.h"
#include "hv/perf/tracepoints.h"

#include <glib.h>
#include <sys/types.h>

/* Both are 0 for the idle task, and -1 if unknown. */
struct vt_host_task {
    pid_t pid, tid;
};

enum vt_cpu_event_kind {
    VT_CPU_EVENT_SWITCH,  /* from `task`, which blocks, to `next` */
    VT_CPU_EVENT_PREEMPT, /* the same, where `task` could have run on */
    VT_CPU_EVENT_RUNNING, /* `task` was found there; this comes every 50 ms */
    VT_CPU_EVENT_WAKE,    /* the tid of `task` is now in the run queue of `cpu` */
    VT_CPU_EVENT_MOVE,    /* it now belongs to `cpu`, awake or not */
    VT_CPU_EVENT_LOST,    /* events are missing from here to the next */
};

struct vt_cpu_event {
    uint64_t tsc;
    struct vt_host_task task, next;
    int16_t cpu;
    uint8_t kind;
};

struct vt_cpu_events_options {
    int cpu;
    bool with_switches;
    const struct vt_sched_tracepoints *tracepoints; /* without them, no WAKE and no MOVE */
    const GArray *tids;                             /* pid_t: whose WAKE and MOVE */
    size_t ring_bytes; /* a power of two, at least 4096; one more page is locked */
};

typedef struct vt_cpu_events vt_cpu_events;

/* They are recorded from now on. */
struct vt_cpu_events *vt_cpu_events_open(const struct vt_clock *clock,
                                         const struct vt_cpu_events_options *options,
                                         GError **error);
void vt_cpu_events_close(struct vt_cpu_events *events);

/* Polls POLLIN when a quarter full. */
int vt_cpu_events_fd(const struct vt_cpu_events *events);

/* Appends those so far to an array of struct vt_cpu_event. */
void vt_cpu_events_drain(struct vt_cpu_events *events, GArray *into);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(vt_cpu_events, vt_cpu_events_close)

int vt_cpu_event_compare_times(const void *left, const void *right);
