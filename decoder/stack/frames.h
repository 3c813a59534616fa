#pragma once

/* A thread's stack of frames, as a place in a tree, and the accounts of entering and leaving them.
 * stack.c decides which are entered and left.
 *
 * The live tree only grows, so that its cache entries stay true. Its outermost frames are merely
 * those that we know of. When a return shows who called one, or a gap ends it, the costs so far
 * move to another tree, which can be reshaped.
 *
 * An interrupt can come anywhere, and a copy of its calls beneath every frame would soon outgrow
 * all else. So it starts at the root, and the frame that it interrupted is charged only its time.
 */

#include "decoder/stack/stack-cache.h"

struct vt_stack;

enum vt_absence {
    VT_AWAY_OUTSIDE,   /* its vCPU was out of the guest, or out of the address filter */
    VT_AWAY_PREEMPTED, /* the guest ran another thread instead */
    VT_AWAY_BLOCKED,
    VT_AWAY_SWITCHED_OUT, /* one of those two */
};

/* Sees each frame of some functions, and all beneath them, at the price of their cache entries. It
 * hears also of what does not count. Any member may be NULL. */
struct vt_watcher {
    bool (*wants)(void *context, const struct vt_function *function); /* NULL wants all */
    /* The top frame has just been entered, or is about to be left. One that proves to have been
     * there all along has a `past`, with its costs so far. */
    void (*enter)(void *context, const struct vt_stack *stack, const struct vt_node *past);
    void (*leave)(void *context, const struct vt_stack *stack, bool cut_short);
    /* A call within code that has no name, which gets no frame. */
    void (*call_within)(void *context, const struct vt_stack *stack);
    void (*ran)(void *context, const struct vt_stack *stack, unsigned instructions, uint64_t fine);
    void (*away)(void *context, const struct vt_stack *stack, enum vt_absence why,
                 uint64_t begin_tsc, uint64_t end_tsc);
    void *context;
    /* It needs only each thread and each vCPU in order, which is faster where vCPUs are many. */
    bool lets_vcpus_lead;
};

/* What all the stacks of a capture share. */
struct vt_forest {
    struct vt_functions *functions;
    struct vt_watcher watcher;
    bool is_watched;
    bool is_cut;        /* a stack has had too many nodes, so some frames lack their callers */
    size_t n_new_nodes; /* in the live trees, since the caller last zeroed this */
    struct vt_hints *hints;
    struct vt_journal *journal; /* while a run is being worked out */
};

#define VT_MAX_INTERRUPTIONS 4

struct vt_interruption {
    struct vt_node *top;
    uint64_t clock_fine, away_ticks;
};

/* How far down the stack a frame is looked for. */
#define VT_MAX_SEARCH 4096

/* While it is not known in which frame the flow has landed: see landing.h. */
struct vt_doubt {
    const struct vt_node *frame; /* the one above the unknown callers; NULL once it is left */
    GPtrArray *trees;            /* the costs since then, which may yet move; may be NULL */
    GArray *levels, *stays;      /* landing.c's; may be NULL */
    int floor;
};

/* What vt_frames_adopt() did to the recent tree. */
struct vt_adoption {
    const struct vt_function *caller, *callee;
    enum vt_frame_kind kind;
    uint32_t n_drops, number; /* how many drops and adoptions the stack had had */
};

struct vt_stack {
    struct vt_position at;
    struct vt_forest *forest;
    struct vt_tree *recent; /* the costs since the frames were last dropped */
    struct vt_tree live;
    struct vt_tree *results; /* all before the recent ones */
    struct vt_stack_cache cache;
    uint64_t away_ticks;
    struct vt_interruption interruptions[VT_MAX_INTERRUPTIONS];
    unsigned n_interruptions;
    int bucket;               /* of the histories, for the costs in the live tree; -1 for none */
    GHashTable *jump_buffers; /* depths of frames, by the address that setjmp() returned to */
    struct vt_doubt doubt;
    GHashTable *parked; /* how many threads have stopped at each address and not been seen again */
    uint64_t suspended_ip;
    struct {
        struct vt_piece to; /* of no function if nothing is put off */
        enum vt_step_kind how;
    } put_off; /* the branch that led to `suspended_ip` */
    uint32_t n_drops, n_adoptions;
    GArray *adoptions;    /* if the caller sets it, it gets each one up to the next drop */
    size_t n_nodes_given; /* by which the caller's own tree has grown from this stack's */
    bool is_full;

    /* The caller keeps these up to date. */
    bool counting;
    /* It is shared by threads whose switches are not traced, and one that stops here may go on with
     * another stack. */
    bool is_per_vcpu;
    bool is_narrow; /* one function is traced, so threads switch in its calls too */
    unsigned vcpu;
    uint64_t tsc, ip;
    void *owner;
};

void vt_stack_init(struct vt_stack *stack, struct vt_forest *forest);

/* Returns the results, which the caller frees. */
struct vt_tree *vt_stack_finish(struct vt_stack *stack);

/* Ends every frame, since what comes next is not known, and adds them to the results. */
void vt_frames_drop(struct vt_stack *stack);

/* Moves the costs out of the live tree, which keeps its shape and its cache entries. */
void vt_frames_collect(struct vt_stack *stack);

/* Collects the costs, and leaves the live tree only its open frames. The cache must be empty. */
void vt_frames_shrink(struct vt_stack *stack);

/* The costs from now on go to one more tree of the doubt's, until that ends. */
void vt_frames_set_aside(struct vt_stack *stack);
void vt_frames_end_doubt(struct vt_stack *stack);

/* The costs from now on belong to this bucket. */
void vt_frames_begin_bucket(struct vt_stack *stack, unsigned bucket);

void vt_frames_push(struct vt_stack *stack, const struct vt_function *function,
                    enum vt_frame_kind kind);

void vt_frames_interrupt(struct vt_stack *stack, const struct vt_function *handler);
void vt_frames_end_interrupt(struct vt_stack *stack);

void vt_frames_pop_all(struct vt_stack *stack, bool cut_short);

/* Leaves the frames above `node`. */
void vt_frames_pop_to(struct vt_stack *stack, const struct vt_node *node);

/* The same, for frames that were not seen to end. */
void vt_frames_cut_to(struct vt_stack *stack, const struct vt_node *node);

/* Leaves every frame. They prove to have been entered, in this way, from `function`. */
void vt_frames_adopt(struct vt_stack *stack, const struct vt_function *function,
                     enum vt_frame_kind kind);

/* Each charges the top frame. */
void vt_frames_count_call(struct vt_stack *stack);
void vt_frames_run(struct vt_stack *stack, unsigned instructions, bool calls, uint64_t pace);
void vt_frames_away(struct vt_stack *stack, enum vt_absence why, uint64_t begin_tsc,
                    uint64_t end_tsc);

/* For how long the top frame has been open, by its thread's clock. */
static inline uint64_t vt_frames_age_fine(const struct vt_stack *stack)
{
    return stack->at.clock_fine - stack->at.entered_fine[stack->at.depth - 1];
}

/* What happens now depends on more than the state, so this run can have no cache entry. */
static inline void vt_frames_spoil(const struct vt_stack *stack)
{
    if (stack->forest->journal)
        stack->forest->journal->spoilt = true;
}
