#include "decoder/analysis/calls/process-trees.h"

/* With fewer threads, their own trees take little more than their processes' would. */
#define MIN_THREADS 64

/* Of all stack workers together, in the live trees and again in the recent ones; each takes 128
 * bytes. The threads themselves use up some of that allowance. */
#define MAX_NODES (3u << 17)
#define MIN_NODES (1u << 16)
#define NODES_FOR_A_THREAD 32

struct vt_process_trees {
    GMutex lock;
    GHashTable *by_process; /* struct vt_tree, by the process's number */

    /* For each of the capture's threads, struct vt_adoption; or NULL. One with no caller says that
     * all are listed from there to the next drop. */
    GArray **adoptions;
    unsigned n_threads;
    bool is_second_pass;
};

struct vt_process_trees *vt_process_trees_new(const struct vt_capture *capture)
{
    struct vt_process_trees *trees = g_new0(struct vt_process_trees, 1);

    g_mutex_init(&trees->lock);
    trees->by_process = g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)vt_tree_free);
    trees->n_threads = capture->threads->len;
    trees->adoptions = g_new0(GArray *, trees->n_threads);
    return trees;
}

void vt_process_trees_free(struct vt_process_trees *trees)
{
    for (unsigned i = 0; i < trees->n_threads; i++)
        g_clear_pointer(&trees->adoptions[i], g_array_unref);
    g_free(trees->adoptions);
    g_hash_table_unref(trees->by_process);
    g_mutex_clear(&trees->lock);
    g_free(trees);
}

static size_t allowed_nodes(const struct vt_threads *threads)
{
    size_t n_threads = MAX(threads->all->len, threads->capture->threads->len);
    size_t used = MIN(n_threads * NODES_FOR_A_THREAD, MAX_NODES - MIN_NODES);

    return (MAX_NODES - used) / threads->n_workers;
}

bool vt_process_trees_are_due(const struct vt_threads *threads)
{
    return threads->all->len > MIN_THREADS && threads->forest.n_new_nodes > allowed_nodes(threads);
}

/* Leaves an empty tree in its place. */
static void move_tree(struct vt_process_trees *trees, struct vt_thread *thread,
                      struct vt_tree **from)
{
    if (!(*from)->n_nodes)
        return;
    /* A frame that did not count for this thread has no say in the kind of the sum's. */
    vt_tree_prune(*from, &thread->own);

    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&trees->lock);
    void *key = GUINT_TO_POINTER(thread->process_number);
    struct vt_tree *sum = g_hash_table_lookup(trees->by_process, key);

    if (sum) {
        size_t n_before = sum->n_nodes;

        vt_tree_merge(sum, &sum->root, &(*from)->root);
        thread->stack.n_nodes_given += sum->n_nodes - n_before;
        vt_tree_clear(*from);
    } else {
        g_hash_table_insert(trees->by_process, key, *from);
        *from = vt_tree_new();
    }
}

static void note_later_callers(struct vt_stack *stack, GArray **adoptions)
{
    struct vt_adoption start = {.n_drops = stack->n_drops, .number = stack->n_adoptions};

    if (stack->adoptions)
        return;
    *adoptions = *adoptions ?: g_array_new(false, false, sizeof start);
    stack->adoptions = g_array_append_val(*adoptions, start);
}

/* Returns false if the first pass has not listed them. */
static bool add_later_callers(struct vt_stack *stack, const GArray *adoptions)
{
    bool is_listed = false;

    for (unsigned i = 0; adoptions && i < adoptions->len; i++) {
        const struct vt_adoption *it = &g_array_index(adoptions, struct vt_adoption, i);

        if (it->n_drops != stack->n_drops)
            continue;
        if (!it->caller)
            is_listed = it->number <= stack->n_adoptions;
        else if (is_listed && it->number >= stack->n_adoptions)
            vt_tree_insert_root(stack->recent, it->caller, it->callee, it->kind);
    }
    return is_listed;
}

static void take_recent(struct vt_process_trees *trees, struct vt_thread *thread,
                        GArray **adoptions)
{
    struct vt_stack *stack = &thread->stack;

    if (!trees->is_second_pass)
        note_later_callers(stack, adoptions);
    else if (!add_later_callers(stack, *adoptions))
        return;
    move_tree(trees, thread, &stack->recent);
}

void vt_process_trees_take(struct vt_process_trees *trees, struct vt_threads *threads)
{
    size_t n_recent = 0;

    for (unsigned i = 0; i < threads->all->len; i++) {
        struct vt_thread *thread = threads->all->pdata[i];

        vt_frames_shrink(&thread->stack);
        move_tree(trees, thread, &thread->stack.results);
        n_recent += thread->stack.recent->n_nodes;
    }
    threads->forest.n_new_nodes = 0;

    /* These can cost a second pass, so they stay for as long as they fit. */
    if (n_recent <= allowed_nodes(threads))
        return;
    for (unsigned i = 0; i < trees->n_threads; i++)
        if (threads->known[i] && threads->known[i]->stack.recent->n_nodes)
            take_recent(trees, threads->known[i], &trees->adoptions[i]);
}

void vt_process_trees_take_last(struct vt_process_trees *trees, struct vt_thread *thread)
{
    move_tree(trees, thread, &thread->tree);
}

static bool has_late_caller(const GArray *adoptions)
{
    for (unsigned i = 0; adoptions && i < adoptions->len; i++)
        if (g_array_index(adoptions, struct vt_adoption, i).caller)
            return true;
    return false;
}

bool vt_process_trees_start_over(struct vt_process_trees *trees)
{
    for (unsigned i = 0; !trees->is_second_pass && i < trees->n_threads; i++)
        trees->is_second_pass = has_late_caller(trees->adoptions[i]);
    if (trees->is_second_pass)
        g_hash_table_remove_all(trees->by_process);
    return trees->is_second_pass;
}

void vt_process_trees_finish(struct vt_process_trees *trees, struct vt_threads *threads)
{
    for (unsigned i = 0; i < threads->all->len; i++) {
        struct vt_thread *thread = threads->all->pdata[i];
        void *sum;

        if (g_hash_table_steal_extended(trees->by_process, GUINT_TO_POINTER(thread->process_number),
                                        NULL, &sum)) {
            vt_tree_free(thread->tree);
            thread->tree = sum;
            vt_tree_finish(sum);
        }
    }
}
