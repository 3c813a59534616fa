#include "decoder/analysis/round-profile.h"

#include "decoder/analysis/samples/samples.h"
#include "decoder/pt/sieve.h"

static bool is_untraced(const struct vt_gap *gap)
{
    return g_str_equal(gap->cause, VT_GAP_BETWEEN_WINDOWS) ||
           g_str_equal(gap->cause, VT_GAP_BUFFER_FULL) || g_str_equal(gap->cause, VT_GAP_MOVED) ||
           g_str_equal(gap->cause, VT_GAP_SAMPLES_LOST);
}

/* What was traced and could not be decoded is not made up for by the rest. */
static uint64_t traced_ns_of(const struct vt_capture *capture, const GArray *gaps_by_vcpu,
                             struct vt_selection selection, unsigned vcpu)
{
    g_autoptr(GArray) gaps = g_array_new(false, false, sizeof(struct vt_gap));
    g_autoptr(GArray) only = g_array_append_val(g_array_new(false, false, sizeof vcpu), vcpu);
    struct vt_interval window = vt_selection_window(&selection, &capture->info);
    struct vt_gap_range own = vt_gaps_of_vcpu(gaps_by_vcpu, vcpu);

    selection.vcpus = only;
    for (const struct vt_gap *gap = own.begin; gap < own.end; gap++)
        if (is_untraced(gap))
            g_array_append_vals(gaps, gap, 1);
    return vt_profile_count(vt_gaps_settle(gaps, &capture->info, &selection) *
                            vt_capture_ns(&capture->info, window.end_tsc - window.begin_tsc));
}

static void take_gaps(struct vt_round_profile *round, const struct vt_capture_info *info,
                      const GArray *gaps, unsigned first_vcpu)
{
    unsigned n_windows = 1;

    for (unsigned i = 0; i < gaps->len; i++) {
        const struct vt_gap *gap = &g_array_index(gaps, struct vt_gap, i);
        struct vt_round_gap kept = {gap->vcpu, gap->cause, vt_capture_time_ns(info, gap->begin_tsc),
                                    vt_capture_time_ns(info, gap->end_tsc)};

        if (g_str_equal(gap->cause, VT_GAP_BETWEEN_WINDOWS))
            n_windows += gap->vcpu == first_vcpu;
        else
            g_array_append_val(round->gaps, kept);
    }
    round->n_windows = MIN(n_windows, info->windows);
}

/* Node by node, so that a part of the stored profile equals that part decoded alone. */
static void convert_to_ns(struct vt_profile *profile)
{
    for (unsigned i = 0; i < profile->threads->len; i++) {
        struct vt_profile_thread *thread = profile->threads->pdata[i];
        struct vt_profile_node *node = &thread->root;

        for (unsigned depth = 0; (node = vt_profile_next(&thread->root, node, false, &depth));)
            for (int column = 0; column < VT_N_COLUMNS; column++)
                if (vt_columns[column].is_time)
                    node->own[column] = vt_profile_ns(profile, node->own[column]);
    }
    profile->ticks_hz = VT_PROFILE_NS_HZ;
    vt_profile_finish(profile);
}

struct vt_round_profile *vt_round_profile_decode(struct vt_capture *capture,
                                                 const struct vt_selection *selection,
                                                 const struct vt_decoding *decoding,
                                                 struct vt_slices *slices, GError **error)
{
    g_autoptr(vt_calls) calls =
        vt_calls_follow_sliced(capture, selection, decoding, NULL, slices, error);

    if (!calls)
        return NULL;

    struct vt_round_profile *round = vt_round_profile_new(vt_calls_profile(calls));
    /* That a tick has no stack shows only as the samples are read. */
    g_autoptr(GArray) of_samples = calls->samples ? vt_gaps_sort_by_vcpu(calls->gaps) : NULL;

    round->sample_hz = capture->info.sample_hz;
    round->lacks_callers = calls->samples && !vt_samples_have_callers(calls->samples);
    round->is_idle = calls->samples && !calls->samples->stacks->len;
    convert_to_ns(round->profile);
    take_gaps(round, &capture->info, calls->gaps, g_array_index(selection->vcpus, unsigned, 0));
    for (unsigned i = 0; i < selection->vcpus->len; i++) {
        unsigned vcpu = g_array_index(selection->vcpus, unsigned, i);
        struct vt_round_vcpu traced = {
            vcpu, traced_ns_of(capture, of_samples ?: capture->gaps_by_vcpu, *selection, vcpu)};

        g_array_append_val(round->vcpus, traced);
    }
    return round;
}

struct vt_round_profile *vt_round_profile_make(struct vt_capture *capture, GError **error)
{
    struct vt_selection all = {capture->vcpus, NULL, 0, UINT64_MAX};

    if (!capture->vcpus->len)
        return vt_round_profile_new(vt_profile_new(VT_ALL_COLUMNS, VT_PROFILE_NS_HZ));
    return vt_round_profile_decode(capture, &all, &(struct vt_decoding){.engine = VT_ENGINE_FAST},
                                   NULL, error);
}
