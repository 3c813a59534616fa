#pragma once

/* Remembers what a run does to a stack, so that each is worked out once.
 *
 * A stack's state is its top node and how the last step left that. A cache entry leads from a
 * state, through a run, to another state. Taking it only counts that it was taken, and at what
 * pace; its nodes are charged when the cache entries are settled. */

#include "decoder/stack/hints.h"
#include "decoder/stack/tree.h"

/* Where a stack is, and its thread's clock, which runs only while it counts. */
struct vt_position {
    struct vt_node *top;
    enum vt_step_kind how;
    uint64_t clock_fine;

    uint64_t *entered_fine; /* for each frame, the outermost first */
    size_t depth, capacity;
    uint64_t *room; /* the allocation: it begins a few frames early, for pops that are not used */
};

/* Makes room for at least that many more frames. */
void vt_position_grow(struct vt_position *position, size_t n_frames);

/* A frame that is entered or left, and after how many of the run's instructions. */
struct vt_stamp {
    uint16_t offset;
    uint16_t charge; /* that of its node */
};

struct vt_charge {
    struct vt_node *node;
    uint16_t instructions;
    uint16_t longest; /* instructions of a call that begins and ends within the run */
    uint16_t calls, calls_made;
};

#define VT_JOURNAL_ENTRIES 127

/* What a run did, while it is being worked out. */
struct vt_journal {
    struct vt_charge charges[VT_JOURNAL_ENTRIES];
    struct vt_stamp pops[VT_JOURNAL_ENTRIES], open[VT_JOURNAL_ENTRIES];
    unsigned n_charges, n_pops, n_open;
    uint32_t done; /* instructions */
    bool spoilt;   /* it depended on more than the state, or did more than a cache entry can */
};

struct vt_stack_cache {
    struct vt_index all;
    struct vt_arena arena, counters;
    struct vt_hints *hints;
    GPtrArray *unsettled; /* the entries that were taken since; may be NULL */
};

void vt_journal_begin(struct vt_journal *journal);
void vt_journal_enter(struct vt_journal *journal, struct vt_node *node);
void vt_journal_leave(struct vt_journal *journal, struct vt_node *node);
void vt_journal_charge(struct vt_journal *journal, struct vt_node *node, unsigned instructions,
                       unsigned calls, unsigned calls_made);

void vt_stack_cache_init(struct vt_stack_cache *cache, struct vt_hints *hints);
void vt_stack_cache_finish(struct vt_stack_cache *cache);

/* Returns the bytes that it took: none if the journal is spoilt. */
size_t vt_stack_cache_add(struct vt_stack_cache *cache, const struct vt_position *from,
                          const struct vt_run *run, const struct vt_position *to,
                          const struct vt_journal *journal);

/* Takes the stretch's runs from `first` on, for as long as they have cache entries. Returns the
 * index of the first that has none, and adds their instructions to `*done`. */
size_t vt_stack_cache_take(struct vt_stack_cache *cache, struct vt_position *position,
                           const struct vt_stretch *stretch, size_t first, bool counting,
                           uint64_t *done);

/* Charges the nodes for the cache entries that were taken. */
void vt_stack_cache_settle(struct vt_stack_cache *cache);

/* Settles them, and frees them. The caller clears the hints. */
void vt_stack_cache_forget(struct vt_stack_cache *cache);
