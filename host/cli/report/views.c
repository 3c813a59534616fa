#include "host/cli/report/views.h"

#include "decoder/analysis/samples/samples.h"
#include "decoder/profile/filter.h"

/* An estimate's rows are in the order of their shares. */
static GPtrArray *rows_of(const struct vt_views *views, enum vt_grouping grouping)
{
    bool are_totals = grouping == VT_BY_THREAD && views->thread_totals;
    GPtrArray *rows =
        vt_profile_rows_unsorted(are_totals ? views->thread_totals : views->profile, grouping);

    vt_rows_sort(rows, views->estimate ? vt_profile_main_column(views->profile) : VT_COLUMN_TIME);
    return rows;
}

void vt_views_fill(struct vt_views *views, struct vt_profile *profile,
                   const struct vt_estimate *estimate)
{
    views->profile = profile;
    views->estimate = estimate;
    views->functions = rows_of(views, VT_BY_FUNCTION);
    views->groups = views->by == VT_BY_FUNCTION ? NULL : rows_of(views, views->by);
    vt_rows_sum(views->functions, views->sum);
    if (views->tree)
        vt_profile_group(profile, vt_views_tree_grouping(views));
}

void vt_views_clear(struct vt_views *views)
{
    g_clear_pointer(&views->functions, g_ptr_array_unref);
    g_clear_pointer(&views->groups, g_ptr_array_unref);
    g_clear_pointer(&views->thread_totals, vt_profile_free);
}

uint64_t vt_views_samples(const struct vt_views *views, double ticks)
{
    return views->sample_ticks ? vt_profile_count(ticks / views->sample_ticks) : 0;
}

struct vt_share vt_views_sampled_share(const struct vt_views *views, double ticks)
{
    double count = vt_views_samples(views, ticks);
    double all = vt_views_samples(views, views->sum[VT_COLUMN_TIME]);

    return (struct vt_share){count / MAX(all, 1), vt_samples_share_error(count, all)};
}
