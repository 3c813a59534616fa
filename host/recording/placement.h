#pragma once

/* Keeps this process and its worker out of the recorded vCPUs' way. All their threads are held to
 * the CPUs that are spare. Where none is, the *background* threads, which sieve, compress and
 * decode, get idle priority whenever their work can wait. A thread of its own follows the vCPUs. */

#include "hv/vm/vm.h"

typedef struct vt_placement vt_placement;

enum vt_urgency {
    VT_URGENCY_TRACE,  /* trace would be lost if the background waited, so it is never idle */
    VT_URGENCY_EVENTS, /* only host events must not be lost, and waits are being measured */
    VT_URGENCY_NONE,   /* nothing is being recorded, but there are time limits */
};

/* `vcpus` has struct vt_vcpu, which must last. A recording that `lasts_long` is looked after less
 * often. The process is in place when this returns. */
struct vt_placement *vt_placement_start(const struct vt_vm *vm, GPtrArray *vcpus,
                                        unsigned n_wanted_cpus, bool lasts_long);

/* The process stays where it is, since a command goes on to decode what it has recorded. */
void vt_placement_free(struct vt_placement *placement);

/* It is TRACE at first. */
void vt_placement_set_urgency(struct vt_placement *placement, enum vt_urgency urgency);

/* Of the calling thread. */
void vt_placement_add_background(struct vt_placement *placement);
void vt_placement_remove_background(struct vt_placement *placement);

/* A background thread stops yielding to the others while it does their work, under their lock. */
void vt_placement_set_yielding(bool is_yielding);

/* All of this process is background. It must be set to 0 before the process is reaped. */
void vt_placement_set_worker(struct vt_placement *placement, pid_t pid);

/* Around what must not be held up. If that takes long, a background thread may have a lock that it
 * needs, so they all get the usual priority until it is over. For one thread only. */
void vt_placement_begin_urgent(struct vt_placement *placement);
void vt_placement_end_urgent(struct vt_placement *placement);

/* How many CPUs are spare now; 0 if none is. */
unsigned vt_placement_count_spare(struct vt_placement *placement);
