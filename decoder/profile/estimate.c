#include "decoder/profile/estimate.h"

#include "decoder/analysis/samples/samples.h"

#include <math.h>

/* Fewer samples say too little by how they differ. */
#define ENOUGH_SAMPLES 4
#define Z 1.96

/* Shares are of the first of these that all samples have, which is known only at the end. */
static const enum vt_column weights[] = {VT_COLUMN_INSTRUCTIONS, VT_COLUMN_TIME};

#define N_WEIGHTS G_N_ELEMENTS(weights)
#define BY_TIME 1

/* Sums over the samples of a row's weight: plain, squared, and times the whole sample's. */
struct moments {
    double sum, squares, products;
};

struct row_moments {
    struct vt_row_key key;
    double n_ticks;
    struct moments by_weight[N_WEIGHTS];
    double in_hand[N_WEIGHTS]; /* of the sample that is being added */
};

struct vt_estimate {
    struct vt_merge *merge;
    GHashTable *rows[VT_N_GROUPINGS]; /* struct row_moments; NULL if they are not wanted */
    struct moments whole[VT_N_GROUPINGS][N_WEIGHTS];
    unsigned n_samples, n_windows;

    /* Sums of the squares of the times that each tick stands for, and each window of PT. */
    double n_ticks, tick_squares, window_squares;
};

struct vt_estimate *vt_estimate_new(unsigned groupings)
{
    struct vt_estimate *estimate = g_new0(struct vt_estimate, 1);

    estimate->merge =
        vt_merge_new(groupings & 1u << VT_BY_VCPU ? VT_MERGE_VCPUS : VT_MERGE_THREADS);
    for (int i = 0; i < VT_N_GROUPINGS; i++)
        if (groupings & 1u << i)
            estimate->rows[i] =
                g_hash_table_new_full(vt_row_key_hash, vt_row_key_equal, g_free, NULL);
    return estimate;
}

void vt_estimate_free(struct vt_estimate *estimate)
{
    for (int i = 0; i < VT_N_GROUPINGS; i++)
        g_clear_pointer(&estimate->rows[i], g_hash_table_unref);
    vt_merge_free(estimate->merge);
    g_free(estimate);
}

static struct row_moments *moments_of(GHashTable *rows, struct vt_row_key key)
{
    struct row_moments *moments = g_hash_table_lookup(rows, &key);

    if (!moments) {
        moments = g_new0(struct row_moments, 1);
        moments->key = key;
        g_hash_table_add(rows, moments);
    }
    return moments;
}

static void add_moments(struct moments *moments, double value, double whole)
{
    moments->sum += value;
    moments->squares += value * value;
    moments->products += value * whole;
}

/* Several rows of a sample can be one row of the estimate. */
static void add_rows(struct vt_estimate *estimate, enum vt_grouping grouping,
                     const struct vt_profile *sample, double scale, double ticks_per_ns)
{
    g_autoptr(GPtrArray) rows = vt_profile_rows_unsorted(sample, grouping);
    g_autofree struct row_moments **found = g_new(struct row_moments *, rows->len);
    const struct vt_profile_thread *thread = NULL, *merged = NULL;
    double whole[N_WEIGHTS] = {0};

    for (unsigned i = 0; i < rows->len; i++) {
        const struct vt_row *row = rows->pdata[i];

        if (row->thread != thread)
            merged = vt_merge_thread(estimate->merge, thread = row->thread);
        found[i] = moments_of(
            estimate->rows[grouping],
            vt_row_key_of(grouping, merged, vt_merge_function(estimate->merge, row->function)));
        found[i]->n_ticks +=
            ticks_per_ns * vt_profile_factor(sample, VT_COLUMN_TIME) * row->own[VT_COLUMN_TIME];
        for (size_t j = 0; j < N_WEIGHTS; j++) {
            double value = scale * vt_profile_factor(sample, weights[j]) * row->own[weights[j]];

            found[i]->in_hand[j] += value;
            whole[j] += value;
        }
    }
    for (size_t j = 0; j < N_WEIGHTS; j++) {
        add_moments(&estimate->whole[grouping][j], whole[j], whole[j]);
        for (unsigned i = 0; i < rows->len; i++) {
            add_moments(&found[i]->by_weight[j], found[i]->in_hand[j], whole[j]);
            found[i]->in_hand[j] = 0;
        }
    }
}

/* Returns its scaled time in nanoseconds, if the errors of functions are wanted. */
static double add(struct vt_estimate *estimate, const struct vt_profile *sample, double scale,
                  double ticks_per_ns)
{
    double *sum_ns = &estimate->whole[VT_BY_FUNCTION][BY_TIME].sum, before_ns = *sum_ns;

    vt_merge_add(estimate->merge, sample, scale);
    for (int i = 0; i < VT_N_GROUPINGS; i++)
        if (estimate->rows[i])
            add_rows(estimate, i, sample, scale, ticks_per_ns);
    estimate->n_samples++;
    return *sum_ns - before_ns;
}

void vt_estimate_add(struct vt_estimate *estimate, const struct vt_profile *sample, double scale,
                     unsigned n_windows)
{
    double scaled_ns = add(estimate, sample, scale, 0);

    estimate->n_windows += n_windows;
    estimate->window_squares += scaled_ns * scaled_ns / MAX(n_windows, 1);
}

void vt_estimate_add_sampled(struct vt_estimate *estimate, const struct vt_profile *sample,
                             double scale, uint64_t rate_hz)
{
    g_autoptr(GPtrArray) rows = vt_profile_rows_unsorted(sample, VT_BY_PROCESS);
    double sum[VT_N_COLUMNS], each_ns = 1e9 / rate_hz;

    add(estimate, sample, scale, 1 / each_ns);
    vt_rows_sum(rows, sum);

    double n_ticks = vt_profile_factor(sample, VT_COLUMN_TIME) * sum[VT_COLUMN_TIME] / each_ns;

    estimate->n_ticks += n_ticks;
    estimate->tick_squares += n_ticks * pow(scale * each_ns, 2);
}

struct vt_profile *vt_estimate_finish(struct vt_estimate *estimate)
{
    vt_profile_finish(estimate->merge->sum);
    vt_profile_round(estimate->merge->sum);
    return estimate->merge->sum;
}

bool vt_estimate_has_joined_processes(const struct vt_estimate *estimate)
{
    return estimate->merge->has_joined_processes;
}

/* Of Student's distribution, at 97.5%: good to 1% from three degrees on. */
static double t_quantile(double freedom)
{
    return Z + 2.37 / freedom + 3.8 / (freedom * freedom);
}

/* Ticks that stand for unequal times say as much as fewer equal ones would (Kish). */
static double error_of_draws(double share, double whole_ns, double squares)
{
    double count = whole_ns * whole_ns / squares;

    return vt_samples_share_error(share * count, count);
}

/* The variance of a ratio, from how the samples differ. With few of them, each window is taken to
 * be all of one function, which is the worst that it can be. */
static double error_of(const struct vt_estimate *estimate, const struct moments *row,
                       const struct moments *whole)
{
    double p = row->sum / whole->sum, n = estimate->n_samples;
    double residue = row->squares - 2 * p * row->products + p * p * whole->squares;

    if (n < ENOUGH_SAMPLES && estimate->n_ticks)
        return error_of_draws(p, whole->sum, estimate->tick_squares + estimate->window_squares);
    if (n < ENOUGH_SAMPLES)
        return Z * sqrt(MAX(p * (1 - p), 0) / MAX(estimate->n_windows, 1));

    double error = t_quantile(n - 1) * sqrt(MAX(residue, 0) * n / (n - 1)) / whole->sum;

    /* Samples can agree by chance, and more closely than their ticks can tell. */
    return estimate->n_ticks ? fmax(error, error_of_draws(p, whole->sum, estimate->tick_squares))
                             : error;
}

struct vt_share vt_estimate_share(const struct vt_estimate *estimate, enum vt_grouping grouping,
                                  const struct vt_row *row)
{
    size_t weight = vt_profile_main_column(estimate->merge->sum) != weights[0];
    const struct row_moments *found = g_hash_table_lookup(estimate->rows[grouping], &row->key);
    const struct moments *whole = &estimate->whole[grouping][weight];

    if (!found || !whole->sum)
        return (struct vt_share){0};
    return (struct vt_share){found->by_weight[weight].sum / whole->sum,
                             MIN(error_of(estimate, &found->by_weight[weight], whole), 1)};
}

uint64_t vt_estimate_row_ticks(const struct vt_estimate *estimate, enum vt_grouping grouping,
                               const struct vt_row *row)
{
    const struct row_moments *found = g_hash_table_lookup(estimate->rows[grouping], &row->key);

    return found ? vt_profile_count(found->n_ticks) : 0;
}

uint64_t vt_estimate_ticks(const struct vt_estimate *estimate)
{
    return vt_profile_count(estimate->n_ticks);
}
