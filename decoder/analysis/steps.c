#include "decoder/analysis/steps.h"

#include "decoder/analysis/calls/rota.h"

struct walk {
    const struct vt_capture *capture;
    const struct vt_selection *selection;
    vt_step_fn *fn;
    void *context;

    struct vt_rota rota;
    const struct vt_space *space;
    const struct vt_guest_thread *thread; /* NULL if unknown */
    bool in_process;
};

static void choose_process(struct walk *walk)
{
    const struct vt_selection *selection = walk->selection;
    const struct vt_guest_thread *thread = walk->thread;

    walk->in_process = thread ? vt_selection_has_process(selection, thread->pid, thread->process)
                              : vt_selection_has_space(selection, walk->space);
}

static void take_step(struct walk *walk, struct vt_block *step, uint64_t tsc)
{
    const GArray *threads = walk->capture->threads;

    if (step->kind == VT_STEP_SPACE) {
        /* Each chunk says it anew. */
        if (walk->space == step->space)
            return;
        walk->space = step->space;
        choose_process(walk);
    } else if (vt_rota_is_due(&walk->rota, step)) {
        const struct vt_turn *turn = vt_rota_take(&walk->rota, tsc);

        walk->thread = turn && turn->thread >= 0
                           ? &g_array_index(threads, struct vt_guest_thread, turn->thread)
                           : NULL;
        choose_process(walk);
    }
    walk->rota.adrift |= step->kind >= VT_STEP_GAP;
    if (walk->in_process && vt_selection_has_time(walk->selection, tsc))
        walk->fn(walk->context, step, tsc);
}

static void take_stretch(void *walk, const struct vt_stretch *stretch)
{
    uint64_t done = 0;

    for (size_t i = 0; i < stretch->n_runs; i++) {
        const struct vt_run *run = stretch->runs[i];

        for (unsigned j = 0; j < run->n_steps; done += run->steps[j++]->n_instructions)
            take_step(walk, run->steps[j], vt_stretch_tsc(stretch, done));
    }
}

bool vt_steps_each(struct vt_capture *capture, struct vt_codebook *book, unsigned vcpu,
                   const struct vt_selection *selection, const struct vt_decoding *decoding,
                   vt_step_fn *fn, void *context, GError **error)
{
    g_autoptr(GArray) turns = vt_capture_read_turns(capture, vcpu, error);
    struct walk walk = {
        capture, selection, fn, context, vt_rota_start(capture, turns), capture->image->shared,
        NULL,    false};

    choose_process(&walk);
    return turns && vt_reader_each(capture, book, vcpu, decoding, take_stretch, &walk, error);
}
