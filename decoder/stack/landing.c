#include "decoder/stack/landing.h"

/* Each stay has a tree of its own, with a copy of the frames beneath it. Past these limits the
 * whole stack is given up. */
#define MAX_STAYS 256
#define MAX_LEVELS 1024

/* A level is a call and the tail calls that it has made. It is known by its last frame. */
struct level {
    struct vt_node *top;
    size_t depth; /* of its first frame */
};

/* The levels, counted from the outermost, between which the flow is. Empty if inner < outer. */
struct range {
    int outer, inner;
};

/* The time from one landing or return to the next, while the stack is in doubt. */
struct stay {
    struct range range;
    const struct vt_node *floor; /* the last frame that is sure to be there */
    bool came_by_return;
};

static const struct level *level_at(const GArray *levels, int index)
{
    return &g_array_index(levels, struct level, index);
}

static struct vt_node *frame_in(const struct level *level, const struct vt_function *function)
{
    struct vt_node *node = level->top;

    while (!vt_function_is_kin(node->function, function))
        if (!vt_node_is_jumped_to(node) || !(node = node->parent))
            return NULL;
    return node;
}

/* Lists the levels since the last trap or unknown callers, the outermost first. Returns the frame
 * beneath them. */
static const struct vt_node *list_levels(const struct vt_stack *stack, GArray *levels)
{
    struct vt_node *node = stack->at.top;
    size_t depth = stack->at.depth;

    for (bool is_trap = false; node->parent && node->function != &vt_unknown_callers && !is_trap &&
                               levels->len < VT_MAX_SEARCH;
         node = node->parent, depth--) {
        struct vt_node *top = node;

        for (; vt_node_is_jumped_to(node); node = node->parent)
            depth--;
        g_array_append_vals(levels, (&(struct level){top, depth}), 1);
        is_trap = vt_node_is_trap(node);
    }

    struct level *all = (void *)levels->data;

    for (unsigned i = 0; i < levels->len / 2; i++) {
        struct level inner = all[i];

        all[i] = all[levels->len - 1 - i];
        all[levels->len - 1 - i] = inner;
    }
    return node;
}

/* A frame that has run its cleanup and passed the exception on is done with. */
static bool has_passed_on(const GArray *levels, int index)
{
    return index + 1 < (int)levels->len &&
           vt_function_has_bounds(level_at(levels, index)->top->function) &&
           vt_node_has_trait(vt_node_returning(level_at(levels, index + 1)->top), VT_TRAIT_RESUMES);
}

static void widen(struct range *range, int index)
{
    range->outer = range->inner < 0 ? index : range->outer;
    range->inner = index;
}

static const struct range empty = {0, -1};

/* Narrows a range to the levels of a function. */
static struct range narrow(const GArray *levels, struct range range,
                           const struct vt_function *function)
{
    struct range found = empty;

    for (int i = MAX(range.outer, 0); i <= range.inner; i++)
        if (frame_in(level_at(levels, i), function) && !has_passed_on(levels, i))
            widen(&found, i);
    return found;
}

/* A frame can only be found out to have gone when another calls setjmp(), so a list may have too
 * many, and never too few. */
void vt_landing_note_setjmp(struct vt_stack *stack)
{
    size_t depth = stack->at.depth;

    vt_frames_spoil(stack);
    if (stack->doubt.frame)
        return;
    for (const struct vt_node *node = stack->at.top; vt_node_is_jumped_to(node);
         node = node->parent)
        depth--;
    stack->jump_buffers =
        stack->jump_buffers
            ?: g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_array_unref);

    GArray *depths = g_hash_table_lookup(stack->jump_buffers, (void *)stack->ip);

    if (!depths)
        g_hash_table_insert(stack->jump_buffers, (void *)stack->ip,
                            depths = g_array_new(false, false, sizeof depth));
    while (depths->len && g_array_index(depths, size_t, depths->len - 1) >= depth)
        g_array_set_size(depths, depths->len - 1);
    g_array_append_val(depths, depth);
}

/* Keeps the levels that have called setjmp() from the place of the landing, if any has. The
 * outermost may have done so before the trace began. */
static struct range narrow_by_setjmp(const struct vt_stack *stack, const GArray *levels,
                                     struct range range, const struct vt_function *function)
{
    const GArray *depths =
        stack->jump_buffers ? g_hash_table_lookup(stack->jump_buffers, (void *)stack->ip) : NULL;
    struct range found = empty;
    unsigned next = 0;

    for (int i = range.outer; depths && i <= range.inner; i++) {
        const struct level *level = level_at(levels, i);

        while (next < depths->len && g_array_index(depths, size_t, next) < level->depth)
            next++;

        bool is_listed = next < depths->len && g_array_index(depths, size_t, next) == level->depth;

        if ((is_listed || (!i && vt_frame_is_inferred(vt_node_returning(level->top)->kind))) &&
            frame_in(level, function))
            widen(&found, i);
    }
    return found.inner < 0 ? range : found;
}

/* What stands for a live frame in another tree. */
static struct vt_node *counterpart(struct vt_tree *tree, const struct vt_node *live)
{
    g_autoptr(GPtrArray) path = vt_node_path(live, NULL);
    struct vt_node *node = &tree->root;

    for (unsigned i = path->len; i-- > 0;) {
        const struct vt_node *frame = path->pdata[i];

        if (frame->kind != VT_FRAME_INNER)
            node = vt_node_find_child(node, frame->function, -1)
                       ?: vt_tree_add_child(tree, node, frame->function, frame->kind);
    }
    return node;
}

/* Moves a stay's frame, with all beneath it, from under the unknown callers into a level. */
static void move(struct vt_tree *tree, struct vt_node *unknown, const struct level *level)
{
    struct vt_node *frame = g_steal_pointer(&unknown->child);
    const struct vt_node *kin = frame_in(level, frame->function), *own = kin;

    while (own->function != frame->function && vt_node_is_jumped_to(own))
        own = own->parent;

    bool is_there = own->function == frame->function;

    frame->kind =
        is_there && !vt_node_is_jumped_to(own) ? VT_FRAME_UNSEEN_CALL : VT_FRAME_UNSEEN_JUMP;
    vt_tree_merge(tree, counterpart(tree, is_there ? own->parent : kin), frame);
}

/* The flow is known to be at level `index`. Each stay was further in than the next, and one that
 * ended with a return was just one level in. */
static void place_stays(const struct vt_doubt *doubt, int index, bool by_return)
{
    bool is_sure = true;

    for (unsigned i = doubt->stays->len; i-- > 0;) {
        const struct stay *stay = &g_array_index(doubt->stays, struct stay, i);
        struct vt_tree *tree = doubt->trees->pdata[i];
        struct vt_node *unknown =
            vt_node_find_child(counterpart(tree, stay->floor), &vt_unknown_callers, -1);

        if (!unknown || !unknown->child)
            return;

        struct range range = narrow(
            doubt->levels, (struct range){MAX(stay->range.outer, index + 1), stay->range.inner},
            unknown->child->function);

        if (range.inner < 0)
            return;
        is_sure = range.outer == range.inner || (is_sure && by_return && range.outer == index + 1);
        if (is_sure)
            move(tree, unknown, level_at(doubt->levels, range.outer));
        index = range.outer;
        by_return = stay->came_by_return;
    }
}

/* Ends the doubt, and opens again the frames that it has cut short and that prove to be there. */
static void settle(struct vt_stack *stack, int index, const struct vt_function *function,
                   bool by_return)
{
    struct vt_doubt *doubt = &stack->doubt;
    const struct vt_node *frame = frame_in(level_at(doubt->levels, index), function);

    vt_frames_collect(stack);
    place_stays(doubt, index, by_return);
    vt_frames_end_doubt(stack);
    if (index <= doubt->floor) {
        vt_frames_pop_to(stack, frame);
        return;
    }
    vt_frames_pop_to(stack, level_at(doubt->levels, doubt->floor)->top);

    g_autoptr(GPtrArray) path = vt_node_path(frame, stack->at.top);

    for (unsigned i = path->len; i-- > 0;) {
        const struct vt_node *node = path->pdata[i];

        vt_frames_push(stack, node->function,
                       node->kind == VT_FRAME_CALL   ? VT_FRAME_UNSEEN_CALL
                       : node->kind == VT_FRAME_JUMP ? VT_FRAME_UNSEEN_JUMP
                                                     : node->kind);
    }
}

static enum vt_landing begin_stay(struct vt_stack *stack, struct range range,
                                  const struct vt_function *function, bool by_return)
{
    struct vt_doubt *doubt = &stack->doubt;

    if (!range.outer || doubt->stays->len == MAX_STAYS)
        return VT_LANDS_IN_DOUBT;

    bool sinks = range.outer <= doubt->floor;

    doubt->floor = MIN(doubt->floor, range.outer - 1);

    struct stay stay = {range, level_at(doubt->levels, doubt->floor)->top, by_return};

    if (sinks)
        vt_frames_cut_to(stack, stay.floor);
    vt_frames_set_aside(stack);
    g_array_append_val(doubt->stays, stay);
    if (sinks)
        vt_frames_push(stack, &vt_unknown_callers, VT_FRAME_UNSEEN_CALL);
    vt_frames_push(stack, function, VT_FRAME_UNSEEN_CALL);
    doubt->frame = stack->at.top;
    return VT_LANDS_ON_TOP;
}

static enum vt_landing begin_doubt(struct vt_stack *stack, GArray *levels, struct range range,
                                   const struct vt_function *function)
{
    struct vt_doubt *doubt = &stack->doubt;

    vt_frames_pop_to(stack, level_at(levels, range.inner)->top);
    if (levels->len > MAX_LEVELS)
        return VT_LANDS_IN_DOUBT;
    vt_frames_end_doubt(stack);
    g_clear_pointer(&doubt->levels, g_array_unref);
    g_clear_pointer(&doubt->stays, g_array_unref);
    doubt->levels = g_array_set_size(g_array_ref(levels), range.inner + 1);
    doubt->stays = g_array_new(false, false, sizeof(struct stay));
    doubt->floor = range.inner;
    return begin_stay(stack, range, function, false);
}

/* `above` is among the `levels` that lie above the unknown callers. */
static enum vt_landing land_in_doubt(struct vt_stack *stack, const GArray *levels,
                                     struct range above, const struct vt_function *function,
                                     enum vt_leap leap)
{
    struct vt_doubt *doubt = &stack->doubt;

    if (!doubt->frame)
        return VT_LANDS_IN_DOUBT;

    struct range last = g_array_index(doubt->stays, struct stay, doubt->stays->len - 1).range;
    bool by_return = leap == VT_LEAP_RETURN && levels->len == 1;
    struct range range = narrow(
        doubt->levels, (struct range){by_return ? last.outer - 1 : 0, last.inner - 1}, function);

    if (above.outer == above.inner && range.inner < 0) {
        vt_frames_pop_to(stack, frame_in(level_at(levels, above.inner), function));
        return VT_LANDS_ON_TOP;
    }
    if (above.inner >= 0)
        return VT_LANDS_IN_DOUBT;
    if (range.inner < 0)
        return VT_LANDS_NOWHERE;
    vt_frames_pop_to(stack, doubt->frame->parent);
    if (range.outer < range.inner)
        return begin_stay(stack, range, function, by_return);
    settle(stack, range.inner, function, by_return);
    return VT_LANDS_ON_TOP;
}

enum vt_landing vt_landing_find(struct vt_stack *stack, const struct vt_function *function,
                                enum vt_leap leap)
{
    g_autoptr(GArray) levels = g_array_new(false, false, sizeof(struct level));
    const struct vt_node *base = list_levels(stack, levels);
    struct range range = narrow(
        levels, (struct range){0, (int)levels->len - 1 - (leap == VT_LEAP_RETURN)}, function);

    if (base->function == &vt_unknown_callers || range.outer < range.inner)
        vt_frames_spoil(stack);
    if (base->function == &vt_unknown_callers)
        return land_in_doubt(stack, levels, range, function, leap);
    if (levels->len == VT_MAX_SEARCH)
        return VT_LANDS_IN_DOUBT;
    if (range.inner < 0)
        return VT_LANDS_NOWHERE;
    if (range.outer < range.inner && leap == VT_LEAP_UNWIND)
        range = narrow_by_setjmp(stack, levels, range, function);
    if (range.outer < range.inner)
        return begin_doubt(stack, levels, range, function);
    vt_frames_pop_to(stack, frame_in(level_at(levels, range.inner), function));
    return VT_LANDS_ON_TOP;
}
