#pragma once

/* Estimates who had the CPUs that a thread waited for, from nothing but totals over an interval:
 * how long each task ran, where it may run, and how busy each CPU was.
 *
 * Tasks are placed on their CPUs in proportion to the busy time that is still unexplained there,
 * those with the fewest CPUs first. A thread is taken to have waited where it ran, and for the
 * others there in proportion to their time. */

#include <glib.h>
#include <sched.h>

struct vt_cpu_user {
    cpu_set_t cpus;
    double ran_ns;
    unsigned party; /* whose it is, by the caller's numbering */
};

typedef struct vt_blame vt_blame;

/* `users`, of struct vt_cpu_user, must outlive it. `busy_ns` has a double for each CPU. */
struct vt_blame *vt_blame_new(const GArray *users, const GArray *busy_ns);
void vt_blame_free(struct vt_blame *blame);

/* Adds each party's share of one user's wait to `shares`. What they leave of 1 is of tasks that
 * were not seen, and of interrupts. */
void vt_blame_share(const struct vt_blame *blame, unsigned victim, double *shares);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(vt_blame, vt_blame_free)
