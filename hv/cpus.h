#pragma once

/* The host's CPUs, from sysfs. */

#include <sched.h>
#include <stdbool.h>

cpu_set_t vt_cpus_online(const char *root);

/* The other hardware threads of a CPU's core. */
cpu_set_t vt_cpu_siblings(const char *root, int cpu);

/* False if the node has none. */
bool vt_node_read_cpus(const char *root, int node, cpu_set_t *cpus);
