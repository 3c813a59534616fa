#include "decoder/why/hot-functions.h"

#include "decoder/analysis/exits/exits.h"
#include "decoder/flow/index.h"
#include "decoder/profile/rows.h"

#include <math.h>

/* An estimate looks at one instruction in so many, and at one at least between two times. */
#define INSTRUCTIONS_PER_SAMPLE 1024

/* Its multiples, modulo 1, keep step with no loop. */
#define GOLDEN_RATIO 0.6180339887

struct walk {
    const struct vt_selection *selection;
    const struct vt_flow_slices *slices;
    struct vt_space *space;
    double phase;
    GHashTable *places; /* struct place */
};

struct place {
    const struct vt_block *block;
    struct vt_space *space;
    double ticks;
};

GArray *vt_hot_functions_of_calls(const struct vt_calls *calls)
{
    g_autoptr(vt_profile) profile = vt_calls_profile(calls);
    g_autoptr(GPtrArray) rows = vt_profile_rows(profile, VT_BY_FUNCTION);
    GArray *functions = g_array_new(false, false, sizeof(struct vt_hot_function));

    for (unsigned i = 0; i < rows->len; i++) {
        const struct vt_row *row = rows->pdata[i];
        struct vt_hot_function function = {
            g_intern_string(row->function->name), g_intern_string(row->function->module),
            g_intern_string(row->thread->process->name), row->own[VT_COLUMN_TIME]};

        g_array_append_val(functions, function);
    }
    return functions;
}

static guint hash_place(const void *pointer)
{
    const struct place *place = pointer;

    return vt_hash_pair((uintptr_t)place->block, (uintptr_t)place->space);
}

static gboolean same_place(const void *left, const void *right)
{
    const struct place *a = left, *b = right;

    return a->block == b->block && a->space == b->space;
}

static void add_sample(struct walk *walk, const struct vt_block *block, double ticks)
{
    struct place key = {block, walk->space, 0};
    struct place *place = g_hash_table_lookup(walk->places, &key);

    if (!place) {
        place = g_memdup2(&key, sizeof key);
        g_hash_table_add(walk->places, place);
    }
    place->ticks += ticks;
}

static void take_stretch(void *context, const struct vt_stretch *stretch)
{
    struct walk *walk = context;
    uint64_t total = 0, done = 0;

    for (size_t i = 0; i < stretch->n_runs; i++)
        total += stretch->runs[i]->n_instructions;

    uint64_t n_samples = 1 + total / INSTRUCTIONS_PER_SAMPLE;
    uint64_t ticks = vt_stretch_tsc(stretch, total) - stretch->begin_tsc;
    uint64_t tsc = stretch->begin_tsc + ticks / 2;
    double weight =
        vt_selection_has_time(walk->selection, tsc) ? vt_flow_slices_weight(walk->slices, tsc) : 0;
    double spacing = (double)total / n_samples;

    walk->phase = fmod(walk->phase + GOLDEN_RATIO, 1);

    double due = weight && total ? walk->phase * spacing : INFINITY;

    for (size_t i = 0; i < stretch->n_runs; i++) {
        const struct vt_run *run = stretch->runs[i];

        if (!run->is_marked && due >= done + run->n_instructions) {
            done += run->n_instructions;
            continue;
        }
        for (unsigned j = 0; j < run->n_steps; j++) {
            if (run->steps[j]->kind == VT_STEP_SPACE)
                walk->space = run->steps[j]->space;
            done += run->steps[j]->n_instructions;
            while (due < done) {
                add_sample(walk, run->steps[j], weight * ticks / n_samples);
                due += spacing;
            }
        }
    }
}

static int compare_names(const void *left, const void *right)
{
    const struct vt_hot_function *a = left, *b = right;
    int order = g_strcmp0(a->name, b->name);

    order = order ?: g_strcmp0(a->module, b->module);
    return order ?: g_strcmp0(a->process, b->process);
}

static int compare_times(const void *left, const void *right)
{
    const struct vt_hot_function *a = left, *b = right;

    return (a->self_ticks < b->self_ticks) - (a->self_ticks > b->self_ticks);
}

static GArray *sum_by_function(const struct vt_image *image, const struct walk *walk)
{
    GArray *functions = g_array_new(false, false, sizeof(struct vt_hot_function));
    GHashTableIter iter;
    unsigned count = 0;
    void *key;

    for (g_hash_table_iter_init(&iter, walk->places); g_hash_table_iter_next(&iter, &key, NULL);) {
        const struct place *place = key;
        struct vt_site site = vt_site_at(image, place->space, place->block->ip);
        struct vt_hot_function function = {
            site.function, site.module, place->block->ip >> 63 ? NULL : site.process, place->ticks};

        if (vt_selection_has_space(walk->selection, place->space))
            g_array_append_val(functions, function);
    }
    g_array_sort(functions, compare_names);

    struct vt_hot_function *all = (void *)functions->data;

    for (unsigned i = 0; i < functions->len; i++) {
        if (count && !compare_names(&all[count - 1], &all[i]))
            all[count - 1].self_ticks += all[i].self_ticks;
        else
            all[count++] = all[i];
    }
    g_array_sort(g_array_set_size(functions, count), compare_times);
    return functions;
}

GArray *vt_hot_functions_estimate(struct vt_capture *capture, const struct vt_selection *selection,
                                  const struct vt_decoding *decoding,
                                  const struct vt_flow_slices *slices, GError **error)
{
    g_autoptr(vt_codebook) book = vt_codebook_new(capture->image, &capture->info.params);
    g_autoptr(GHashTable) places = g_hash_table_new_full(hash_place, same_place, g_free, NULL);
    struct walk walk = {.selection = selection, .places = places};

    for (unsigned i = 0; i < selection->vcpus->len; i++) {
        walk.slices = &slices[i];
        walk.space = capture->image->shared;
        if (!vt_reader_each(capture, book, g_array_index(selection->vcpus, unsigned, i), decoding,
                            take_stretch, &walk, error))
            return NULL;
    }
    return sum_by_function(capture->image, &walk);
}
