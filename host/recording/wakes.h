#pragma once

/* When a VM's vCPUs were woken. Their own events do not tell: perf gives a wake-up only to the CPU
 * that made it. */

#include "hv/perf/host-events.h"
#include "hv/vm/vm.h"

typedef struct vt_wakes vt_wakes;

struct vt_wakes *vt_wakes_open(const struct vt_vm *vm, GError **error);
void vt_wakes_close(struct vt_wakes *wakes);

/* The most that they hold on this host. */
uint64_t vt_wakes_memory_bytes(unsigned n_vcpus);

/* Keeps the rings from filling. */
void vt_wakes_drain(struct vt_wakes *wakes);

/* Must be given each of a vCPU's events in turn. Sets `woken_tsc` in a switch in. */
void vt_wakes_annotate(struct vt_wakes *wakes, unsigned vcpu, struct vt_host_event *event);
