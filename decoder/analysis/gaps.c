#include "decoder/analysis/gaps.h"

#include <math.h>

static int compare_times(const void *left, const void *right)
{
    const struct vt_gap *a = left, *b = right;

    return a->begin_tsc < b->begin_tsc ? -1 : a->begin_tsc > b->begin_tsc;
}

/* There is flow between any two that decoding finds, whatever its estimates of their times say. */
static bool is_recorded(const struct vt_gap *gap)
{
    return !g_strv_contains((const char *[]){VT_GAP_NO_CODE, VT_GAP_MISMATCH,
                                             VT_GAP_UNKNOWN_INSTRUCTION, VT_GAP_LOST, NULL},
                            gap->cause);
}

/* Appends one vCPU's gaps to `kept`, and returns the ticks that they cover. */
static uint64_t settle_vcpu(struct vt_gap_range gaps, uint64_t begin, uint64_t end,
                            bool only_events, GArray *kept)
{
    uint64_t covered = 0, reached = begin;
    unsigned first = kept->len;

    for (const struct vt_gap *it = gaps.begin; it < gaps.end; it++) {
        struct vt_gap gap = *it;
        struct vt_gap *last =
            kept->len > first ? &g_array_index(kept, struct vt_gap, kept->len - 1) : NULL;

        if (begin < end && (gap.end_tsc < begin || gap.begin_tsc > end))
            continue;
        gap.begin_tsc = CLAMP(gap.begin_tsc, begin, end);
        gap.end_tsc = CLAMP(gap.end_tsc, gap.begin_tsc, end);
        if (begin < end && last && g_str_equal(last->cause, gap.cause) &&
            gap.begin_tsc <= last->end_tsc && is_recorded(&gap))
            last->end_tsc = MAX(last->end_tsc, gap.end_tsc);
        else
            g_array_append_val(kept, gap);
        if (gap.end_tsc > reached && (only_events || !g_str_equal(gap.cause, VT_GAP_HOST_EVENTS))) {
            covered += gap.end_tsc - MAX(gap.begin_tsc, reached);
            reached = gap.end_tsc;
        }
    }
    return covered;
}

double vt_gaps_settle(GArray *gaps, const struct vt_capture_info *info,
                      const struct vt_selection *selection)
{
    g_autoptr(GArray) kept = g_array_new(false, false, sizeof(struct vt_gap));
    struct vt_interval window = vt_selection_window(selection, info);
    uint64_t begin = window.begin_tsc, end = window.end_tsc;
    g_autoptr(GArray) sorted = vt_gaps_sort_by_vcpu(gaps);
    double covered = 0;

    for (unsigned i = 0; i < selection->vcpus->len; i++)
        covered +=
            settle_vcpu(vt_gaps_of_vcpu(sorted, g_array_index(selection->vcpus, unsigned, i)),
                        begin, end, !vt_capture_has_flow(info), kept);
    g_array_set_size(gaps, 0);
    g_array_append_vals(gaps, kept->data, kept->len);
    g_array_sort(gaps, compare_times);
    if (!gaps->len)
        return 1;
    return begin < end ? 1 - covered / (end - begin) / selection->vcpus->len : NAN;
}
