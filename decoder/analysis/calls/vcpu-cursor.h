#pragma once

/* Private to calls.c: follows one vCPU's flow, and gives each step to its thread's stack. A cursor
 * can stop anywhere, since a thread may have an earlier turn to finish on another. */

#include "decoder/analysis/calls/calls.h"
#include "decoder/analysis/calls/process-trees.h"
#include "decoder/analysis/calls/switch-cursor.h"
#include "decoder/analysis/decode-gaps.h"

/* Keeps the stacks of some of the threads, with a cursor for each vCPU. Every stack worker goes
 * through all of the flow, and passes over the turns of threads that are not its own. */
struct vt_stack_worker {
    struct vt_threads threads;
    struct vt_vcpu_costs *vcpus; /* of its own threads */
    GArray *gaps;
    double coverage_in_gaps; /* what the flow inside joined gaps adds to the coverage */
    uint64_t decode_errors;
    struct vt_slices *slices;               /* may be NULL */
    const struct vt_time_buckets *buckets;  /* likewise */
    struct vt_process_trees *process_trees; /* likewise */
    bool has_vcpu_buckets; /* a history's buckets are the selected vCPUs, and not times */

    GArray *cursors;
    struct vt_journal journal;
    size_t cache_bytes;
};

struct vt_vcpu_cursor {
    struct vt_stack_worker *worker;
    unsigned index, vcpu;
    struct vt_vcpu_costs *costs; /* NULL if the vCPU is not selected */
    struct vt_switch_cursor switches;
    const size_t *ranks; /* for each turn, how many of its thread's come before it */

    uint64_t tsc;
    bool ended;
    const struct vt_turn *awaited; /* the turn at which it has stopped */

    struct vt_flow_cursor at;
    struct vt_stretch stretch; /* a copy of the cursor's, which a look ahead can move */
    uint64_t done;             /* of the stretch's instructions */
    bool began_turn;           /* at this step */
    size_t quiet_runs; /* of the stretch, before one that the time buckets must see; 0 if unknown */
    size_t unproven_runs; /* likewise, before one that the owner must see */
    uint32_t next_sample;

    struct vt_space *space;
    struct vt_thread *thread;   /* NULL in a gap that may hide a switch */
    struct vt_turn_owner owner; /* while that is a stand-in */
    GHashTable *stand_ins;      /* those that have frames */
    struct vt_decode_gaps gaps;
};

/* Whether its awaited turn, if any, can begin. */
bool vt_vcpu_cursor_is_ready(const struct vt_vcpu_cursor *cursor);

/* Goes on to the end, to a turn that must wait, or to the first stretch after `horizon_tsc`. A
 * turn that was awaited begins, ready or not. */
void vt_vcpu_cursor_run(struct vt_vcpu_cursor *cursor, uint64_t horizon_tsc);
