#include "decoder/analysis/calls/vcpu-cursor.h"

/* Past this, all are forgotten, and those that are still of use are made again. */
#define MAX_CACHE_BYTES (64u << 20)

static bool may_count(const struct vt_vcpu_cursor *cursor)
{
    return cursor->costs && cursor->thread && cursor->thread->is_ours &&
           cursor->thread->is_selected;
}

static inline void set_time(struct vt_vcpu_cursor *cursor, uint64_t tsc)
{
    struct vt_stack *stack = &cursor->thread->stack;

    stack->tsc = tsc;
    stack->counting =
        may_count(cursor) && vt_selection_has_time(cursor->worker->threads.selection, tsc);
}

static void charge_absence(struct vt_vcpu_cursor *cursor, enum vt_absence why, uint64_t begin_tsc,
                           uint64_t end_tsc)
{
    begin_tsc = MAX(begin_tsc, cursor->worker->threads.selection->since_tsc);
    end_tsc = MIN(end_tsc, cursor->worker->threads.selection->until_tsc);
    if (begin_tsc && begin_tsc < end_tsc && may_count(cursor))
        vt_frames_away(&cursor->thread->stack, why, begin_tsc, end_tsc);
}

static void end_turn(struct vt_vcpu_cursor *cursor, enum vt_absence why, uint64_t tsc)
{
    struct vt_thread *thread = g_steal_pointer(&cursor->thread);

    if (!thread)
        return;
    thread->is_running = false;
    thread->turns_ended++;
    thread->left_tsc = tsc;
    thread->why = why;
}

static void enter_slice(const struct vt_vcpu_cursor *cursor, uint64_t tsc)
{
    if (G_UNLIKELY(cursor->worker->slices) && may_count(cursor))
        vt_slices_advance(cursor->worker->slices, cursor->thread, tsc);
}

static void enter_vcpu_bucket(const struct vt_vcpu_cursor *cursor)
{
    const struct vt_stack_worker *worker = cursor->worker;
    struct vt_stack *stack = &cursor->thread->stack;

    if (G_UNLIKELY(worker->has_vcpu_buckets) && may_count(cursor) &&
        stack->bucket != cursor->costs - worker->vcpus)
        vt_frames_begin_bucket(stack, cursor->costs - worker->vcpus);
}

static void give_turn(struct vt_vcpu_cursor *cursor, struct vt_thread *thread, uint64_t tsc)
{
    cursor->thread = thread;
    thread->is_running = true;
    thread->stack.vcpu = cursor->vcpu;
    set_time(cursor, tsc);
    enter_slice(cursor, tsc);
    enter_vcpu_bucket(cursor);
    if (thread->stack.at.top->parent)
        charge_absence(cursor, thread->why, thread->left_tsc, tsc);
}

static int compare_numbers(const void *left, const void *right)
{
    const struct vt_thread *a = left, *b = right;

    return a->number < b->number ? -1 : a->number > b->number;
}

static void dismiss_stand_ins(struct vt_vcpu_cursor *cursor)
{
    if (!g_hash_table_size(cursor->stand_ins))
        return;

    /* In the order of `all`, since a watcher hears of it. */
    g_autoptr(GList) threads =
        g_list_sort(g_hash_table_get_keys(cursor->stand_ins), compare_numbers);

    g_hash_table_remove_all(cursor->stand_ins);
    for (GList *it = threads; it; it = it->next)
        vt_stack_lose(&((struct vt_thread *)it->data)->stack);
}

/* Gives the turn to the owner's stand-in. Where switches are traced, frames last for one turn. */
static void call_stand_in(struct vt_vcpu_cursor *cursor, uint64_t tsc)
{
    struct vt_thread *thread =
        vt_threads_stand_in(&cursor->worker->threads, cursor->owner.space, cursor->vcpu);

    cursor->stretch = cursor->at.batch->stretches[cursor->at.stretch];
    if (thread == cursor->thread)
        return;
    if (cursor->owner.facts.shows_switches)
        dismiss_stand_ins(cursor);
    end_turn(cursor, VT_AWAY_SWITCHED_OUT, tsc);
    give_turn(cursor, thread, tsc);
    g_hash_table_add(cursor->stand_ins, thread);
}

static void begin_unknown_turn(struct vt_vcpu_cursor *cursor, uint64_t tsc)
{
    vt_owner_begin_turn(&cursor->owner, &cursor->at, cursor->space);
    call_stand_in(cursor, tsc);
}

static size_t rank_of(const struct vt_vcpu_cursor *cursor, const struct vt_turn *turn)
{
    return cursor->ranks[turn - (const struct vt_turn *)cursor->switches.turns->data];
}

bool vt_vcpu_cursor_is_ready(const struct vt_vcpu_cursor *cursor)
{
    if (!cursor->awaited)
        return true;

    const struct vt_thread *thread =
        vt_threads_known(&cursor->worker->threads, cursor->awaited->thread);

    return !thread->is_running && thread->turns_ended >= rank_of(cursor, cursor->awaited);
}

static void begin_awaited_turn(struct vt_vcpu_cursor *cursor)
{
    const struct vt_turn *turn = g_steal_pointer(&cursor->awaited);
    struct vt_thread *thread = vt_threads_known(&cursor->worker->threads, turn->thread);

    if (thread->is_running) {
        begin_unknown_turn(cursor, cursor->tsc);
        return;
    }
    /* It has run where we could not see it. */
    if (turn->kind == VT_TURN_FOUND || (uint64_t)turn->number - thread->last_number != 1)
        vt_stack_lose(&thread->stack);
    thread->last_number = turn->number;
    thread->turns_ended = MAX(thread->turns_ended, rank_of(cursor, turn));
    give_turn(cursor, thread, cursor->tsc);
}

static void forget_caches(struct vt_stack_worker *worker)
{
    GPtrArray *threads = worker->threads.all;

    for (unsigned i = 0; i < threads->len; i++)
        vt_stack_cache_forget(&((struct vt_thread *)threads->pdata[i])->stack.cache);
    memset(worker->threads.forest.hints, 0, sizeof(struct vt_hints));
    worker->cache_bytes = 0;
}

/* Returns false if the cursor must wait. */
static bool begin_turn(struct vt_vcpu_cursor *cursor, uint64_t tsc)
{
    const struct vt_turn *turn = vt_switch_cursor_take(&cursor->switches, tsc);
    struct vt_stack_worker *worker = cursor->worker;

    if (worker->process_trees && vt_process_trees_are_due(&worker->threads)) {
        forget_caches(worker);
        vt_process_trees_take(worker->process_trees, &worker->threads);
    }
    cursor->tsc = MAX(cursor->tsc, tsc);
    cursor->owner.awaits_proof = false;
    if (cursor->thread) {
        cursor->thread->is_switching = true;
        dismiss_stand_ins(cursor);
        cursor->thread->is_switching = false;
    }
    if (!turn || turn->thread < 0) {
        end_turn(cursor, VT_AWAY_SWITCHED_OUT, tsc);
        begin_unknown_turn(cursor, tsc);
        return true;
    }
    end_turn(cursor, turn->kind == VT_TURN_PREEMPT ? VT_AWAY_PREEMPTED : VT_AWAY_BLOCKED, tsc);
    cursor->awaited = turn;
    if (!vt_vcpu_cursor_is_ready(cursor))
        return false;
    begin_awaited_turn(cursor);
    return true;
}

static void lose_thread(struct vt_vcpu_cursor *cursor, uint64_t tsc)
{
    if (cursor->thread && cursor->thread->tid >= 0)
        vt_stack_lose(&cursor->thread->stack);
    dismiss_stand_ins(cursor);
    end_turn(cursor, VT_AWAY_SWITCHED_OUT, tsc);
    cursor->owner.awaits_proof = false;
}

static void open_gap(struct vt_vcpu_cursor *cursor, const struct vt_block *event, uint64_t tsc)
{
    vt_switch_cursor_note_gap(&cursor->switches, event);
    if (cursor->switches.adrift)
        lose_thread(cursor, tsc);
    else if (cursor->thread)
        vt_stack_lose(&cursor->thread->stack);
    if (event->kind == VT_STEP_GAP && cursor->worker->threads.capture->info.sieved)
        vt_decode_gaps_break(&cursor->gaps, tsc);
    else
        vt_decode_gaps_open(&cursor->gaps, event->kind, tsc);
}

static void count_error(struct vt_vcpu_cursor *cursor, uint64_t tsc)
{
    struct vt_threads *threads = &cursor->worker->threads;

    if (!cursor->costs || !vt_selection_has_time(threads->selection, tsc))
        return;

    struct vt_thread *thread =
        cursor->thread ?: vt_threads_stand_in(threads, cursor->space, cursor->vcpu);

    thread->decode_errors += thread->is_selected;
    cursor->worker->decode_errors += thread->is_selected;
}

/* Returns whether the event is for the stack. */
static bool take_event(struct vt_vcpu_cursor *cursor, const struct vt_block *event, uint64_t tsc)
{
    switch (event->kind) {

    case VT_STEP_SPACE:
        cursor->space = event->space;
        if (cursor->thread && cursor->thread->tid < 0) {
            vt_owner_change_space(&cursor->owner, &cursor->at, cursor->space);
            call_stand_in(cursor, tsc);
        }
        return false;
    case VT_STEP_NO_CODE ... VT_STEP_BAD_PACKET:
        count_error(cursor, tsc);
        /* fall through */
    case VT_STEP_GAP:
        open_gap(cursor, event, tsc);
        return false;
    default:
        /* After an error, a flow may resume only to fail again. */
        if (event->kind != VT_STEP_RESUME)
            vt_decode_gaps_close(&cursor->gaps, tsc);
        return cursor->thread;
    }
}

static void charge_vcpu(struct vt_vcpu_cursor *cursor, uint64_t instructions, uint64_t pace)
{
    cursor->costs->instructions += instructions;
    cursor->costs->self_fine += instructions * pace;
}

/* Gives the top frame the samples that fall between two times. */
static void take_samples(struct vt_vcpu_cursor *cursor, uint64_t begin_tsc, uint64_t end_tsc)
{
    const struct vt_time_buckets *buckets = cursor->worker->buckets;
    struct vt_stack *stack = &cursor->thread->stack;
    uint32_t first = MAX(vt_time_buckets_samples_before(buckets, begin_tsc), cursor->next_sample);
    uint32_t end = vt_time_buckets_samples_before(buckets, end_tsc);

    if (first >= end)
        return;
    vt_node_history_add_samples(
        vt_tree_history(&stack->live, stack->at.top),
        (struct vt_sample_run){cursor->costs - cursor->worker->vcpus, first, end - first});
    cursor->next_sample = end;
}

/* It is compiled twice, so that a report pays nothing for the time buckets. */
__attribute__((always_inline)) static inline bool walk_with(struct vt_vcpu_cursor *cursor,
                                                            const struct vt_stretch *stretch,
                                                            const struct vt_run *run,
                                                            const struct vt_time_buckets *buckets)
{
    for (; cursor->at.step < run->n_steps; cursor->at.step++) {
        struct vt_block *step = run->steps[cursor->at.step];
        uint64_t tsc = stretch->end_tsc ? vt_stretch_tsc(stretch, cursor->done) : cursor->tsc;

        if (cursor->thread)
            set_time(cursor, tsc);
        if (!step->n_instructions) {
            if (!take_event(cursor, step, tsc)) {
                cursor->worker->journal.spoilt = true;
                continue;
            }
        } else if (G_UNLIKELY(vt_switch_cursor_is_due(&cursor->switches, step))) {
            cursor->worker->journal.spoilt = true;
            if (!cursor->began_turn && (cursor->began_turn = true) && !begin_turn(cursor, tsc))
                return false;
        }
        if (G_UNLIKELY(cursor->gaps.is_open) && step->n_instructions)
            vt_decode_gaps_close(&cursor->gaps, tsc);
        cursor->began_turn = false;
        if (G_UNLIKELY(cursor->owner.awaits_proof) &&
            vt_owner_take_step(&cursor->owner, step, cursor->space)) {
            cursor->worker->journal.spoilt = true;
            call_stand_in(cursor, tsc);
        }
        if (cursor->thread && cursor->thread->is_ours) {
            if (buckets && cursor->thread->stack.counting)
                vt_time_buckets_advance(buckets, &cursor->thread->stack, tsc);
            vt_stack_step(&cursor->thread->stack, step, stretch->pace);
            if (cursor->thread->stack.counting)
                charge_vcpu(cursor, step->n_instructions, stretch->pace);
            if (buckets && cursor->thread->stack.counting && step->n_instructions &&
                stretch->end_tsc)
                take_samples(cursor, tsc,
                             vt_stretch_tsc(stretch, cursor->done + step->n_instructions));
        }
        cursor->done += step->n_instructions;
    }
    cursor->at.step = 0;
    return true;
}

/* Takes the rest of a run, step by step. Returns false if the cursor must wait. */
static bool walk(struct vt_vcpu_cursor *cursor, const struct vt_stretch *stretch,
                 const struct vt_run *run)
{
    const struct vt_time_buckets *buckets = cursor->worker->buckets;

    return buckets ? walk_with(cursor, stretch, run, buckets)
                   : walk_with(cursor, stretch, run, NULL);
}

/* Walks a whole run, and keeps a cache entry for it. */
static bool learn(struct vt_vcpu_cursor *cursor, const struct vt_stretch *stretch,
                  const struct vt_run *run)
{
    struct vt_stack_worker *worker = cursor->worker;
    struct vt_stack *stack = &cursor->thread->stack;
    struct vt_position from = stack->at;

    vt_stack_prefetch(stack, run);
    vt_journal_begin(&worker->journal);
    stack->forest->journal = &worker->journal;

    bool done = walk(cursor, stretch, run);

    stack->forest->journal = NULL;
    worker->cache_bytes +=
        vt_stack_cache_add(&stack->cache, &from, run, &stack->at, &worker->journal);
    if (worker->cache_bytes > MAX_CACHE_BYTES / worker->threads.n_workers)
        forget_caches(worker);
    return done;
}

/* Takes the runs that need no walk. */
static void hurry(struct vt_vcpu_cursor *cursor, const struct vt_stretch *stretch, bool inside)
{
    struct vt_stack *stack = &cursor->thread->stack;
    bool counting = inside && may_count(cursor);
    uint64_t before = cursor->done;

    if (cursor->thread->is_ours)
        cursor->at.run = vt_stack_cache_take(&stack->cache, &stack->at, stretch, cursor->at.run,
                                             counting, &cursor->done);
    else if (!stretch->is_marked)
        cursor->at.run = stretch->n_runs;
    else
        while (cursor->at.run < stretch->n_runs && !stretch->runs[cursor->at.run]->is_marked)
            cursor->done += stretch->runs[cursor->at.run++]->n_instructions;
    if (counting)
        charge_vcpu(cursor, cursor->done - before, stretch->pace);
}

/* A run in which a bucket ends, or a sample falls, must be walked. Returns the stretch up to the
 * next such run. */
static struct vt_stretch quiet_part(struct vt_vcpu_cursor *cursor, const struct vt_stretch *stretch)
{
    const struct vt_time_buckets *buckets = cursor->worker->buckets;
    uint64_t done = cursor->done, tsc = vt_stretch_tsc(stretch, done);
    struct vt_stretch part = *stretch;

    vt_time_buckets_advance(buckets, &cursor->thread->stack, tsc);
    if (cursor->quiet_runs <= cursor->at.run) {
        uint64_t due_tsc = vt_time_buckets_next_tsc(buckets, tsc, cursor->next_sample);
        size_t run = due_tsc > stretch->end_tsc ? stretch->n_runs : cursor->at.run;

        while (run < stretch->n_runs &&
               vt_stretch_tsc(stretch, done += stretch->runs[run]->n_instructions) < due_tsc)
            run++;
        cursor->quiet_runs = run;
    }
    part.n_runs = cursor->quiet_runs;
    return part;
}

/* So must a run that proves whose the turn is. */
static struct vt_stretch unproven_part(struct vt_vcpu_cursor *cursor, struct vt_stretch part)
{
    if (cursor->unproven_runs <= cursor->at.run)
        cursor->unproven_runs =
            vt_owner_find_proof(&cursor->owner, &cursor->stretch, cursor->at.run);
    part.n_runs = MIN(part.n_runs, cursor->unproven_runs);
    part.is_marked = true;
    return part;
}

/* Whether the next run may have a cache entry, or get one. Looking for one costs more than a walk
 * through a single event. */
static bool may_be_cached(const struct vt_vcpu_cursor *cursor, const struct vt_stretch *stretch)
{
    const struct vt_run *run = stretch->runs[cursor->at.run];

    if (cursor->at.step || cursor->began_turn || !cursor->thread || cursor->gaps.is_open)
        return false;
    return cursor->thread->stack.at.how != VT_STACK_STOPPED &&
           !(stretch->is_marked && run->is_marked && !run->n_instructions);
}

/* Returns false if the cursor must wait. */
static bool take_stretch(struct vt_vcpu_cursor *cursor, const struct vt_stretch *stretch)
{
    const struct vt_selection *selection = cursor->worker->threads.selection;
    bool inside = vt_selection_has_time(selection, stretch->begin_tsc);
    bool straddles = inside ? stretch->end_tsc >= selection->until_tsc
                            : stretch->begin_tsc < selection->since_tsc &&
                                  stretch->end_tsc >= selection->since_tsc;

    if (G_UNLIKELY(cursor->switches.has_erred) &&
        vt_switch_cursor_rejoin(&cursor->switches, stretch))
        lose_thread(cursor, stretch->begin_tsc);
    enter_slice(cursor, stretch->begin_tsc);
    for (; cursor->at.run < stretch->n_runs; cursor->at.run++) {
        bool plain = !straddles && may_be_cached(cursor, stretch);
        bool is_bucketed = cursor->worker->buckets && plain && inside && may_count(cursor);
        bool is_partial = is_bucketed || (plain && cursor->owner.awaits_proof);
        struct vt_stretch part;

        if (G_UNLIKELY(is_partial)) {
            part = is_bucketed ? quiet_part(cursor, stretch) : *stretch;
            part = cursor->owner.awaits_proof ? unproven_part(cursor, part) : part;
        }
        if (plain)
            hurry(cursor, is_partial ? &part : stretch, inside);
        if (cursor->at.run == stretch->n_runs)
            break;

        const struct vt_run *run = stretch->runs[cursor->at.run];
        bool learns = plain && cursor->thread->is_ours && may_be_cached(cursor, stretch) &&
                      (!is_partial || cursor->at.run < part.n_runs);

        if (!(learns ? learn : walk)(cursor, stretch, run))
            return false;
    }
    cursor->at.run = cursor->done = cursor->quiet_runs = cursor->unproven_runs = 0;
    cursor->tsc = MAX(cursor->tsc, stretch->end_tsc);
    if (G_UNLIKELY(cursor->gaps.n_brief))
        vt_decode_gaps_advance(&cursor->gaps, cursor->tsc);
    return true;
}

static void end(struct vt_vcpu_cursor *cursor)
{
    struct vt_stack_worker *worker = cursor->worker;
    const struct vt_interval *window = &cursor->gaps.window;

    if (cursor->thread)
        set_time(cursor, cursor->tsc);
    dismiss_stand_ins(cursor);
    end_turn(cursor, VT_AWAY_SWITCHED_OUT, cursor->tsc);
    vt_decode_gaps_end(&cursor->gaps, worker->threads.capture->info.end_tsc, worker->gaps);
    if (cursor->costs && cursor->gaps.flow_ticks)
        worker->coverage_in_gaps += (double)cursor->gaps.flow_ticks /
                                    (window->end_tsc - window->begin_tsc) /
                                    worker->threads.selection->vcpus->len;
    cursor->ended = true;
}

void vt_vcpu_cursor_run(struct vt_vcpu_cursor *cursor, uint64_t horizon_tsc)
{
    if (cursor->awaited)
        begin_awaited_turn(cursor);
    for (; vt_flow_cursor_stretch(&cursor->at); cursor->at.stretch++) {
        const struct vt_stretch *stretch = &cursor->stretch;

        cursor->stretch = cursor->at.batch->stretches[cursor->at.stretch];
        if (stretch->begin_tsc > cursor->tsc) {
            charge_absence(cursor, VT_AWAY_OUTSIDE, cursor->tsc, stretch->begin_tsc);
            cursor->tsc = stretch->begin_tsc;
        }
        if (cursor->tsc > horizon_tsc || !take_stretch(cursor, stretch))
            return;
    }
    end(cursor);
}
