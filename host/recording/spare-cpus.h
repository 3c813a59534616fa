#pragma once

/* Which CPUs a recording can have without taking time from the vCPUs that it records. Pure. */

#include <sched.h>
#include <stdbool.h>

struct vt_cpu_use {
    cpu_set_t own;             /* that we may use */
    cpu_set_t allowed;         /* that any of the vCPUs may use */
    cpu_set_t running;         /* on which one of them has just run */
    cpu_set_t busy;            /* on which one has done so for much of the time */
    int n_wanted;              /* for our work; with fewer, siblings are used too */
    const cpu_set_t *siblings; /* of each CPU; only those of `allowed` are looked at */
};

/* Whether the choice is the same wherever the vCPUs run. */
bool vt_spare_cpus_are_fixed(const struct vt_cpu_use *use);

/* False if there are none, and `cpus` is then those that are not busy, or else all that we may use.
 */
bool vt_spare_cpus_choose(const struct vt_cpu_use *use, cpu_set_t *cpus);
