#pragma once

/* From the events of the host's CPUs: for whom each vCPU waited, and who ran beside it on its core.
 * It takes them in batches as they come, and keeps only who is where. Pure. */

#include "hv/perf/cpu-events.h"

#include <sched.h>

/* The caller's array of events is left with fewer than this. */
#define VT_CONTENTION_BATCH_EVENTS (1u << 16)

/* A thread as it was found just after the events began. */
struct vt_contender {
    pid_t tid;
    int cpu;
    bool is_runnable;
};

/* `index` is the contender's, and `pid` that of whoever had the CPU: 0 for nobody, -1 if unknown.
 */
typedef void vt_contention_fn(void *context, unsigned index, int cpu, pid_t pid, uint64_t begin_tsc,
                              uint64_t end_tsc);

struct vt_contention_listener {
    vt_contention_fn *waited; /* each contender's in order, and as few as can be */
    vt_contention_fn *shared; /* `cpu` is the sibling, which was not idle */
    void *context;
};

typedef struct vt_contention vt_contention;

struct vt_contention *vt_contention_new(struct vt_contention_listener listener);
void vt_contention_free(struct vt_contention *contention);

/* They count from 0, and all come before the first event. */
void vt_contention_add_contender(struct vt_contention *contention,
                                 const struct vt_contender *contender);

/* The other threads of a CPU's core. At first it has none. */
void vt_contention_set_siblings(struct vt_contention *contention, int cpu,
                                const cpu_set_t *siblings);

/* Only time within it is told; at first, none. An end that is not yet known is UINT64_MAX. */
void vt_contention_set_window(struct vt_contention *contention, uint64_t begin_tsc,
                              uint64_t end_tsc);

/* `events` has struct vt_cpu_event, each CPU's in order, and lacks none from before `whole_tsc`.
 * Once they make a batch, this takes the earlier ones out. */
void vt_contention_take(struct vt_contention *contention, GArray *events, uint64_t whole_tsc);

/* Takes all the rest. The window must have an end. */
void vt_contention_finish(struct vt_contention *contention, GArray *events);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(vt_contention, vt_contention_free)
