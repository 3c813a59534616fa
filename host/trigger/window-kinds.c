/* The evaluators that decode a window. Their explanations run in a privileged process, and so use
 * only the trigger and the verdict. */

#include "decoder/analysis/slowest.h"
#include "decoder/profile/filter.h"
#include "host/trigger/kinds.h"
#include "host/values.h"

#include <math.h>

/* Each thread can have a call that is cut at either end of the window. */
#define LONGEST_CALLS 256

/* A baseline rests on so many windows, and one with fewer instructions or samples says nothing. */
#define BASELINE_WINDOWS 3
#define MIN_INSTRUCTIONS 100000
#define MIN_SAMPLES 50

static struct vt_calls *follow(struct vt_capture *capture, const struct vt_selection *selection,
                               const struct vt_watcher *watcher, struct vt_trigger_result *verdict,
                               GError **error)
{
    struct vt_calls *calls = vt_calls_follow(
        capture, selection, &(struct vt_decoding){.engine = VT_ENGINE_FAST}, watcher, error);

    verdict->coverage = calls && !isnan(calls->coverage) ? calls->coverage : 0;
    return calls;
}

static struct vt_profile *profile_of(struct vt_capture *capture, struct vt_trigger_result *verdict,
                                     GError **error)
{
    struct vt_selection selection = vt_capture_own_window(capture);
    g_autoptr(vt_calls) calls = follow(capture, &selection, NULL, verdict, error);

    return calls ? vt_calls_profile(calls) : NULL;
}

/* A call that the window cuts is left for a window that holds one whole, unless it is so long that
 * few could. */
bool vt_evaluate_wall(const struct vt_trigger *trigger, struct vt_capture *capture,
                      struct vt_trigger_result *verdict, GError **error)
{
    const struct vt_capture_info *info = &capture->info;
    struct vt_selection selection = vt_capture_own_window(capture);
    __attribute__((cleanup(vt_slowest_finish))) struct vt_slowest slowest = {0};
    struct vt_watcher watcher = vt_slowest_init(&slowest, trigger->functions[0], LONGEST_CALLS);
    g_autoptr(vt_calls) calls = follow(capture, &selection, &watcher, verdict, error);

    verdict->n_seen = slowest.n_calls;
    for (unsigned i = 0; calls && i < slowest.longest->len; i++) {
        const struct vt_call *call = slowest.longest->pdata[i];
        double ns = vt_capture_ns(info, call->wall_ticks);

        if (ns <= MAX(trigger->limit, verdict->value) ||
            (!call->complete && call->wall_ticks < (info->end_tsc - info->begin_tsc) / 2.0))
            continue;
        verdict->has_fired = true;
        verdict->is_at_least = !call->complete;
        verdict->value = ns;
    }
    return calls;
}

char *vt_explain_wall(const struct vt_trigger *trigger, const struct vt_trigger_result *verdict)
{
    return g_strdup_printf("a call of %s took %s%s", trigger->functions[0],
                           verdict->is_at_least ? "at least " : "",
                           vt_format_duration(verdict->value).text);
}

bool vt_evaluate_chain(const struct vt_trigger *trigger, struct vt_capture *capture,
                       struct vt_trigger_result *verdict, GError **error)
{
    g_autoptr(vt_profile) profile = profile_of(capture, verdict, error);

    if (!profile)
        return false;
    vt_profile_keep_under(profile, trigger->functions[0]);
    for (unsigned i = 0; i < profile->threads->len; i++) {
        const struct vt_profile_thread *thread = profile->threads->pdata[i];
        const struct vt_profile_node *root = &thread->root, *node = root;

        for (unsigned depth = 0; (node = vt_profile_next(root, node, false, &depth));) {
            uint64_t calls = MAX(vt_profile_count(node->own[VT_COLUMN_CALLS]), 1);

            if (depth == 1)
                verdict->n_seen += calls;
            else if (vt_function_is_called(node->function, trigger->functions[1]))
                verdict->value += calls;
        }
    }
    verdict->has_fired = verdict->value > 0;
    return true;
}

char *vt_explain_chain(const struct vt_trigger *trigger, const struct vt_trigger_result *verdict)
{
    return g_strdup_printf("%s ran beneath %s, %s time%s", trigger->functions[1],
                           trigger->functions[0], vt_format_count(verdict->value).text,
                           verdict->value == 1 ? "" : "s");
}

bool vt_evaluate_drift(const struct vt_trigger *trigger, struct vt_capture *capture,
                       struct vt_trigger_result *verdict, GError **error)
{
    struct vt_trigger_state *past = &verdict->state;
    g_autoptr(vt_profile) profile = profile_of(capture, verdict, error);
    struct vt_fingerprint fingerprint = {0};

    if (!profile)
        return false;

    uint64_t weight = vt_fingerprint_add_profile(&fingerprint, profile);
    double n_samples =
        capture->info.sample_hz ? weight / vt_capture_sample_ticks(&capture->info) : 0;

    if (capture->info.sample_hz ? !(n_samples >= MIN_SAMPLES) : weight < MIN_INSTRUCTIONS)
        return true;
    if (capture->info.sample_hz) {
        verdict->error =
            vt_baseline_noise(&past->baseline, past->variance, &fingerprint, n_samples);
        past->variance = vt_baseline_variance(past->variance, n_samples);
    }
    verdict->value = vt_baseline_update(&past->baseline, &fingerprint);
    verdict->n_seen = past->n_windows++ >= BASELINE_WINDOWS;
    verdict->has_fired = verdict->n_seen && verdict->value - verdict->error > trigger->limit;
    return true;
}

char *vt_explain_drift(G_GNUC_UNUSED const struct vt_trigger *trigger,
                       const struct vt_trigger_result *verdict)
{
    if (verdict->error)
        return g_strdup_printf("%.0f%% of the samples lay in other functions than in the baseline, "
                               "where chance explains %.0f%%",
                               100 * verdict->value, 100 * verdict->error);
    return g_strdup_printf("%.0f%% of the instructions lay in other functions than in the baseline",
                           100 * verdict->value);
}
