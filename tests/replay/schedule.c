#include "tests/replay/schedule.h"

#define CYCLES_PER_S 100
#define HOST_S 2e-6

static void place(struct step *step)
{
    unsigned last = 2 * step->n_spans + 1;

    step->tsc = step->cycle_tsc + step->index / 2 * step->span_ticks;
    step->is_halt = step->sleeps && step->index == last - 1;
    if (!step->index) {
        step->kind = STEP_SWITCH_IN;
    } else if (step->index == last) {
        step->kind = STEP_SWITCH_OUT;
    } else if (step->index % 2) {
        step->kind = STEP_ENTRY;
        step->tsc += step->host_ticks / 2;
    } else {
        step->kind = STEP_EXIT;
        step->tsc -= step->host_ticks / 2;
    }
}

void step_advance(struct step *step)
{
    if (++step->index > 2 * step->n_spans + step->sleeps) {
        step->index = !step->sleeps;
        step->cycle_tsc += step->cycle_ticks;
    }
    place(step);
}

struct step step_after(const struct vcpu *vcpu, uint64_t tsc)
{
    if (!vcpu || vcpu->busy <= 0)
        return (struct step){.tsc = UINT64_MAX};

    struct step step = {.cycle_ticks = host.tsc_hz / CYCLES_PER_S,
                        .n_spans = MAX(vcpu->exits_per_s / CYCLES_PER_S, 1),
                        .sleeps = vcpu->busy < 1};
    uint64_t phase = step.cycle_ticks * vcpu->index / host.n_vcpus;

    step.span_ticks = step.cycle_ticks * vcpu->busy / step.n_spans;
    step.host_ticks = MIN(host.tsc_hz * HOST_S, step.span_ticks / 2.0);
    step.cycle_tsc = tsc - (tsc + phase) % step.cycle_ticks;
    step.index = MIN((tsc - step.cycle_tsc) / step.span_ticks, step.n_spans - 1) * 2 + 1;
    for (place(&step); step.tsc <= tsc;)
        step_advance(&step);
    return step;
}
