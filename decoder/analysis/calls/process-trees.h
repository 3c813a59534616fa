#pragma once

/* Private to calls.c: one tree of calls for all the threads of a process. Costs move into it while
 * the flow is followed, so that memory does not grow with a tree for each of thousands of threads.
 *
 * A return can show who called a thread's outermost frame after costs beneath that frame have
 * moved. Such a late caller is noted, and the flow must be followed a second time. Those costs then
 * get their callers before they move. */

#include "decoder/analysis/calls/threads.h"

typedef struct vt_process_trees vt_process_trees;

struct vt_process_trees *vt_process_trees_new(const struct vt_capture *capture);
void vt_process_trees_free(struct vt_process_trees *trees);

/* Whether a stack worker's threads have grown enough for vt_process_trees_take(). */
bool vt_process_trees_are_due(const struct vt_threads *threads);

/* Leaves a stack worker's threads little more than their open frames. Their caches must be empty.
 * Any stack worker may call this and the next, for its own threads. */
void vt_process_trees_take(struct vt_process_trees *trees, struct vt_threads *threads);

/* Takes the tree of a thread that has ended, and leaves it an empty one. */
void vt_process_trees_take_last(struct vt_process_trees *trees, struct vt_thread *thread);

/* After the first pass: whether a second is needed. If so, the trees are emptied for it. */
bool vt_process_trees_start_over(struct vt_process_trees *trees);

/* Gives each tree, finished, to the first thread of its process. */
void vt_process_trees_finish(struct vt_process_trees *trees, struct vt_threads *threads);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(vt_process_trees, vt_process_trees_free)
