#pragma once

/* Records what surrounds a VM during a window, for `why`: who has the CPUs that it wants, and the
 * host's counters. A thread of its own does the work. What cannot be had is a warning. */

#include "host/recording/surroundings/holders.h"
#include "host/recording/write-queue.h"
#include "hv/perf/clock.h"
#include "hv/vm/vm.h"

typedef struct vt_surroundings_monitor vt_surroundings_monitor;

/* The most that a monitor holds beside its rings, however long the window and busy the host. */
uint64_t vt_surroundings_monitor_bytes(unsigned n_vcpus, unsigned n_cpus, size_t ring_bytes);

/* Call it just before the window opens. Each online CPU gets a ring of `ring_bytes`.
 * `traceable_pids` is a request's. */
struct vt_surroundings_monitor *
vt_surroundings_monitor_start(const struct vt_vm *vm, const GArray *traceable_pids,
                              const struct vt_clock *clock, size_t ring_bytes,
                              struct vt_writer *writer, struct vt_write_queue *queue);

/* Call it before reading the clock for either end of the window. Events then wait until that time
 * is set, however long this thread is held up. */
void vt_surroundings_monitor_await_window(struct vt_surroundings_monitor *surroundings);

/* As the window opens, with UINT64_MAX for its end; and again as it closes. */
void vt_surroundings_monitor_set_window(struct vt_surroundings_monitor *surroundings,
                                        uint64_t begin_tsc, uint64_t end_tsc);

/* After it has closed. `named` may be NULL. */
void vt_surroundings_monitor_finish(struct vt_surroundings_monitor *surroundings,
                                    vt_neighbour_fn *named, void *context);
