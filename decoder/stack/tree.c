#include "decoder/stack/tree.h"

const char *vt_frame_kind_name(unsigned kind)
{
    static const char *const names[] = {"call", "trap", "signal", "jump",   "call",
                                        "trap", "jump", "call",   "signal", "interrupt"};

    return names[MIN(kind, VT_FRAME_INTERRUPT)];
}

void vt_tree_clear(struct vt_tree *tree)
{
    g_clear_pointer(&tree->histories, g_ptr_array_unref);
    vt_arena_clear(&tree->arena);
    *tree = (struct vt_tree){0};
}

struct vt_tree *vt_tree_new(void)
{
    return g_aligned_alloc0(1, sizeof(struct vt_tree), _Alignof(struct vt_tree));
}

void vt_tree_free(struct vt_tree *tree)
{
    vt_tree_clear(tree);
    g_aligned_free(tree);
}

struct vt_node *vt_tree_add_child(struct vt_tree *tree, struct vt_node *parent,
                                  const struct vt_function *function, unsigned kind)
{
    struct vt_node *node = vt_arena_take(&tree->arena, sizeof *node, 64);

    *node = (struct vt_node){
        .parent = parent, .sibling = parent->child, .function = function, .kind = kind};
    tree->n_nodes++;
    return parent->child = node;
}

struct vt_node_history *vt_tree_history(struct vt_tree *tree, struct vt_node *node)
{
    if (node->history)
        return node->history;
    node->history =
        vt_arena_take(&tree->arena, sizeof *node->history, _Alignof(struct vt_node_history));
    *node->history = (struct vt_node_history){0};
    tree->histories =
        tree->histories ?: g_ptr_array_new_with_free_func((GDestroyNotify)vt_node_history_clear);
    g_ptr_array_add(tree->histories, node->history);
    return node->history;
}

/* The child that is found moves to the front, where it will soon be looked for again. */
struct vt_node *vt_node_find_child(struct vt_node *parent, const struct vt_function *function,
                                   int kind)
{
    for (struct vt_node **link = &parent->child, *node; (node = *link); link = &node->sibling) {
        vt_node_prefetch(node);
        if (node->function == function && (kind < 0 || node->kind == kind)) {
            *link = node->sibling;
            node->sibling = parent->child;
            return parent->child = node;
        }
    }
    return NULL;
}

struct vt_node *vt_tree_next(const struct vt_node *top, const struct vt_node *node, bool skip,
                             unsigned *depth)
{
    if (node->child && !skip) {
        ++*depth;
        return node->child;
    }
    for (; node != top && !node->sibling; node = node->parent)
        --*depth;
    return node == top ? NULL : node->sibling;
}

GPtrArray *vt_node_path(const struct vt_node *node, const struct vt_node *base)
{
    GPtrArray *path = g_ptr_array_new();

    for (; node != base && node->parent; node = node->parent)
        g_ptr_array_add(path, (void *)node);
    return path;
}

void vt_costs_add(struct vt_costs *sum, const struct vt_costs *more)
{
    sum->calls += more->calls;
    sum->instructions += more->instructions;
    sum->calls_made += more->calls_made;
    sum->self_fine += more->self_fine;
    sum->interrupts_fine += more->interrupts_fine;
    sum->away_ticks += more->away_ticks;
}

static struct vt_node *merge_node(struct vt_tree *tree, struct vt_node *parent,
                                  const struct vt_node *from)
{
    unsigned kind =
        from->kind == VT_FRAME_SIGRETURN ? VT_FRAME_SIGNAL : MIN(from->kind, VT_FRAME_INTERRUPT);
    struct vt_node *node = parent;

    if (from->function && kind != VT_FRAME_INNER) {
        node = vt_node_find_child(parent, from->function, -1)
                   ?: vt_tree_add_child(tree, parent, from->function, kind);
        node->kind = vt_frame_likelier_kind(node->kind, kind);
        node->longest_fine = MAX(node->longest_fine, from->longest_fine);
    }
    if (from->function)
        vt_costs_add(&node->own, &from->own);
    if (G_UNLIKELY(from->history))
        vt_node_history_merge(vt_tree_history(tree, node), from->history);
    return node;
}

/* Empties a node whose costs have been added to `into`. */
static void write_off(struct vt_tree *tree, struct vt_node *into, struct vt_node *node, int bucket)
{
    struct vt_cell cell = {node->own.calls, node->own.instructions, node->own.self_fine};

    if (bucket >= 0 && node->function && !vt_cell_is_empty(&cell))
        vt_node_history_add(vt_tree_history(tree, into), bucket, &cell);
    if (node->history)
        vt_node_history_clear(node->history);
    node->own = (struct vt_costs){0};
    node->longest_fine = node->touched = 0;
}

static void merge(struct vt_tree *tree, struct vt_node *into, const struct vt_node *from,
                  bool collects, int bucket)
{
    size_t capacity = 64;
    g_autofree struct vt_node **path = g_new(struct vt_node *, capacity);
    unsigned depth = 0;

    path[0] = into;
    for (struct vt_node *node = (struct vt_node *)from; node;) {
        bool skip = collects && !node->touched;

        if (depth + 1 == capacity)
            path = g_renew(struct vt_node *, path, capacity *= 2);
        if (!skip)
            path[depth + 1] = merge_node(tree, path[depth], node);
        if (collects && !skip)
            write_off(tree, path[depth + 1], node, bucket);
        node = vt_tree_next(from, node, skip, &depth);
    }
}

void vt_tree_merge(struct vt_tree *tree, struct vt_node *into, const struct vt_node *from)
{
    merge(tree, into, from, false, -1);
}

void vt_tree_collect(struct vt_tree *tree, struct vt_tree *from, int bucket)
{
    merge(tree, &tree->root, &from->root, true, bucket);
}

struct vt_node *vt_tree_insert_root(struct vt_tree *tree, const struct vt_function *caller,
                                    const struct vt_function *callee, enum vt_frame_kind kind)
{
    struct vt_node *root = &tree->root, *below = vt_node_find_child(root, callee, -1);

    /* Finding it has put it first. */
    if (below)
        root->child = g_steal_pointer(&below->sibling);

    struct vt_node *above = vt_node_find_child(root, caller, -1)
                                ?: vt_tree_add_child(tree, root, caller, VT_FRAME_UNSEEN_CALL);

    if (!below)
        return above;
    if (kind == VT_FRAME_TRAP)
        below->kind = vt_frame_is_inferred(below->kind) ? VT_FRAME_UNSEEN_TRAP : VT_FRAME_TRAP;
    if (vt_node_find_child(above, callee, -1)) {
        vt_tree_merge(tree, above, below);
    } else {
        below->parent = above;
        below->sibling = above->child;
        above->child = below;
    }
    return above;
}

static int compare_nodes(const void *left, const void *right)
{
    const struct vt_node *a = *(struct vt_node *const *)left, *b = *(struct vt_node *const *)right;

    if (a->total_instructions != b->total_instructions)
        return a->total_instructions > b->total_instructions ? -1 : 1;
    return vt_function_compare(a->function, b->function);
}

static void finish_node(struct vt_node *node, GPtrArray *children)
{
    node->total_instructions = node->own.instructions;
    node->total_fine = node->own.self_fine + node->own.interrupts_fine;
    node->total_away_ticks = node->own.away_ticks;
    g_ptr_array_set_size(children, 0);
    for (struct vt_node *child = node->child; child; child = child->sibling) {
        node->total_instructions += child->total_instructions;
        node->total_fine += child->total_fine;
        node->total_away_ticks += child->total_away_ticks;
        if (child->total_instructions || child->total_fine || child->total_away_ticks ||
            child->own.calls)
            g_ptr_array_add(children, child);
    }
    if (children->len > 1)
        qsort(children->pdata, children->len, sizeof(void *), compare_nodes);
    node->child = NULL;
    for (unsigned i = children->len; i-- > 0; node->child = children->pdata[i])
        ((struct vt_node *)children->pdata[i])->sibling = node->child;
}

/* Parents come before their children. */
static GPtrArray *list_nodes(struct vt_tree *tree)
{
    GPtrArray *nodes = g_ptr_array_sized_new(tree->n_nodes + 1);
    unsigned depth = 0;

    for (struct vt_node *node = &tree->root; node;
         node = vt_tree_next(&tree->root, node, false, &depth))
        g_ptr_array_add(nodes, node);
    return nodes;
}

static bool is_empty_leaf(const struct vt_node *node)
{
    return !node->child && !node->longest_fine &&
           !memcmp(&node->own, &(struct vt_costs){0}, sizeof node->own);
}

void vt_tree_prune(struct vt_tree *tree, struct vt_costs *sum)
{
    g_autoptr(GPtrArray) nodes = list_nodes(tree);

    for (unsigned i = nodes->len; i-- > 0;) {
        for (struct vt_node **link = &((struct vt_node *)nodes->pdata[i])->child; *link;) {
            vt_costs_add(sum, &(*link)->own);
            if (is_empty_leaf(*link))
                *link = (*link)->sibling;
            else
                link = &(*link)->sibling;
        }
    }
}

void vt_tree_finish(struct vt_tree *tree)
{
    g_autoptr(GPtrArray) nodes = list_nodes(tree);
    g_autoptr(GPtrArray) children = g_ptr_array_new();

    for (unsigned i = nodes->len; i-- > 0;)
        finish_node(nodes->pdata[i], children);
}
