#pragma once

/* Keeps the figures of each open frame, for those who want calls one by one and not as a tree. */

#include "decoder/analysis/calls/threads.h"

struct vt_call_frame {
    const struct vt_node *node;
    int64_t id, parent; /* ids rise from 1, and are the same whenever the flow is followed */
    /* If it proves to have been there all along, the frame that it called, which is closed. */
    int64_t adopted;
    unsigned thread_number; /* threads are counted from 0 as they are met */
    uint64_t begin_tsc;
    uint64_t away_ticks; /* its stack's, at that time */
    uint64_t calls, instructions, self_fine;
    bool is_whole; /* its start was seen; once it is closed, its return too */

    const struct vt_node *inner; /* of a call into its own middle, which gets no frame */
    uint64_t node_calls;         /* the count of those two, when it was last read */
};

/* Hears only of frames in which something counts. They are opened, callers first, as soon as it
 * does. `ran` may be NULL. */
struct vt_frame_listener {
    void (*open)(void *context, const struct vt_stack *stack, const struct vt_call_frame *frame);
    void (*close)(void *context, const struct vt_stack *stack, const struct vt_call_frame *frame);
    void (*ran)(void *context, const struct vt_stack *stack, const struct vt_call_frame *frame,
                uint64_t fine);
    void *context;
};

typedef struct vt_call_frames vt_call_frames;

struct vt_call_frames *vt_call_frames_new(const struct vt_frame_listener *listener);
void vt_call_frames_free(struct vt_call_frames *all);

/* For one vt_calls_follow(). */
struct vt_watcher vt_call_frames_watcher(struct vt_call_frames *all);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(vt_call_frames, vt_call_frames_free)
