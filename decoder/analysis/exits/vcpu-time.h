#pragma once

/* What the host did with a vCPU, from its context switches, entries and exits. */

#include "decoder/analysis/selection.h"
#include "decoder/capture/capture.h"

enum vt_vcpu_state {
    VT_VCPU_GUEST,
    VT_VCPU_HOST, /* on a CPU, in KVM or QEMU */
    VT_VCPU_PREEMPTED,
    VT_VCPU_ASLEEP, /* or woken, and waiting for a CPU */
    VT_VCPU_UNKNOWN,
    VT_N_VCPU_STATES,
};

struct vt_vcpu_time {
    uint64_t ticks[VT_N_VCPU_STATES];
    uint64_t exits, switches;
};

typedef void vt_vcpu_state_fn(void *context, enum vt_vcpu_state state, uint64_t begin_tsc,
                              uint64_t end_tsc);

/* The first event tells what came before it; but a switch in not why the thread was away. */
enum vt_vcpu_state vt_vcpu_state_before(const struct vt_capture_event *first,
                                        enum vt_vcpu_state if_away);
enum vt_vcpu_state vt_vcpu_state_after(const struct vt_capture_event *event,
                                       enum vt_vcpu_state before);

/* The times (uint64_t) from which some of its host events are missing. */
GArray *vt_vcpu_losses(const struct vt_capture *capture, unsigned vcpu);

/* Skips those before `tsc`, and says whether there were any. One begins at the event before it. */
bool vt_vcpu_losses_pass(const GArray *losses, unsigned *next, uint64_t tsc);

/* Gives each state that the vCPU was in during the window, in order. */
bool vt_vcpu_states_read(struct vt_capture *capture, unsigned vcpu, vt_vcpu_state_fn *fn,
                         void *context, GError **error);

bool vt_vcpu_time_read(struct vt_capture *capture, unsigned vcpu,
                       const struct vt_selection *selection, struct vt_vcpu_time *time,
                       GError **error);
