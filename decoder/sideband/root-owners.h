#pragma once

/* Works out which program had which root, and when. No switch happens in user mode, so whatever the
 * log has on a CPU while that runs user code is the owner of its root. That holds for processes
 * that are gone long before anyone could look at them. */

#include "decoder/sideband/schedule.h"
#include "decoder/sideband/survey.h"
#include "decoder/sideband/timebase.h"

/* Visits to one root that follow each other. */
struct vt_root_owner {
    struct vt_visit visits;           /* from the first to the last */
    const struct vt_program *program; /* NULL if the log cannot tell */
    bool in_log;                      /* the log covers that time and CPU */
};

typedef struct vt_root_owners vt_root_owners;

/* `schedule` is NULL if there is no log, or `base` could not be found. It is whole from `since_ns`
 * on. */
struct vt_root_owners *vt_root_owners_new(const struct vt_schedule *schedule, int64_t since_ns,
                                          const struct vt_timebase *base, uint64_t mtc_ticks);
void vt_root_owners_free(struct vt_root_owners *root_owners);

/* Give it one vCPU's visits after the other's. */
void vt_root_owners_add(struct vt_root_owners *root_owners, unsigned vcpu,
                        const struct vt_visit *visit);

/* Returns the struct vt_root_owner, by root and then by time. `holders` has, by root, the programs
 * that are known to have had it after the window. */
GArray *vt_root_owners_settle(struct vt_root_owners *root_owners, GHashTable *holders);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(vt_root_owners, vt_root_owners_free)
