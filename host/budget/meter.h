#pragma once

/* Turns the kernel's counters into the planner's facts: rates since the reading before, or at the
 * first one since the thread began. */

#include "host/budget/planner.h"
#include "hv/load.h"

/* `last` is all zeros at first. It leaves the facts that come from windows alone. */
void vt_meter_vcpu(const struct vt_thread_load *now, int64_t elapsed_ns,
                   struct vt_thread_load *last, struct vt_vcpu_facts *facts);

/* `elapsed_ns` is 0 at first. */
void vt_meter_host(const struct vt_host_load *now, int64_t elapsed_ns, struct vt_host_load *last,
                   struct vt_host_facts *facts);

/* The highest rate of any of the VM's vCPUs, over its whole life. */
double vt_meter_switches_per_s(const struct vt_vm *vm);
