#pragma once

/* A tree of calls: a node for each path from the outermost function. */

#include "decoder/flow/arena.h"
#include "decoder/stack/functions.h"
#include "decoder/stack/history.h"

/* How a frame came to be on its stack. */
enum vt_frame_kind {
    VT_FRAME_CALL,
    VT_FRAME_TRAP,   /* a fault or a system call; or an interrupt, in a kernel with no names */
    VT_FRAME_SIGNAL, /* a handler */
    VT_FRAME_JUMP,   /* a tail call: it returns for the frame beneath it too */
    /* Inferred: the flow was in the function, and we did not see it come there. */
    VT_FRAME_UNSEEN_CALL,
    VT_FRAME_UNSEEN_TRAP,
    VT_FRAME_UNSEEN_JUMP,
    /* These two are only in a stack's live tree. */
    VT_FRAME_INNER,     /* a call into the middle of the caller, as in a retpoline */
    VT_FRAME_SIGRETURN, /* what a handler returns to */
    VT_FRAME_INTERRUPT, /* in a live tree, this or more */
};

const char *vt_frame_kind_name(unsigned kind);

static inline bool vt_frame_is_inferred(unsigned kind)
{
    return kind >= VT_FRAME_UNSEEN_CALL && kind <= VT_FRAME_UNSEEN_JUMP;
}

/* Of two kinds for one node, one that was seen wins. */
static inline unsigned vt_frame_likelier_kind(unsigned a, unsigned b)
{
    if (vt_frame_is_inferred(a) != vt_frame_is_inferred(b))
        return vt_frame_is_inferred(a) ? b : a;
    return MIN(a, b);
}

/* What a function did itself. */
struct vt_costs {
    uint64_t calls, instructions;
    uint64_t calls_made;
    uint64_t self_fine; /* in fine ticks */
    uint64_t interrupts_fine;
    uint64_t away_ticks; /* while its thread was not running in the guest */
};

struct vt_node {

    struct vt_node *parent, *child, *sibling;
    const struct vt_function *function; /* NULL in a root */
    uint8_t kind;
    bool watched;   /* see struct vt_watcher */
    bool touched;   /* it, or a node beneath it, may have costs */
    uint8_t charge; /* where a journal may have it */
    struct vt_costs own;
    uint64_t longest_fine;
    struct vt_node_history *history; /* NULL unless time buckets are kept */

    /* With all beneath it, and the time of interrupts. vt_tree_finish() sets these. */
    uint64_t total_instructions, total_fine, total_away_ticks;
} __attribute__((aligned(32)));

/* One that is all zeros is empty. It must not move once it has nodes. */
struct vt_tree {
    struct vt_node root;
    struct vt_arena arena;
    size_t n_nodes;
    GPtrArray *histories; /* may be NULL */
};

typedef struct vt_tree vt_tree;

void vt_tree_clear(struct vt_tree *tree);

struct vt_tree *vt_tree_new(void);
void vt_tree_free(struct vt_tree *tree);

struct vt_node *vt_tree_add_child(struct vt_tree *tree, struct vt_node *parent,
                                  const struct vt_function *function, unsigned kind);

/* NULL if there is none. A negative `kind` stands for any. */
struct vt_node *vt_node_find_child(struct vt_node *parent, const struct vt_function *function,
                                   int kind);

/* Adds `from` and all beneath it as a child of `into`, or a root's children as its children. Frames
 * of one function become one node. */
void vt_tree_merge(struct vt_tree *tree, struct vt_node *into, const struct vt_node *from);

/* Adds the costs of the touched nodes of `from`, and leaves it with none. Unless `bucket` is
 * negative, they also go into that bucket of the nodes' histories. */
void vt_tree_collect(struct vt_tree *tree, struct vt_tree *from, int bucket);

/* A node's history, which is made if it has none. */
struct vt_node_history *vt_tree_history(struct vt_tree *tree, struct vt_node *node);

/* Moves the outermost frame of `callee` beneath one of `caller`, and returns that. */
struct vt_node *vt_tree_insert_root(struct vt_tree *tree, const struct vt_function *caller,
                                    const struct vt_function *callee, enum vt_frame_kind kind);

static inline bool vt_node_has_trait(const struct vt_node *node, enum vt_trait trait)
{
    return node->function && (node->function->traits & trait);
}

/* Whether a return from the frame above leaves this one's parent too. */
static inline bool vt_node_is_jumped_to(const struct vt_node *node)
{
    return node->kind == VT_FRAME_JUMP || node->kind == VT_FRAME_UNSEEN_JUMP ||
           node->kind == VT_FRAME_INNER;
}

static inline bool vt_node_is_trap(const struct vt_node *node)
{
    return node->kind == VT_FRAME_TRAP || node->kind >= VT_FRAME_INTERRUPT;
}

static inline bool vt_node_has_caller(const struct vt_node *node)
{
    return node->parent && node->parent->parent;
}

/* The frame that the next return leaves. */
static inline struct vt_node *vt_node_returning(struct vt_node *node)
{
    while (vt_node_is_jumped_to(node))
        node = node->parent;
    return node;
}

/* `node` may be NULL. */
static inline void vt_node_prefetch(const struct vt_node *node)
{
    __builtin_prefetch(node);
    __builtin_prefetch((const void *)((uintptr_t)node + 64));
}

static inline void vt_node_touch(struct vt_node *node)
{
    for (; node && !node->touched; node = node->parent)
        node->touched = true;
}

/* Drops the nodes in and beneath which nothing has counted. Adds the costs of all to `sum`. */
void vt_tree_prune(struct vt_tree *tree, struct vt_costs *sum);

/* Works out the totals, drops the nodes that have none, and sorts the rest by their instructions,
 * on which the engines agree. */
void vt_tree_finish(struct vt_tree *tree);

/* Walks all beneath `top`, parents first, with no recursion: a tree can be very deep. Returns the
 * node after `node`, or NULL. `*depth` follows; `skip` leaves out the node's children. */
struct vt_node *vt_tree_next(const struct vt_node *top, const struct vt_node *node, bool skip,
                             unsigned *depth);

/* The frames above `base`, which may be NULL, up to `node`; the innermost first. */
GPtrArray *vt_node_path(const struct vt_node *node, const struct vt_node *base);

void vt_costs_add(struct vt_costs *sum, const struct vt_costs *more);

static inline double vt_fine_ticks(uint64_t fine)
{
    return (double)fine / (1 << VT_FINE_BITS);
}

static inline double vt_node_wall_ticks(const struct vt_node *node)
{
    return vt_fine_ticks(node->total_fine) + node->total_away_ticks;
}

G_DEFINE_AUTOPTR_CLEANUP_FUNC(vt_tree, vt_tree_free)
