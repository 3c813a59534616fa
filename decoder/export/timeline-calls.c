#include "decoder/export/timeline-calls.h"

#include "decoder/analysis/calls/call-frames.h"
#include "decoder/export/timeline-vcpus.h"

/* What the survey has learnt of a thread, a function, and a frame that adopted another. */
struct life {
    const struct vt_thread *thread;
    uint64_t begin_tsc, end_tsc;
    bool has_spans;
};

struct size_usage {
    const struct vt_function *function;
    unsigned level; /* of its longest call */
};

struct adopter {
    int64_t id;
    const struct vt_function *function;
    unsigned kind;
};

struct vt_timeline_calls {
    const struct vt_export *export;
    struct vt_levels levels;
    struct vt_calls *totals;
    struct vt_interval extent;
    GArray *lives;        /* by the threads' numbers */
    GTree *usages;        /* by function */
    GHashTable *adopters; /* by the ids of the frames that they adopted */
    /* What each level is the last to keep. */
    struct vt_call_counts counts_by_level[VT_N_LEVELS];
};

/* A thread, during one pass. */
struct call_track {
    GArray *spans;    /* those that are open */
    unsigned n_begun; /* the listener has heard of so many of them */
    uint64_t at_tsc, closed_begin_tsc;
    unsigned vcpu;
    struct vt_call_span run; /* of short frames with no caller */
};

struct seat {
    struct vt_thread_turn turn;
    size_t turns_ended; /* of its thread */
};

struct pass {
    struct vt_timeline_calls *timeline;
    struct vt_span_listener listener;
    unsigned level;
    GArray *tracks;     /* by the threads' numbers */
    GHashTable *usages; /* by this pass's functions */
    GTree *seats;       /* by vCPU */
    struct seat *seat;  /* the last that was used */
    struct vt_call_span rest;
};

static int compare_functions(const void *a, const void *b, void *unused)
{
    (void)unused;
    return vt_function_compare(a, b);
}

static int compare_vcpus(const void *a, const void *b, void *unused)
{
    (void)unused;
    return a < b ? -1 : a > b;
}

static struct size_usage *usage_of(struct pass *pass, const struct vt_function *function)
{
    struct size_usage *usage = g_hash_table_lookup(pass->usages, function);

    if (usage)
        return usage;
    usage = g_tree_lookup(pass->timeline->usages, function);
    if (!usage) {
        usage = g_memdup2(&(struct size_usage){function, 0}, sizeof *usage);
        g_tree_insert(pass->timeline->usages, (void *)function, usage);
    }
    g_hash_table_insert(pass->usages, (void *)function, usage);
    return usage;
}

static struct life *life_of(struct pass *pass, const struct vt_stack *stack,
                            const struct vt_call_frame *frame)
{
    GArray *lives = pass->timeline->lives;

    if (frame->thread_number >= lives->len)
        g_array_set_size(lives, frame->thread_number + 1);

    struct life *life = &g_array_index(lives, struct life, frame->thread_number);

    life->thread = life->thread ?: stack->owner;
    return life;
}

static struct call_track *track_of(struct pass *pass, const struct vt_call_frame *frame)
{
    if (frame->thread_number >= pass->tracks->len)
        g_array_set_size(pass->tracks, frame->thread_number + 1);

    struct call_track *track =
        &g_array_index(pass->tracks, struct call_track, frame->thread_number);

    track->spans = track->spans ?: g_array_new(false, false, sizeof(struct vt_call_span));
    return track;
}

static struct vt_call_span *top_of(const struct call_track *track)
{
    return &g_array_index(track->spans, struct vt_call_span, track->spans->len - 1);
}

/* Brings a time into the selection, and the extent out to it. A flow has the time 0 until its first
 * timing packet. */
static uint64_t admit(const struct pass *pass, uint64_t tsc)
{
    const struct vt_export *export = pass->timeline->export;
    struct vt_interval *extent = &pass->timeline->extent;

    tsc = tsc ?: export->capture->info.begin_tsc;
    tsc = MIN(MAX(tsc, export->selection->since_tsc), export->selection->until_tsc);
    extent->begin_tsc = MIN(extent->begin_tsc, tsc);
    extent->end_tsc = MAX(extent->end_tsc, tsc);
    return tsc;
}

/* Times are estimates, and those of two vCPUs can disagree. A thread's must never go back. */
static uint64_t advance(const struct pass *pass, struct call_track *track, uint64_t tsc)
{
    tsc = admit(pass, tsc);
    return track->at_tsc = MAX(track->at_tsc, tsc);
}

static unsigned level_of(const struct pass *pass, uint64_t begin_tsc, uint64_t end_tsc)
{
    return vt_levels_find(&pass->timeline->levels, end_tsc - begin_tsc);
}

static gboolean end_turn(void *unused, void *seat, void *context)
{
    const struct vt_thread_turn *turn = &((struct seat *)seat)->turn;
    const struct pass *pass = context;

    (void)unused;
    if (turn->thread)
        pass->listener.turn(pass->listener.context, turn);
    return false;
}

static struct seat *seat_of(struct pass *pass, unsigned vcpu)
{
    if (!pass->seat || pass->seat->turn.vcpu != vcpu)
        pass->seat = g_tree_lookup(pass->seats, GUINT_TO_POINTER(vcpu));
    if (!pass->seat) {
        pass->seat = g_memdup2(&(struct seat){.turn.vcpu = vcpu}, sizeof(struct seat));
        g_tree_insert(pass->seats, GUINT_TO_POINTER(vcpu), pass->seat);
    }
    return pass->seat;
}

static void extend_turn(void *context, const struct vt_stack *stack,
                        const struct vt_call_frame *frame, uint64_t fine)
{
    struct pass *pass = context;
    const struct vt_thread *thread = life_of(pass, stack, frame)->thread;
    size_t turns_ended = ((const struct vt_thread *)stack->owner)->turns_ended;
    struct seat *seat = seat_of(pass, stack->vcpu);
    uint64_t begin_tsc = admit(pass, stack->tsc);
    uint64_t end_tsc = admit(pass, begin_tsc + (fine >> VT_FINE_BITS));

    if (seat->turn.thread != thread || seat->turns_ended != turns_ended) {
        end_turn(NULL, seat, pass);
        seat->turn.thread = thread;
        seat->turns_ended = turns_ended;
        seat->turn.begin_tsc = seat->turn.end_tsc = MAX(begin_tsc, seat->turn.end_tsc);
    }
    seat->turn.end_tsc = MAX(seat->turn.end_tsc, end_tsc);
}

static void survey_open(void *context, const struct vt_stack *stack,
                        const struct vt_call_frame *frame)
{
    struct pass *pass = context;
    struct call_track *track = track_of(pass, frame);
    struct life *life = life_of(pass, stack, frame);
    struct vt_call_span span = {.begin_tsc = track->closed_begin_tsc};

    if (frame->adopted) {
        struct adopter adopter = {frame->id, usage_of(pass, frame->node->function)->function,
                                  frame->node->kind};

        g_hash_table_insert(pass->timeline->adopters, (void *)frame->adopted,
                            g_memdup2(&adopter, sizeof adopter));
    } else {
        span.begin_tsc = advance(pass, track, frame->begin_tsc);
    }
    /* A long pause ends a run of short frames, so there may be one more. */
    if (!life->has_spans)
        life->begin_tsc = span.begin_tsc;
    else if (!track->spans->len && !frame->adopted)
        pass->timeline->counts_by_level[level_of(pass, life->end_tsc, span.begin_tsc)].spans++;
    life->has_spans = true;
    g_array_append_val(track->spans, span);
}

static void survey_close(void *context, const struct vt_stack *stack,
                         const struct vt_call_frame *frame)
{
    struct pass *pass = context;
    struct call_track *track = track_of(pass, frame);
    struct size_usage *usage = usage_of(pass, frame->node->function);
    uint64_t end_tsc = life_of(pass, stack, frame)->end_tsc = advance(pass, track, stack->tsc);
    unsigned level = level_of(pass, top_of(track)->begin_tsc, end_tsc);

    track->closed_begin_tsc = top_of(track)->begin_tsc;
    g_array_set_size(track->spans, track->spans->len - 1);
    usage->level = MAX(usage->level, level);
    /* So does a long frame with no caller. */
    pass->timeline->counts_by_level[level].spans += track->spans->len ? 1 : 2;
}

static void tell(vt_call_span_fn *fn, const struct pass *pass, const struct vt_call_span *span)
{
    if (fn)
        fn(pass->listener.context, span);
}

static void fold(struct vt_call_span *into, const struct vt_call_span *span)
{
    into->n_folded += span->n_folded + 1;
    into->calls += span->calls;
    into->instructions += span->instructions;
    into->self_fine += span->self_fine;
}

static void extend_run(struct vt_call_span *run, const struct vt_thread *thread,
                       const struct vt_call_span *span)
{
    if (!run->n_folded)
        *run = (struct vt_call_span){.thread = thread, .begin_tsc = UINT64_MAX};
    run->vcpu = span->vcpu;
    run->begin_tsc = MIN(run->begin_tsc, span->begin_tsc);
    run->end_tsc = MAX(run->end_tsc, span->end_tsc);
    fold(run, span);
}

static void end_run(const struct pass *pass, struct vt_call_span *run)
{
    if (!run->n_folded)
        return;
    tell(pass->listener.begin, pass, run);
    tell(pass->listener.end, pass, run);
    run->n_folded = 0;
}

/* A frame is known to be long once it, or one that it called, has ended. */
static void begin_spans(const struct pass *pass, struct call_track *track)
{
    end_run(pass, &track->run);
    for (; track->n_begun < track->spans->len; track->n_begun++) {
        struct vt_call_span *span =
            &g_array_index(track->spans, struct vt_call_span, track->n_begun);

        span->depth = track->n_begun;
        tell(pass->listener.begin, pass, span);
    }
}

/* The frames that will adopt one are opened with it. */
static void read_open(void *context, const struct vt_stack *stack,
                      const struct vt_call_frame *frame)
{
    struct pass *pass = context;
    struct call_track *track = track_of(pass, frame);
    unsigned first = track->spans->len, count = 1;

    if (frame->adopted)
        return;
    track->vcpu = stack->counting || !track->at_tsc ? stack->vcpu : track->vcpu;

    struct vt_call_span span = {.thread = life_of(pass, stack, frame)->thread,
                                .function = usage_of(pass, frame->node->function)->function,
                                .kind = frame->node->kind,
                                .vcpu = track->vcpu,
                                .is_whole = frame->is_whole,
                                .begin_tsc = advance(pass, track, frame->begin_tsc)};
    GHashTable *adopters = pass->timeline->adopters;
    const struct adopter *adopter;

    for (int64_t id = frame->id; (adopter = g_hash_table_lookup(adopters, (void *)id)); count++)
        id = adopter->id;
    g_array_set_size(track->spans, first + count);
    for (int64_t id = frame->id; count-- > 0; id = adopter->id) {
        g_array_index(track->spans, struct vt_call_span, first + count) = span;
        if (!(adopter = g_hash_table_lookup(adopters, (void *)id)))
            break;
        span.function = adopter->function;
        span.kind = adopter->kind;
        span.is_whole = false;
    }
    if (!pass->level)
        begin_spans(pass, track);
}

static void fold_outermost(struct pass *pass, struct call_track *track, const struct life *life,
                           const struct vt_call_span *span)
{
    if (level_of(pass, life->begin_tsc, life->end_tsc) < pass->level) {
        extend_run(&pass->rest, NULL, span);
        return;
    }
    if (level_of(pass, track->run.end_tsc, span->begin_tsc) >= pass->level)
        end_run(pass, &track->run);
    extend_run(&track->run, span->thread, span);
}

static void read_close(void *context, const struct vt_stack *stack,
                       const struct vt_call_frame *frame)
{
    struct pass *pass = context;
    struct call_track *track = track_of(pass, frame);
    struct vt_call_span span = *top_of(track);

    span.depth = track->spans->len - 1;
    span.vcpu = track->vcpu;
    span.is_whole = frame->is_whole;
    span.end_tsc = advance(pass, track, stack->tsc);
    span.calls += frame->calls;
    span.instructions += frame->instructions;
    span.self_fine += frame->self_fine;
    if (!pass->level || level_of(pass, span.begin_tsc, span.end_tsc) >= pass->level) {
        begin_spans(pass, track);
        track->n_begun--;
        tell(pass->listener.end, pass, &span);
    } else if (span.depth) {
        fold(top_of(track) - 1, &span);
    } else {
        fold_outermost(pass, track, life_of(pass, stack, frame), &span);
    }
    g_array_set_size(track->spans, span.depth);
}

static void read_ran(void *context, const struct vt_stack *stack, const struct vt_call_frame *frame,
                     uint64_t fine)
{
    struct pass *pass = context;

    track_of(pass, frame)->vcpu = stack->vcpu;
    if (pass->listener.turn)
        extend_turn(pass, stack, frame, fine);
}

static void track_clear(void *track)
{
    g_clear_pointer(&((struct call_track *)track)->spans, g_array_unref);
}

static struct vt_calls *follow(struct pass *pass, const struct vt_frame_listener *listener,
                               GError **error)
{
    const struct vt_export *export = pass->timeline->export;
    g_autoptr(GArray) tracks = pass->tracks = g_array_new(false, true, sizeof(struct call_track));
    G_GNUC_UNUSED g_autoptr(GHashTable) usages = pass->usages = g_hash_table_new(NULL, NULL);
    g_autoptr(GTree) seats = pass->seats = g_tree_new_full(compare_vcpus, NULL, NULL, g_free);
    g_autoptr(vt_call_frames) frames = vt_call_frames_new(listener);
    struct vt_watcher watcher = vt_call_frames_watcher(frames);

    watcher.lets_vcpus_lead = true;

    struct vt_calls *calls =
        vt_calls_follow(export->capture, export->selection, export->decoding, &watcher, error);

    g_array_set_clear_func(tracks, track_clear);
    if (!calls)
        return NULL;
    g_tree_foreach(seats, end_turn, pass);
    for (unsigned i = 0; i < tracks->len; i++)
        end_run(pass, &g_array_index(tracks, struct call_track, i).run);
    end_run(pass, &pass->rest);
    return calls;
}

static size_t length_of(const char *name)
{
    return name ? strlen(name) : 0;
}

static gboolean count_function(void *unused, void *value, void *counts_by_level)
{
    const struct size_usage *usage = value;
    struct vt_call_counts *counts = (struct vt_call_counts *)counts_by_level + usage->level;

    (void)unused;
    counts->functions++;
    counts->name_bytes += length_of(usage->function->name) + length_of(usage->function->module);
    return false;
}

static void count_threads(struct vt_timeline_calls *timeline)
{
    for (unsigned i = 0; i < timeline->lives->len; i++) {
        const struct life *life = &g_array_index(timeline->lives, struct life, i);
        struct vt_call_counts *counts = &timeline->counts_by_level[vt_levels_find(
            &timeline->levels, life->end_tsc - life->begin_tsc)];

        if (!life->has_spans)
            continue;
        counts->threads++;
        counts->spans++;
        counts->name_bytes +=
            length_of(life->thread->name) + length_of(life->thread->process->name);
    }
    timeline->counts_by_level[VT_N_LEVELS - 1].spans++;
}

struct vt_timeline_calls *vt_timeline_calls_survey(const struct vt_export *export,
                                                   vt_thread_turn_fn *turn, void *context,
                                                   GError **error)
{
    g_autoptr(vt_timeline_calls) timeline = g_new0(struct vt_timeline_calls, 1);
    struct pass pass = {.timeline = timeline, .listener = {.turn = turn, .context = context}};
    struct vt_frame_listener listener = {survey_open, survey_close, turn ? extend_turn : NULL,
                                         &pass};

    timeline->export = export;
    timeline->extent = vt_timeline_window(export);
    timeline->lives = g_array_new(false, true, sizeof(struct life));
    timeline->usages = g_tree_new_full(compare_functions, NULL, NULL, g_free);
    timeline->adopters = g_hash_table_new_full(NULL, NULL, NULL, g_free);
    if (!vt_levels_init(&timeline->levels, export->capture, error) ||
        !(timeline->totals = follow(&pass, &listener, error)))
        return NULL;
    g_tree_foreach(timeline->usages, count_function, timeline->counts_by_level);
    count_threads(timeline);
    return g_steal_pointer(&timeline);
}

void vt_timeline_calls_free(struct vt_timeline_calls *timeline)
{
    g_hash_table_unref(timeline->adopters);
    g_tree_unref(timeline->usages);
    g_array_unref(timeline->lives);
    g_clear_pointer(&timeline->totals, vt_calls_free);
    g_free(timeline);
}

const struct vt_calls *vt_timeline_calls_totals(const struct vt_timeline_calls *timeline)
{
    return timeline->totals;
}

struct vt_vcpu_costs vt_timeline_calls_costs(const struct vt_timeline_calls *timeline)
{
    struct vt_vcpu_costs sum = {0};

    for (unsigned i = 0; i < timeline->export->selection->vcpus->len; i++) {
        sum.instructions += timeline->totals->vcpus[i].instructions;
        sum.self_fine += timeline->totals->vcpus[i].self_fine;
    }
    return sum;
}

struct vt_interval vt_timeline_calls_extent(const struct vt_timeline_calls *timeline)
{
    return timeline->extent;
}

struct vt_call_counts vt_timeline_calls_counts(const struct vt_timeline_calls *timeline,
                                               unsigned level)
{
    struct vt_call_counts sum = {0};

    for (; level < VT_N_LEVELS; level++) {
        sum.spans += timeline->counts_by_level[level].spans;
        sum.functions += timeline->counts_by_level[level].functions;
        sum.threads += timeline->counts_by_level[level].threads;
        sum.name_bytes += timeline->counts_by_level[level].name_bytes;
    }
    return sum;
}

bool vt_timeline_calls_read(struct vt_timeline_calls *timeline, unsigned level,
                            const struct vt_span_listener *listener, GError **error)
{
    struct pass pass = {.timeline = timeline, .listener = *listener, .level = level};
    g_autoptr(vt_calls) calls =
        follow(&pass, &(struct vt_frame_listener){read_open, read_close, read_ran, &pass}, error);

    return calls;
}
