#include "decoder/analysis/merge.h"

#include <math.h>

/* Fewer samples say too little by how they differ. */
#define ENOUGH_SAMPLES 4
#define Z 1.96

struct vt_merge {
    enum vt_grouping grouping;
    GHashTable *found;
    GPtrArray *estimates;
    unsigned n_samples, n_windows;
    double instructions, squares;
};

static guint hash_estimate(const void *pointer)
{
    const struct vt_estimate *it = pointer;

    return g_str_hash(it->name ?: "") * 31 + g_str_hash(it->module ?: "") +
           vt_hash_pair(it->pid, it->root);
}

static gboolean same_estimate(const void *left, const void *right)
{
    const struct vt_estimate *a = left, *b = right;

    return a->pid == b->pid && a->root == b->root && !g_strcmp0(a->name, b->name) &&
           !g_strcmp0(a->module, b->module) && !g_strcmp0(a->process, b->process);
}

static void estimate_free(void *pointer)
{
    struct vt_estimate *it = pointer;

    g_free(it->name);
    g_free(it->module);
    g_free(it->process);
    g_free(it);
}

struct vt_merge *vt_merge_new(enum vt_grouping grouping)
{
    struct vt_merge *merge = g_new0(struct vt_merge, 1);

    merge->grouping = grouping;
    merge->found = g_hash_table_new(hash_estimate, same_estimate);
    merge->estimates = g_ptr_array_new_with_free_func(estimate_free);
    return merge;
}

void vt_merge_free(struct vt_merge *merge)
{
    g_hash_table_unref(merge->found);
    g_ptr_array_unref(merge->estimates);
    g_free(merge);
}

static struct vt_estimate *estimate_of(struct vt_merge *merge, const struct vt_row *row)
{
    const struct vt_process *process = row->thread->process;
    struct vt_estimate model = {.pid = -1};

    if (merge->grouping == VT_BY_FUNCTION) {
        model.name = (char *)row->function->name;
        model.unknown = vt_function_why_unknown(row->function);
    }
    if (merge->grouping <= VT_BY_MODULE)
        model.module = (char *)row->function->module;
    if (merge->grouping != VT_BY_MODULE) {
        model.process = (char *)process->name;
        model.pid = process->pid;
        model.root = process->name || process->pid >= 0 ? 0 : process->root;
    }

    struct vt_estimate *it = g_hash_table_lookup(merge->found, &model);

    if (it)
        return it;
    it = g_memdup2(&model, sizeof model);
    it->name = g_strdup(it->name);
    it->module = g_strdup(it->module);
    it->process = g_strdup(it->process);
    g_hash_table_add(merge->found, it);
    g_ptr_array_add(merge->estimates, it);
    return it;
}

void vt_merge_add(struct vt_merge *merge, const GPtrArray *rows, double scale, uint64_t tsc_hz,
                  unsigned n_windows)
{
    double tick_ns = tsc_hz ? 1e9 / tsc_hz : 0, total = 0;

    for (unsigned i = 0; i < rows->len; i++) {
        const struct vt_row *row = rows->pdata[i];
        struct vt_estimate *it = estimate_of(merge, row);

        total += scale * row->own.instructions;
        it->in_hand += scale * row->own.instructions;
        it->calls += scale * row->own.calls;
        it->self_ns += scale * tick_ns * vt_fine_ticks(row->own.self_fine);
        it->total_ns += scale * tick_ns * row->total_ticks;
        it->wall_ns += scale * tick_ns * row->wall_ticks;
        it->max_wall_ns = MAX(it->max_wall_ns, tick_ns * row->max_wall_ticks);
    }
    for (unsigned i = 0; i < merge->estimates->len; i++) {
        struct vt_estimate *it = merge->estimates->pdata[i];

        it->instructions += it->in_hand;
        it->squares += it->in_hand * it->in_hand;
        it->products += it->in_hand * total;
        it->in_hand = 0;
    }
    merge->instructions += total;
    merge->squares += total * total;
    merge->n_samples++;
    merge->n_windows += n_windows;
}

/* Of Student's distribution, at 97.5%: good to 1% from three degrees on. */
static double t_quantile(double freedom)
{
    return Z + 2.37 / freedom + 3.8 / (freedom * freedom);
}

/* The variance of a ratio, from how the samples differ. With few of them, each window is taken to
 * be all of one function, which is the worst that it can be. */
static double error_of(const struct vt_merge *merge, const struct vt_estimate *it)
{
    double p = it->share, n = merge->n_samples;
    double residue = it->squares - 2 * p * it->products + p * p * merge->squares;

    if (n < ENOUGH_SAMPLES)
        return Z * sqrt(MAX(p * (1 - p), 0) / MAX(merge->n_windows, 1));
    return t_quantile(n - 1) * sqrt(MAX(residue, 0) * n / (n - 1)) / merge->instructions;
}

static int compare_estimates(const void *left, const void *right)
{
    const struct vt_estimate *a = *(void *const *)left, *b = *(void *const *)right;

    return a->instructions > b->instructions ? -1 : a->instructions < b->instructions;
}

const GPtrArray *vt_merge_finish(struct vt_merge *merge)
{
    for (unsigned i = 0; merge->instructions && i < merge->estimates->len; i++) {
        struct vt_estimate *it = merge->estimates->pdata[i];

        it->share = it->instructions / merge->instructions;
        it->error = MIN(error_of(merge, it), 1);
    }
    g_ptr_array_sort(merge->estimates, compare_estimates);
    return merge->estimates;
}
