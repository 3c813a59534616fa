#pragma once

/* What each function did in each of some equal parts of the selected time, from one pass. */

#include "decoder/analysis/calls/threads.h"

#define VT_MAX_SLICES 16

struct vt_slice_costs {
    uint64_t calls, instructions, self_fine;
};

struct vt_slices {
    unsigned count;
    uint64_t begin_tsc, each_ticks;
    GHashTable *costs; /* for each struct vt_function, `count` struct vt_slice_costs */
    GMutex lock;
};

typedef struct vt_slices vt_slices;

/* For vt_calls_follow_sliced(). A capture with no times has one slice. */
struct vt_slices *vt_slices_new(const struct vt_capture_info *info,
                                const struct vt_selection *selection, unsigned count);
void vt_slices_free(struct vt_slices *slices);

/* What the thread does from now on belongs to the slice of that time. Any follower may call these
 * two, for its own threads. */
void vt_slices_advance(struct vt_slices *slices, struct vt_thread *thread, uint64_t tsc);

/* Takes the rest, once the thread has its tree. */
void vt_slices_close(struct vt_slices *slices, const struct vt_thread *thread);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(vt_slices, vt_slices_free)
