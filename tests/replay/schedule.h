#pragma once

/* What a vCPU does when. It is a function of the TSC alone, so the trace and the host events agree
 * however late each is made, and time that nobody has recorded costs nothing.
 *
 * In each cycle of 10 ms: switch in, { entry, exit }..., switch out. */

#include "tests/replay/host.h"

enum step_kind {
    STEP_SWITCH_IN,
    STEP_ENTRY,
    STEP_EXIT,
    STEP_SWITCH_OUT,
};

/* The next step of a vCPU. Its `tsc` is UINT64_MAX if the vCPU never runs. */
struct step {
    uint64_t tsc;
    enum step_kind kind;
    bool is_halt; /* an exit that a switch out follows */

    uint64_t cycle_tsc, cycle_ticks, span_ticks, host_ticks;
    unsigned index, n_spans;
    bool sleeps;
};

/* The first step after that time. `vcpu` may be NULL, for an idle CPU. */
struct step step_after(const struct vcpu *vcpu, uint64_t tsc);
void step_advance(struct step *step);

/* Just before the step. */
static inline bool step_finds_running(const struct step *step)
{
    return step->kind != STEP_SWITCH_IN;
}

static inline bool step_finds_guest(const struct step *step)
{
    return step->kind == STEP_EXIT;
}
