#pragma once

/* Counts a vCPU's VM exits exactly, and samples their reasons into a small ring that nobody has to
 * wake up for. Needs no PT. */

#include "hv/perf/host-events.h"

/* What a ring locks, with its header. */
#define VT_EXIT_RING_BYTES (5 * UINT64_C(4096))

/* So many exits are estimated to have had this reason. */
typedef void vt_exit_share_fn(void *context, enum vt_kvm_isa isa, uint32_t reason, double exits);

struct vt_exit_counter;

/* It counts at once, and has no ring. */
struct vt_exit_counter *vt_exit_counter_open(const struct vt_tracepoints *tracepoints, pid_t tid,
                                             GError **error);

/* The kernel takes tens of milliseconds to let go of the tracepoint's last user. */
void vt_exit_counter_close(struct vt_exit_counter *counter);

/* Returns whether it now has one. */
bool vt_exit_counter_set_ring(struct vt_exit_counter *counter, bool is_wanted);

/* Returns the exits since it was opened. Those since the last call are shared out equally among the
 * samples, if there are any, and sampling is thinned so that as many again would fit the ring. */
uint64_t vt_exit_counter_read(struct vt_exit_counter *counter, vt_exit_share_fn *fn, void *context);
