#pragma once

/* The samples of a capture that lie within a selection. Each stands for the same running time. */

#include "decoder/analysis/exits/vcpu-time.h"
#include "decoder/capture/sample-rows.h"

struct vt_stored_stack {
    struct vt_space *space;
    const struct vt_guest_thread *thread; /* may be NULL */
    enum vt_stack_end end;
    GArray *frames; /* struct vt_stack_frame, innermost first */
};

struct vt_timed_stack {
    uint64_t tsc;
    const struct vt_stored_stack *stack;
};

struct vt_vcpu_samples {
    unsigned vcpu;
    uint64_t n_ticks[VT_TICK_N_PLACES]; /* of any process, with or without a stack */
    GArray *stacks;                     /* struct vt_timed_stack, rising */
};

struct vt_samples {
    const struct vt_capture *capture;
    GPtrArray *stacks;
    struct vt_vcpu_samples *vcpus; /* in the order of the selection's */
    unsigned n_vcpus;
};

typedef struct vt_samples vt_samples;

/* Adds a struct vt_gap for the ticks in the guest that have no stack. The capture must outlive the
 * result. */
struct vt_samples *vt_samples_read(struct vt_capture *capture, const struct vt_selection *selection,
                                   GArray *gaps, GError **error);
void vt_samples_free(struct vt_samples *samples);

/* False if its host gave only the instruction pointer. */
bool vt_samples_have_callers(const struct vt_samples *samples);

/* The process that a stack ran in. Its texts are the capture's. */
struct vt_process vt_stored_stack_process(const struct vt_stored_stack *stack);

/* Without entries and exits, the host's events show only when a vCPU was on a CPU. This splits that
 * time between the guest and the host, as the ticks fell. */
void vt_vcpu_samples_split_time(const struct vt_vcpu_samples *samples, struct vt_vcpu_time *time);

/* Half of the 95% interval of a share that is `count` of `all` samples. */
double vt_samples_share_error(double count, double all);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(vt_samples, vt_samples_free)
