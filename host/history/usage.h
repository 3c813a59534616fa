#pragma once

/* The CPU time that each of the host's processes and CPUs used between two readings of /proc. A
 * process that ended in between is missed. */

#include <glib.h>
#include <sys/types.h>

struct vt_usage *vt_usage_new(const char *root);
void vt_usage_free(struct vt_usage *usage);

void vt_usage_read(struct vt_usage *usage);

double vt_usage_of(const struct vt_usage *usage, pid_t pid);

/* The pid_t of those that used more than that. */
GArray *vt_usage_list(const struct vt_usage *usage, double min_ns);

/* A double for each CPU. */
const GArray *vt_usage_busy_ns(const struct vt_usage *usage);
