#pragma once

/* The places in a vCPU's flow at which a thread's turn begins. */

#include "decoder/capture/format.h"
#include "decoder/flow/flow.h"

struct vt_mark {
    enum vt_turn_kind kind; /* the flow alone cannot tell a PREEMPT from a SWITCH */
    uint64_t earliest_tsc, latest_tsc;
    uint64_t lasted_tsc; /* the turn is known to have gone on until then */
    int64_t pid;         /* of the address space in use; -1 if unknown */
};

struct vt_marks {
    unsigned vcpu;

    GArray *all;

    bool adrift;
    int64_t pid;
    unsigned n_dated;
};

struct vt_marks *vt_marks_new(unsigned vcpu);
void vt_marks_free(struct vt_marks *marks);

/* Takes the flow's next stretch. */
void vt_marks_add(struct vt_marks *marks, const struct vt_landmarks *landmarks,
                  const struct vt_stretch *stretch);
