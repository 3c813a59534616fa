#pragma once

/* Who else is using PT. Per-thread and per-CPU events exclude each other across the whole host
 * (exclusive_event_init() in kernel/events/core.c). */

#include "hv/perf/pt-pmu.h"

/* How the error of an event that could not be opened for that reason begins. */
#define VT_PT_BUSY "another program is using Intel PT on this host"

enum vt_pt_usage {
    VT_PT_USAGE_NONE,
    VT_PT_USAGE_THREAD,
    VT_PT_USAGE_CORE,    /* on some CPUs; others are free */
    VT_PT_USAGE_BLOCKED, /* every CPU is taken, or an LBR or BTS user keeps PT out */
};

/* Finds out by opening disabled events for a moment, so the caller's own events count too, and
 * another program that opens one in that moment can get EBUSY. */
enum vt_pt_usage vt_pt_usage_probe(const struct vt_pt_pmu *pmu);

/* The other processes that have a perf AUX buffer mapped, as "perf, pid 4121"; NULL if /proc shows
 * none. The caller frees it. */
char *vt_pt_usage_holders(const char *root);
