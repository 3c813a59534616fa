#pragma once

/* Who ran: the processes and threads of a capture, each thread with its tree of calls. */

#include "decoder/analysis/calls/owner.h"
#include "decoder/analysis/selection.h"
#include "decoder/capture/capture.h"
#include "decoder/profile/process.h"
#include "decoder/stack/stack.h"

/* Where the capture does not say which thread ran, one stands in for all that a process did on a
 * vCPU, and keeps no frame across a switch. The process of the shared space is nobody. */
struct vt_thread {
    struct vt_stack stack; /* while the flow is followed */
    struct vt_tree *tree;  /* afterwards */
    struct vt_process *process;
    unsigned number;         /* its place in `all` */
    unsigned process_number; /* the same in each stack worker */
    int64_t tid;             /* -1 for a stand-in */
    const char *name;        /* may be NULL */
    int only_vcpu;           /* of a stand-in; otherwise -1 */
    bool is_selected;        /* its process is */
    uint64_t decode_errors;
    struct vt_costs own; /* of all its frames, where they have moved to its process's tree */
    intptr_t note;       /* the watcher's */

    unsigned slice; /* see slices.h */
    size_t turns_ended;
    int64_t last_number;
    uint64_t left_tsc;
    enum vt_absence why;
    bool is_running;
    bool is_switching; /* a stand-in's frames are being cut short for that reason */
    bool is_ours;      /* or else another stack worker keeps its stack */
};

struct vt_threads {
    GPtrArray *all;
    struct vt_forest forest;

    const struct vt_capture *capture;
    const struct vt_selection *selection;
    struct vt_owner_facts facts;
    GHashTable *processes, *by_space, *stand_ins;
    struct vt_thread **known; /* by their indexes in the capture */

    /* Which threads are ours. Each stack worker meets the same ones, in the same order. */
    unsigned worker, n_workers;
    const uint8_t *workers; /* of the known ones */
};

void vt_threads_init(struct vt_threads *threads, const struct vt_capture *capture,
                     struct vt_functions *functions, const struct vt_selection *selection,
                     const struct vt_watcher *watcher);
void vt_threads_finish(struct vt_threads *threads);

struct vt_thread *vt_threads_known(struct vt_threads *threads, unsigned index);
struct vt_thread *vt_threads_stand_in(struct vt_threads *threads, struct vt_space *space,
                                      unsigned vcpu);
