#include "decoder/stack/frames.h"

/* In the three trees of one stack. Each takes 128 bytes. */
#define MAX_NODES (1u << 21)

#define MAX_AWAY_TICKS (UINT64_MAX >> (VT_FINE_BITS + 1))

static void start_empty(struct vt_stack *stack)
{
    stack->at.top = &stack->live.root;
    stack->at.how = VT_STEP_PLAIN;
    stack->suspended_ip = 0;
}

void vt_stack_init(struct vt_stack *stack, struct vt_forest *forest)
{
    *stack = (struct vt_stack){
        .forest = forest, .recent = vt_tree_new(), .results = vt_tree_new(), .bucket = -1};
    vt_stack_cache_init(&stack->cache, forest->hints);
    start_empty(stack);
}

struct vt_tree *vt_stack_finish(struct vt_stack *stack)
{
    vt_stack_cache_finish(&stack->cache);
    vt_tree_clear(&stack->live);
    vt_tree_free(stack->recent);
    g_free(stack->at.room);
    g_clear_pointer(&stack->jump_buffers, g_hash_table_unref);
    g_clear_pointer(&stack->parked, g_hash_table_unref);
    g_clear_pointer(&stack->doubt.trees, g_ptr_array_unref);
    g_clear_pointer(&stack->doubt.levels, g_array_unref);
    g_clear_pointer(&stack->doubt.stays, g_array_unref);
    return stack->results;
}

/* The watcher, if it is to hear of the top frame. */
static inline const struct vt_watcher *watcher_of(const struct vt_stack *stack)
{
    if (G_LIKELY(!stack->at.top->watched))
        return NULL;
    vt_frames_spoil(stack);
    return &stack->forest->watcher;
}

static inline void pop(struct vt_stack *stack, bool cut_short)
{
    const struct vt_watcher *watcher = watcher_of(stack);
    struct vt_node *node = stack->at.top;

    if (watcher && watcher->leave && node->kind != VT_FRAME_INNER)
        watcher->leave(watcher->context, stack, cut_short);
    if (stack->forest->journal)
        vt_journal_leave(stack->forest->journal, node);
    vt_node_touch(node);
    node->longest_fine = MAX(node->longest_fine, vt_frames_age_fine(stack));
    stack->at.top = node->parent;
    vt_node_prefetch(node->parent->parent);
    vt_node_prefetch(node->sibling);
    stack->at.depth--;
    if (G_UNLIKELY(node->parent->function == &vt_unknown_callers)) {
        vt_frames_spoil(stack);
        stack->doubt.frame = NULL;
    }
}

void vt_frames_cut_to(struct vt_stack *stack, const struct vt_node *node)
{
    while (stack->at.top != node && stack->at.top->parent)
        pop(stack, true);
}

void vt_frames_pop_to(struct vt_stack *stack, const struct vt_node *node)
{
    while (stack->at.top != node && stack->at.top->parent)
        pop(stack, false);
}

static void end_interrupt(struct vt_stack *stack)
{
    const struct vt_interruption *it = &stack->interruptions[--stack->n_interruptions];
    uint64_t away_ticks = stack->away_ticks - it->away_ticks;

    vt_frames_spoil(stack);
    stack->at.top = it->top;
    vt_node_touch(it->top);
    it->top->own.away_ticks += away_ticks;
    it->top->own.interrupts_fine +=
        stack->at.clock_fine - it->clock_fine - (away_ticks << VT_FINE_BITS);
}

void vt_frames_end_interrupt(struct vt_stack *stack)
{
    vt_frames_pop_to(stack, &stack->live.root);
    end_interrupt(stack);
}

void vt_frames_pop_all(struct vt_stack *stack, bool cut_short)
{
    for (;;) {
        while (stack->at.top->parent)
            pop(stack, cut_short);
        if (!stack->n_interruptions)
            return;
        end_interrupt(stack);
    }
}

/* Whether a frame must now go without its callers. */
static bool must_cut(struct vt_stack *stack)
{
    stack->is_full |= stack->live.n_nodes + stack->recent->n_nodes + stack->results->n_nodes +
                          stack->n_nodes_given >=
                      MAX_NODES;
    stack->forest->is_cut |= stack->is_full;
    return stack->is_full;
}

static void collect_into(struct vt_stack *stack, struct vt_tree *tree)
{
    vt_frames_spoil(stack);
    vt_stack_cache_settle(&stack->cache);
    vt_tree_collect(tree, &stack->live, stack->bucket);
}

void vt_frames_collect(struct vt_stack *stack)
{
    const GPtrArray *aside = stack->doubt.trees;

    collect_into(stack, aside ? aside->pdata[aside->len - 1] : stack->recent);
}

static struct vt_node *copy_path(struct vt_tree *tree, const struct vt_node *top)
{
    g_autoptr(GPtrArray) path = vt_node_path(top, NULL);
    struct vt_node *copy = &tree->root;

    for (unsigned i = path->len; i-- > 0;) {
        const struct vt_node *node = path->pdata[i];

        copy = vt_tree_add_child(tree, copy, node->function, node->kind);
        copy->watched = node->watched;
    }
    return copy;
}

void vt_frames_shrink(struct vt_stack *stack)
{
    /* A doubt points to frames that are no longer open. */
    if (!stack->live.root.touched || stack->doubt.frame)
        return;
    vt_frames_end_doubt(stack);
    vt_frames_collect(stack);

    /* The old nodes still lead to the root of `live`, and last until their arena is cleared. */
    struct vt_tree old = stack->live;

    stack->live = (struct vt_tree){0};
    for (unsigned i = 0; i < stack->n_interruptions; i++)
        stack->interruptions[i].top = copy_path(&stack->live, stack->interruptions[i].top);
    stack->at.top = copy_path(&stack->live, stack->at.top);
    vt_tree_clear(&old);
}

void vt_frames_set_aside(struct vt_stack *stack)
{
    vt_frames_collect(stack);
    stack->doubt.trees =
        stack->doubt.trees ?: g_ptr_array_new_with_free_func((GDestroyNotify)vt_tree_free);
    g_ptr_array_add(stack->doubt.trees, vt_tree_new());
}

void vt_frames_end_doubt(struct vt_stack *stack)
{
    g_autoptr(GPtrArray) trees = g_steal_pointer(&stack->doubt.trees);

    for (unsigned i = 0; trees && i < trees->len; i++)
        vt_tree_merge(stack->recent, &stack->recent->root,
                      &((struct vt_tree *)trees->pdata[i])->root);
}

void vt_frames_begin_bucket(struct vt_stack *stack, unsigned bucket)
{
    vt_frames_collect(stack);
    stack->bucket = bucket;
}

void vt_frames_drop(struct vt_stack *stack)
{
    vt_frames_pop_all(stack, true);
    vt_frames_end_doubt(stack);
    /* Where drops are many, most costs need not pass through the recent tree. */
    collect_into(stack, stack->recent->n_nodes || !stack->results->n_nodes ? stack->recent
                                                                           : stack->results);
    stack->n_drops++;
    stack->adoptions = NULL;
    if (stack->results->n_nodes) {
        vt_tree_merge(stack->results, &stack->results->root, &stack->recent->root);
        vt_tree_clear(stack->recent);
    } else {
        struct vt_tree *empty = stack->results;

        stack->results = stack->recent;
        stack->recent = empty;
    }
    g_clear_pointer(&stack->jump_buffers, g_hash_table_unref);
    start_empty(stack);
}

static struct vt_node *add_node(struct vt_stack *stack, const struct vt_function *function,
                                unsigned kind, bool watched)
{
    struct vt_forest *forest = stack->forest;
    struct vt_node *node = vt_tree_add_child(&stack->live, stack->at.top, function, kind);
    const struct vt_watcher *watcher = &forest->watcher;

    forest->n_new_nodes++;
    node->watched = watched || (forest->is_watched &&
                                (!watcher->wants || watcher->wants(watcher->context, function)));

    return node;
}

static void push(struct vt_stack *stack, const struct vt_function *function, unsigned kind,
                 bool watched)
{
    struct vt_node *node = vt_node_find_child(stack->at.top, function, kind);

    if (G_UNLIKELY(!node && stack->at.top->parent && must_cut(stack))) {
        vt_frames_pop_to(stack, &stack->live.root);
        push(stack, function, VT_FRAME_UNSEEN_CALL, false);
        return;
    }
    stack->at.top = node = node ?: add_node(stack, function, kind, watched);
    vt_node_prefetch(node->child);
    vt_node_touch(node);
    if (stack->at.depth == stack->at.capacity)
        vt_position_grow(&stack->at, 8);
    stack->at.entered_fine[stack->at.depth++] = stack->at.clock_fine;
    if (stack->forest->journal)
        vt_journal_enter(stack->forest->journal, node);
}

static void announce(const struct vt_stack *stack, const struct vt_node *past)
{
    const struct vt_watcher *watcher = watcher_of(stack);

    if (watcher && watcher->enter && stack->at.top->kind != VT_FRAME_INNER)
        watcher->enter(watcher->context, stack, past);
}

void vt_frames_push(struct vt_stack *stack, const struct vt_function *function,
                    enum vt_frame_kind kind)
{
    push(stack, function, kind, stack->at.top->watched);
    announce(stack, NULL);
}

void vt_frames_interrupt(struct vt_stack *stack, const struct vt_function *handler)
{
    bool watched = stack->at.top->watched;

    vt_frames_spoil(stack);
    if (stack->n_interruptions == VT_MAX_INTERRUPTIONS) {
        vt_frames_push(stack, handler, VT_FRAME_TRAP);
        return;
    }
    stack->interruptions[stack->n_interruptions] =
        (struct vt_interruption){stack->at.top, stack->at.clock_fine, stack->away_ticks};
    stack->at.top = &stack->live.root;
    /* No node may be on the stack twice, so each level of nesting has its own. */
    push(stack, handler, VT_FRAME_INTERRUPT + 2 * stack->n_interruptions++ + watched, watched);
    announce(stack, NULL);
}

void vt_frames_adopt(struct vt_stack *stack, const struct vt_function *function,
                     enum vt_frame_kind kind)
{
    struct vt_node *base = stack->at.top, *past = NULL;

    while (base->parent && base->parent->parent)
        base = base->parent;

    vt_frames_pop_to(stack, &stack->live.root);
    vt_frames_end_doubt(stack);

    uint64_t entered_fine =
        base->parent ? stack->at.entered_fine[stack->at.depth] : stack->at.clock_fine;
    if (base->parent && !must_cut(stack)) {
        vt_frames_collect(stack);
        past = vt_tree_insert_root(stack->recent, function, base->function, kind);

        struct vt_adoption it = {function, base->function, kind, stack->n_drops,
                                 stack->n_adoptions++};

        if (stack->adoptions)
            g_array_append_val(stack->adoptions, it);
    }
    vt_frames_spoil(stack);
    push(stack, function, VT_FRAME_UNSEEN_CALL, false);
    stack->at.entered_fine[stack->at.depth - 1] = entered_fine;
    announce(stack, past);
}

void vt_frames_count_call(struct vt_stack *stack)
{
    vt_node_touch(stack->at.top);
    stack->at.top->own.calls += stack->counting;
    if (stack->forest->journal)
        vt_journal_charge(stack->forest->journal, stack->at.top, 0, 1, 0);
}

void vt_frames_run(struct vt_stack *stack, unsigned instructions, bool calls, uint64_t pace)
{
    const struct vt_watcher *watcher = watcher_of(stack);
    struct vt_node *node = stack->at.top;

    if (stack->forest->journal)
        vt_journal_charge(stack->forest->journal, node, instructions, 0, calls);
    if (!stack->counting)
        return;
    vt_node_touch(node);
    node->own.instructions += instructions;
    node->own.calls_made += calls;
    node->own.self_fine += instructions * pace;
    stack->at.clock_fine += instructions * pace;
    if (watcher && watcher->ran)
        watcher->ran(watcher->context, stack, instructions, instructions * pace);
}

void vt_frames_away(struct vt_stack *stack, enum vt_absence why, uint64_t begin_tsc,
                    uint64_t end_tsc)
{
    const struct vt_watcher *watcher = watcher_of(stack);
    uint64_t ticks = MIN(end_tsc - begin_tsc, MAX_AWAY_TICKS);

    vt_node_touch(stack->at.top);
    stack->at.top->own.away_ticks += ticks;
    stack->away_ticks += ticks;
    stack->at.clock_fine += ticks << VT_FINE_BITS;
    if (watcher && watcher->away)
        watcher->away(watcher->context, stack, why, begin_tsc, end_tsc);
}
