#include "host/fleet/client/outliers.h"

#include <math.h>

/* How far beyond the usual distance an outlier is: in median deviations, and at least. */
#define DEVIATIONS 8
static const double least_excess[VT_N_ASPECTS] = {[VT_ASPECT_CODE] = 0.05, [VT_ASPECT_TIME] = 0.15};

/* Within so many median deviations of its median, a share is usual: 4 sigma of a normal one. */
#define BAND 6

#define LEAST_REASON 0.01

/* A share of samples is usual within so many of its standard deviations more. */
#define SAMPLING_DEVIATIONS 3

struct share {
    unsigned index;
    double value;
};

/* Those of one aspect that can be compared. */
struct peer_group {
    enum vt_aspect aspect;
    unsigned n_indices;
    GPtrArray *samples;
    GPtrArray *shares; /* for each sample, an array of struct share */
    double *usual, *band;
    GArray *common; /* unsigned: the indices whose usual share is not 0 */
};

static int compare_numbers(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* Of these, and of as many zeros as make them `count`. It sorts them. */
static double median(GArray *numbers, unsigned count)
{
    unsigned n_zeros = count - numbers->len, middles[] = {(count - 1) / 2, count / 2};
    double sum = 0;

    g_array_sort(numbers, compare_numbers);
    for (size_t i = 0; i < G_N_ELEMENTS(middles); i++)
        sum += middles[i] < n_zeros ? 0 : g_array_index(numbers, double, middles[i] - n_zeros);
    return sum / 2;
}

/* It overwrites them. */
static double median_deviation(GArray *numbers, double middle)
{
    for (unsigned i = 0; i < numbers->len; i++)
        g_array_index(numbers, double, i) = fabs(g_array_index(numbers, double, i) - middle);
    return median(numbers, numbers->len);
}

static double cost_of(const struct vt_replica_summary *sample)
{
    return sample->is_sampled ? sample->self_ns : sample->instructions;
}

/* A replica whose policy shows only its kernel does not differ by that, nor one by its method. The
 * caller frees it. */
static char *kind_of(const struct vt_replica_summary *sample)
{
    return g_strdup_printf("%d %s", sample->is_sampled,
                           vt_json_get_text(sample->facts, "scope") ?: "");
}

static char *usual_kind(const GPtrArray *samples)
{
    g_autoptr(GHashTable) counts = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    const struct vt_replica_summary *usual = NULL;
    unsigned most = 0;

    for (unsigned i = 0; i < samples->len; i++) {
        const struct vt_replica_summary *sample = samples->pdata[i];
        char *kind = kind_of(sample);
        unsigned count = GPOINTER_TO_UINT(g_hash_table_lookup(counts, kind)) + !!cost_of(sample);

        g_hash_table_insert(counts, kind, GUINT_TO_POINTER(count));
        usual = count > most ? sample : usual;
        most = MAX(most, count);
    }
    return usual ? kind_of(usual) : NULL;
}

static GArray *shares_of(const struct vt_replica_summary *sample, enum vt_aspect aspect)
{
    GArray *shares = g_array_new(false, false, sizeof(struct share));

    for (unsigned i = 0; aspect == VT_ASPECT_TIME && i < VT_N_TIMES; i++)
        g_array_append_vals(shares, &(struct share){i, sample->time[i]}, 1);
    for (unsigned i = 0; aspect == VT_ASPECT_CODE && i < sample->parts->len; i++) {
        const struct vt_function_cost *part =
            &g_array_index(sample->parts, struct vt_function_cost, i);
        struct share share = {part->function,
                              (sample->is_sampled ? part->self_ns : part->instructions) /
                                  cost_of(sample)};

        g_array_append_val(shares, share);
    }
    return shares;
}

/* A median above 0 has at least half of all in the column. */
static double find_band(GArray *column, unsigned count, double usual)
{
    while (usual && column->len < count)
        g_array_append_vals(column, &(double){0}, 1);
    return usual ? BAND * median_deviation(column, usual) : 0;
}

static void find_usual(struct peer_group *group)
{
    g_autofree GArray **columns = g_new0(GArray *, group->n_indices + 1);

    for (unsigned i = 0; i < group->shares->len; i++) {
        const GArray *shares = group->shares->pdata[i];

        for (unsigned j = 0; j < shares->len; j++) {
            const struct share *share = &g_array_index(shares, struct share, j);

            if (!columns[share->index])
                columns[share->index] = g_array_new(false, false, sizeof(double));
            g_array_append_val(columns[share->index], share->value);
        }
    }
    for (unsigned i = 0; i < group->n_indices; i++) {
        g_autoptr(GArray) column = columns[i];

        if (!column)
            continue;
        group->usual[i] = median(column, group->samples->len);
        group->band[i] = find_band(column, group->samples->len, group->usual[i]);
        if (group->usual[i])
            g_array_append_val(group->common, i);
    }
}

/* How far a replica's share is beyond its band, with a sign. The band is wider for few samples. */
static double beyond(const struct peer_group *group, const struct vt_replica_summary *sample,
                     unsigned index, double share)
{
    double usual = group->usual[index], difference = share - usual, band = group->band[index];

    if (group->aspect == VT_ASPECT_CODE && sample->is_sampled) {
        double count = fmax(sample->n_ticks, 1);

        band += SAMPLING_DEVIATIONS * sqrt(fmax(usual * (1 - usual), 1 / count) / count);
    }
    return copysign(fmax(fabs(difference) - band, 0), difference);
}

static double distance_of(const struct peer_group *group, unsigned place)
{
    const struct vt_replica_summary *sample = group->samples->pdata[place];
    const GArray *shares = group->shares->pdata[place];
    double surplus = 0, lack = 0;

    for (unsigned i = 0; i < group->common->len; i++)
        lack -= beyond(group, sample, g_array_index(group->common, unsigned, i), 0);
    for (unsigned i = 0; i < shares->len; i++) {
        const struct share *share = &g_array_index(shares, struct share, i);
        double excess = beyond(group, sample, share->index, share->value);

        surplus += fmax(excess, 0);
        lack += fmax(-excess, 0) + beyond(group, sample, share->index, 0);
    }
    return fmax(surplus, lack);
}

/* The largest differences, either way. */
static void explain(struct vt_outlier *outlier, const struct peer_group *group,
                    const GArray *shares)
{
    g_autofree double *own = g_new0(double, group->n_indices + 1);

    for (unsigned i = 0; i < shares->len; i++)
        own[g_array_index(shares, struct share, i).index] =
            g_array_index(shares, struct share, i).value;
    while (outlier->n_reasons < VT_OUTLIER_REASONS) {
        unsigned best = 0;

        for (unsigned i = 1; i < group->n_indices; i++)
            if (fabs(beyond(group, outlier->sample, i, own[i])) >
                fabs(beyond(group, outlier->sample, best, own[best])))
                best = i;
        if (fabs(beyond(group, outlier->sample, best, own[best])) < LEAST_REASON)
            break;
        outlier->reasons[outlier->n_reasons++] =
            (struct vt_reason){best, own[best], group->usual[best]};
        own[best] = group->usual[best];
    }
}

static void find_outliers(const struct peer_group *group, GArray *outliers)
{
    unsigned count = group->samples->len;
    g_autoptr(GArray) numbers = g_array_new(false, false, sizeof(double));

    for (unsigned i = 0; i < count; i++)
        g_array_append_vals(numbers, &(double){distance_of(group, i)}, 1);

    double usual = median(numbers, count);
    double excess =
        fmax(least_excess[group->aspect], DEVIATIONS * median_deviation(numbers, usual));

    for (unsigned i = 0; i < count; i++) {
        struct vt_outlier outlier = {.sample = group->samples->pdata[i],
                                     .aspect = group->aspect,
                                     .distance = distance_of(group, i),
                                     .usual_distance = usual};

        if (outlier.distance <= usual + excess)
            continue;
        explain(&outlier, group, group->shares->pdata[i]);
        g_array_append_val(outliers, outlier);
    }
}

static void look_at(const struct vt_fleet_profile *merged, enum vt_aspect aspect, GArray *outliers)
{
    unsigned n_indices = aspect == VT_ASPECT_CODE ? merged->n_samples->len : VT_N_TIMES;
    g_autofree char *usual_of_code = usual_kind(merged->samples);
    g_autoptr(GArray) common = g_array_new(false, false, sizeof(unsigned));
    g_autoptr(GPtrArray) samples = g_ptr_array_new();
    g_autoptr(GPtrArray) shares = g_ptr_array_new_with_free_func((GDestroyNotify)g_array_unref);
    g_autofree double *usual = g_new0(double, n_indices + 1);
    g_autofree double *band = g_new0(double, n_indices + 1);
    struct peer_group group = {aspect, n_indices, samples, shares, usual, band, common};

    for (unsigned i = 0; i < merged->samples->len; i++) {
        struct vt_replica_summary *sample = merged->samples->pdata[i];
        g_autofree char *kind = kind_of(sample);

        if (aspect == VT_ASPECT_TIME ? !sample->has_time
                                     : !cost_of(sample) || g_strcmp0(usual_of_code, kind) != 0)
            continue;
        g_ptr_array_add(samples, sample);
        g_ptr_array_add(shares, shares_of(sample, aspect));
    }
    if (samples->len < VT_OUTLIERS_MIN_SAMPLES)
        return;
    find_usual(&group);
    find_outliers(&group, outliers);
}

static int compare_outliers(const void *a, const void *b)
{
    return compare_numbers(&((const struct vt_outlier *)b)->distance,
                           &((const struct vt_outlier *)a)->distance);
}

GArray *vt_outliers_find(const struct vt_fleet_profile *merged)
{
    GArray *outliers = g_array_new(false, false, sizeof(struct vt_outlier));

    for (int aspect = 0; aspect < VT_N_ASPECTS; aspect++)
        look_at(merged, aspect, outliers);
    g_array_sort(outliers, compare_outliers);
    return outliers;
}
