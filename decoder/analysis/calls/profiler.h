#pragma once

/* Turns followed calls into a profile. */

#include "decoder/analysis/calls/threads.h"
#include "decoder/profile/profile.h"

/* A profile of one capture, while it is filled. */
struct vt_profiler {
    struct vt_profile *profile; /* the caller's to free */
    GPtrArray *functions;       /* the profile's copies, by the index of the capture's */
};

/* The profile has the capture's modules, and the columns that its trace can give. */
struct vt_profiler vt_profiler_start(const struct vt_capture *capture);

const struct vt_function *vt_profiler_function(struct vt_profiler *profiler,
                                               const struct vt_function *function);

/* Returns the profile, finished. */
struct vt_profile *vt_profiler_finish(struct vt_profiler *profiler);

/* The profile of threads whose trees are finished. */
struct vt_profile *vt_threads_profile(const struct vt_threads *threads);

/* After vt_calls_follow_processes(): a profile with no stacks, of what each thread did in all. */
struct vt_profile *vt_threads_totals(const struct vt_threads *threads);
