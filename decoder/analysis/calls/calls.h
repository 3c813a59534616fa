#pragma once

/* Follows every thread's calls through a capture. Most reports are views of their profile. */

#include "decoder/analysis/calls/slices.h"
#include "decoder/analysis/calls/time-buckets.h"
#include "decoder/analysis/gaps.h"
#include "decoder/capture/reader.h"

#define VT_CALLS_CUT_WARNING                                                                 \
    "the tree of calls grew too large, so some frames lack their callers. Record a shorter " \
    "window."

struct vt_vcpu_costs {
    uint64_t instructions, self_fine;
};

struct vt_calls {
    struct vt_threads threads; /* their trees are finished */
    struct vt_functions *functions;
    struct vt_vcpu_costs *vcpus; /* in the order of the selection's */
    struct vt_samples *samples;  /* of a sampled capture, whose threads have no trees; or NULL */
    uint64_t decode_errors;
    GArray *gaps;    /* struct vt_gap, by time */
    double coverage; /* NAN if there are gaps and no times */
};

typedef struct vt_calls vt_calls;

/* All of it, but what other sessions have asked for. */
static inline struct vt_selection vt_capture_own_window(const struct vt_capture *capture)
{
    const struct vt_capture_info *info = &capture->info;

    return (struct vt_selection){capture->vcpus, NULL, info->shared ? info->begin_tsc : 0,
                                 info->shared ? info->end_tsc : UINT64_MAX};
}

/* The capture and the selection must outlive the result. A watcher, which may be NULL, finds each
 * stack's struct vt_thread as its owner. It hears of a thread's calls in order; of different
 * vCPUs', in the order of time if the capture knows its threads and it lets no vCPU lead. */
struct vt_calls *vt_calls_follow(struct vt_capture *capture, const struct vt_selection *selection,
                                 const struct vt_decoding *decoding,
                                 const struct vt_watcher *watcher, GError **error);

/* The same with no watcher, for a view that needs no tree of a thread. One thread of each process
 * has the tree of all, which takes far less memory where there are thousands. */
struct vt_calls *vt_calls_follow_processes(struct vt_capture *capture,
                                           const struct vt_selection *selection,
                                           const struct vt_decoding *decoding, GError **error);

/* The same, and gives each node a history with a bucket for each of the selection's vCPUs. */
struct vt_calls *vt_calls_follow_by_vcpu(struct vt_capture *capture,
                                         const struct vt_selection *selection,
                                         const struct vt_decoding *decoding, GError **error);

/* The same as the first, and fills `slices`, which may be NULL. */
struct vt_calls *vt_calls_follow_sliced(struct vt_capture *capture,
                                        const struct vt_selection *selection,
                                        const struct vt_decoding *decoding,
                                        const struct vt_watcher *watcher, struct vt_slices *slices,
                                        GError **error);

/* The same, and gives the nodes of the trees their histories. */
struct vt_calls *vt_calls_follow_bucketed(struct vt_capture *capture,
                                          const struct vt_selection *selection,
                                          const struct vt_decoding *decoding,
                                          const struct vt_time_buckets *buckets, GError **error);
void vt_calls_free(struct vt_calls *calls);

/* The caller frees it. */
struct vt_profile *vt_calls_profile(const struct vt_calls *calls);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(vt_calls, vt_calls_free)
