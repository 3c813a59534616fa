#include "decoder/analysis/calls/calls.h"

#include "decoder/analysis/calls/cursor-queue.h"
#include "decoder/analysis/calls/turn-table.h"
#include "decoder/analysis/calls/vcpu-cursor.h"
#include "decoder/analysis/no-flow.h"
#include "decoder/analysis/samples/sampled-calls.h"

/* How far one cursor may get ahead of the others unless a watcher minds, so that it stays in cache.
 */
#define LEAD_TICKS 100000000

/* Each stack worker takes 1 KB for every thread, its own or not. */
#define MAX_THREADS_OF_ALL_WORKERS 30000

static void cursor_clear(void *cursor)
{
    g_hash_table_unref(((struct vt_vcpu_cursor *)cursor)->stand_ins);
    vt_flow_cursor_finish(&((struct vt_vcpu_cursor *)cursor)->at);
    g_array_unref(((struct vt_vcpu_cursor *)cursor)->gaps.all);
}

static void add_cursors(struct vt_stack_worker *worker, const GArray *vcpus,
                        const struct vt_turn_table *table)
{
    const struct vt_capture *capture = worker->threads.capture;
    const struct vt_owner_facts *facts = &worker->threads.facts;
    const GArray *selected = worker->threads.selection->vcpus;

    worker->vcpus = g_new0(struct vt_vcpu_costs, selected->len);
    worker->gaps = g_array_new(false, false, sizeof(struct vt_gap));
    worker->cursors = g_array_new(false, false, sizeof(struct vt_vcpu_cursor));
    g_array_set_clear_func(worker->cursors, cursor_clear);
    for (unsigned i = 0, at = 0; i < vcpus->len; i++) {
        struct vt_vcpu_cursor cursor = {
            .worker = worker,
            .index = i,
            .vcpu = g_array_index(vcpus, unsigned, i),
            .switches = vt_switch_cursor_start(capture, table->turns->pdata[i], facts->switch_ip),
            .at = {.consumer = worker->threads.worker, .stream = i},
            .owner = vt_owner_start(facts, table->has_residents[i]),
            .ranks = table->ranks->pdata[i],
            .space = capture->image->shared,
            .stand_ins = g_hash_table_new(NULL, NULL)};

        if (at < selected->len && g_array_index(selected, unsigned, at) == cursor.vcpu)
            cursor.costs = &worker->vcpus[at++];
        cursor.gaps = vt_decode_gaps_start(&worker->threads.capture->info,
                                           worker->threads.selection, cursor.vcpu);
        g_array_append_val(worker->cursors, cursor);
    }
}

/* What a watcher hears is easier to read vCPU by vCPU, where threads allow that. */
static bool is_interleaved(const struct vt_threads *threads)
{
    return threads->capture->threads->len || !threads->forest.is_watched;
}

static void *follow(void *context)
{
    struct vt_stack_worker *worker = context;
    const struct vt_forest *forest = &worker->threads.forest;
    GArray *cursors = worker->cursors;

    for (unsigned i = 0; !is_interleaved(&worker->threads) && i < cursors->len; i++)
        while (!g_array_index(cursors, struct vt_vcpu_cursor, i).ended)
            vt_vcpu_cursor_run(&g_array_index(cursors, struct vt_vcpu_cursor, i), UINT64_MAX);
    vt_cursor_queue_run(cursors,
                        forest->is_watched && !forest->watcher.lets_vcpus_lead ? 0 : LEAD_TICKS);

    for (unsigned i = 0; i < worker->threads.all->len; i++) {
        struct vt_thread *thread = worker->threads.all->pdata[i];

        vt_stack_lose(&thread->stack);
        thread->tree = vt_stack_finish(&thread->stack);
        if (worker->slices)
            vt_slices_close(worker->slices, thread);
        if (worker->process_trees)
            vt_process_trees_take_last(worker->process_trees, thread);
        vt_tree_finish(thread->tree);
    }
    return NULL;
}

/* Gives the first stack worker's threads the trees of another's. */
static void gather(struct vt_calls *calls, struct vt_stack_worker *other)
{
    const GPtrArray *threads = other->threads.all;

    for (unsigned i = 0; i < MIN(threads->len, calls->threads.all->len); i++) {
        struct vt_thread *theirs = threads->pdata[i], *ours = calls->threads.all->pdata[i];
        struct vt_tree *empty = ours->tree;

        if (theirs->is_ours) {
            ours->tree = theirs->tree;
            ours->own = theirs->own;
            theirs->tree = empty;
        }
    }
    for (unsigned i = 0; i < other->threads.selection->vcpus->len; i++) {
        calls->vcpus[i].instructions += other->vcpus[i].instructions;
        calls->vcpus[i].self_fine += other->vcpus[i].self_fine;
    }
    calls->threads.forest.is_cut |= other->threads.forest.is_cut;
    vt_threads_finish(&other->threads);
    g_free(other->vcpus);
}

static void run_workers(struct vt_stack_worker *workers, unsigned count, struct vt_reader *reader)
{
    GThread *threads[VT_MAX_STACK_WORKERS];

    for (unsigned i = 0; i < count; i++) {
        for (unsigned j = 0; j < workers[i].cursors->len; j++)
            g_array_index(workers[i].cursors, struct vt_vcpu_cursor, j).at.reader = reader;
        threads[i] = i ? g_thread_new("vt-follow", follow, &workers[i]) : NULL;
    }
    follow(&workers[0]);
    for (unsigned i = 1; i < count; i++)
        g_thread_join(threads[i]);
}

static unsigned count_workers(const struct vt_capture *capture, unsigned jobs)
{
    unsigned most = MAX_THREADS_OF_ALL_WORKERS / MAX(capture->threads->len, 1);

    return CLAMP(MIN(jobs, most), 1, VT_MAX_STACK_WORKERS);
}

/* What a pass keeps besides the trees. Each may be NULL. */
struct extras {
    const struct vt_watcher *watcher;
    struct vt_slices *slices;
    const struct vt_time_buckets *buckets;
    struct vt_process_trees *process_trees;
    struct vt_calls *first_pass; /* whose functions it takes over */
    bool has_vcpu_buckets;
};

static struct vt_calls *follow_once(struct vt_capture *capture,
                                    const struct vt_selection *selection,
                                    const struct vt_decoding *decoding, struct extras extras,
                                    GError **error)
{
    if (capture->info.sample_hz)
        return vt_sampled_calls_read(capture, selection, extras.slices, error);

    /* A thread's stack on one vCPU depends on what it did on the others. */
    const GArray *vcpus = capture->threads->len ? capture->vcpus : selection->vcpus;
    unsigned count = extras.watcher ? 1 : count_workers(capture, decoding->jobs);
    g_autoptr(vt_turn_table) table = vt_turn_table_read(capture, vcpus, count, error);

    if (!table)
        return NULL;

    g_autoptr(vt_calls) calls = g_new0(struct vt_calls, 1);
    g_autofree struct vt_stack_worker *workers = g_new0(struct vt_stack_worker, count);
    g_autoptr(vt_codebook) book = vt_codebook_new(capture->image, &capture->info.params);

    calls->functions = extras.first_pass ? g_steal_pointer(&extras.first_pass->functions)
                                         : vt_functions_new(capture->image);
    for (unsigned i = 0; i < count; i++) {
        struct vt_threads *threads = &workers[i].threads;

        vt_threads_init(threads, capture, calls->functions, selection, extras.watcher);
        threads->worker = i;
        threads->n_workers = count;
        threads->workers = table->workers;
        workers[i].slices = extras.slices;
        workers[i].buckets = extras.buckets;
        workers[i].process_trees = extras.process_trees;
        workers[i].has_vcpu_buckets = extras.has_vcpu_buckets;
        add_cursors(&workers[i], vcpus, table);
    }

    g_autoptr(vt_no_flow) no_flow = vt_no_flow_new(capture, selection->vcpus);
    struct vt_decoding tapped = vt_no_flow_tap(no_flow, decoding);
    g_autoptr(vt_reader) reader = vt_reader_new(
        capture, book, vcpus, is_interleaved(&workers[0].threads), count, &tapped, error);

    if (reader)
        run_workers(workers, count, reader);
    if (extras.slices)
        vt_slices_finish(extras.slices);
    calls->threads = workers[0].threads;
    calls->vcpus = workers[0].vcpus;
    calls->decode_errors = workers[0].decode_errors;
    calls->gaps = g_array_append_vals(g_array_copy(capture->gaps), workers[0].gaps->data,
                                      workers[0].gaps->len);

    bool is_read = reader && vt_reader_check(reader, error) &&
                   vt_no_flow_add_gaps(no_flow, calls->gaps, error);

    g_autoptr(GArray) recorded = g_array_copy(capture->gaps);
    double most = vt_gaps_settle(recorded, &capture->info, selection);

    /* The time between gaps that are listed as one may lie in a gap of the recording. */
    calls->coverage = vt_gaps_settle(calls->gaps, &capture->info, selection);
    calls->coverage += workers[0].coverage_in_gaps;
    calls->coverage = calls->coverage > most ? most : calls->coverage;
    for (unsigned i = 0; i < count; i++) {
        if (i)
            gather(calls, &workers[i]);
        g_array_unref(workers[i].cursors);
        g_array_unref(workers[i].gaps);
    }
    return is_read ? g_steal_pointer(&calls) : NULL;
}

struct vt_calls *vt_calls_follow(struct vt_capture *capture, const struct vt_selection *selection,
                                 const struct vt_decoding *decoding,
                                 const struct vt_watcher *watcher, GError **error)
{
    return follow_once(capture, selection, decoding, (struct extras){.watcher = watcher}, error);
}

static struct vt_calls *follow_processes(struct vt_capture *capture,
                                         const struct vt_selection *selection,
                                         const struct vt_decoding *decoding, bool has_vcpu_buckets,
                                         GError **error)
{
    if (capture->info.sample_hz)
        return vt_sampled_calls_read(capture, selection, NULL, error);

    g_autoptr(vt_process_trees) trees = vt_process_trees_new(capture);
    struct extras extras = {.process_trees = trees, .has_vcpu_buckets = has_vcpu_buckets};
    struct vt_calls *calls = follow_once(capture, selection, decoding, extras, error);

    if (calls && vt_process_trees_start_over(trees)) {
        struct vt_decoding untapped = *decoding;

        untapped.tap = NULL;
        extras.first_pass = calls;
        calls = follow_once(capture, selection, &untapped, extras, error);
        vt_calls_free(extras.first_pass);
    }
    if (calls)
        vt_process_trees_finish(trees, &calls->threads);
    return calls;
}

struct vt_calls *vt_calls_follow_processes(struct vt_capture *capture,
                                           const struct vt_selection *selection,
                                           const struct vt_decoding *decoding, GError **error)
{
    return follow_processes(capture, selection, decoding, false, error);
}

struct vt_calls *vt_calls_follow_by_vcpu(struct vt_capture *capture,
                                         const struct vt_selection *selection,
                                         const struct vt_decoding *decoding, GError **error)
{
    return follow_processes(capture, selection, decoding, true, error);
}

struct vt_calls *vt_calls_follow_sliced(struct vt_capture *capture,
                                        const struct vt_selection *selection,
                                        const struct vt_decoding *decoding,
                                        const struct vt_watcher *watcher, struct vt_slices *slices,
                                        GError **error)
{
    return follow_once(capture, selection, decoding,
                       (struct extras){.watcher = watcher, .slices = slices}, error);
}

struct vt_calls *vt_calls_follow_bucketed(struct vt_capture *capture,
                                          const struct vt_selection *selection,
                                          const struct vt_decoding *decoding,
                                          const struct vt_time_buckets *buckets, GError **error)
{
    return follow_once(capture, selection, decoding, (struct extras){.buckets = buckets}, error);
}

struct vt_profile *vt_calls_profile(const struct vt_calls *calls)
{
    return calls->samples ? vt_sampled_calls_profile(calls) : vt_threads_profile(&calls->threads);
}

void vt_calls_free(struct vt_calls *calls)
{
    g_clear_pointer(&calls->samples, vt_samples_free);
    vt_threads_finish(&calls->threads);
    g_clear_pointer(&calls->functions, vt_functions_free);
    g_array_unref(calls->gaps);
    g_free(calls->vcpus);
    g_free(calls);
}
