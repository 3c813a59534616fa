#include "host/fleet/client/blend.h"

#include <math.h>

static void function_free(void *pointer)
{
    struct vt_blended *function = pointer;

    g_free(function->name);
    g_free(function->module);
    g_free(function);
}

static void sample_free(void *pointer)
{
    struct vt_sample *sample = pointer;

    g_array_unref(sample->parts);
    json_object_put(sample->facts);
    g_free(sample);
}

static unsigned hash_symbol(const void *pointer)
{
    const struct vt_blended *function = pointer;

    return g_str_hash(function->name ?: "") * 31 + g_str_hash(function->module ?: "");
}

static gboolean is_same_symbol(const void *left, const void *right)
{
    const struct vt_blended *a = left, *b = right;

    return !g_strcmp0(a->name, b->name) && !g_strcmp0(a->module, b->module);
}

struct vt_blend *vt_blend_new(void)
{
    struct vt_blend *blend = g_new(struct vt_blend, 1);

    *blend = (struct vt_blend){.functions = g_ptr_array_new_with_free_func(function_free),
                               .samples = g_ptr_array_new_with_free_func(sample_free),
                               .by_symbol = g_hash_table_new(hash_symbol, is_same_symbol)};
    return blend;
}

void vt_blend_free(struct vt_blend *blend)
{
    g_hash_table_unref(blend->by_symbol);
    g_ptr_array_unref(blend->functions);
    g_ptr_array_unref(blend->samples);
    g_free(blend);
}

static char *text_at(json_object *row, size_t index)
{
    json_object *cell = json_object_array_get_idx(row, index);

    return json_object_is_type(cell, json_type_string) ? (char *)json_object_get_string(cell)
                                                       : NULL;
}

static double count_at(json_object *row, size_t index)
{
    return MAX(json_object_get_int64(json_object_array_get_idx(row, index)), 0);
}

static struct vt_blended *find_function(struct vt_blend *blend, json_object *row)
{
    struct vt_blended wanted = {.name = text_at(row, 0), .module = text_at(row, 1)};
    struct vt_blended *function = g_hash_table_lookup(blend->by_symbol, &wanted);

    if (function)
        return function;
    function = g_new(struct vt_blended, 1);
    *function = (struct vt_blended){.name = g_strdup(wanted.name),
                                    .module = g_strdup(wanted.module),
                                    .index = blend->functions->len};
    g_ptr_array_add(blend->functions, function);
    g_hash_table_add(blend->by_symbol, function);
    return function;
}

/* Static functions of one module can have the same name. */
static void add_functions(struct vt_blend *blend, struct vt_sample *sample, json_object *summary)
{
    g_autoptr(GHashTable) places = g_hash_table_new(NULL, NULL);
    json_object *row;

    for (size_t i = 0;
         json_object_is_type(row = vt_json_get_item(summary, "functions", i), json_type_array);
         i++) {
        struct vt_blended *function = find_function(blend, row);
        unsigned place = GPOINTER_TO_UINT(g_hash_table_lookup(places, function));

        if (!place) {
            g_array_append_vals(sample->parts, &(struct vt_part){function, 0}, 1);
            place = sample->parts->len;
            g_hash_table_insert(places, function, GUINT_TO_POINTER(place));
            function->n_samples++;
        }
        g_array_index(sample->parts, struct vt_part, place - 1).instructions += count_at(row, 2);
        sample->instructions += count_at(row, 2);
        function->instructions += count_at(row, 2);
        function->self_ns += count_at(row, 3);
        function->calls += count_at(row, 4);
    }
}

const struct vt_sample *vt_blend_add(struct vt_blend *blend, json_object *summary, unsigned round)
{
    json_object *time = vt_json_get(summary, "time", json_type_object);
    struct vt_sample *sample = g_new(struct vt_sample, 1);

    *sample = (struct vt_sample){.round = round,
                                 .parts = g_array_new(false, false, sizeof(struct vt_part)),
                                 .facts = json_object_new_object(),
                                 .has_time = time};
    add_functions(blend, sample, summary);
    sample->instructions = MAX(sample->instructions, vt_json_get_number(summary, "instructions"));
    for (int i = 0; i < VT_N_TIMES; i++)
        sample->time[i] = vt_json_get_share(time, vt_use_names[i]);
    vt_json_merge(sample->facts, summary);
    json_object_object_del(sample->facts, "functions");
    blend->instructions += sample->instructions;
    blend->self_ns += MAX(vt_json_get_number(summary, "self_ns"), 0);
    g_ptr_array_add(blend->samples, sample);
    return sample;
}

double vt_blend_change(const struct vt_blend *blend, unsigned round)
{
    g_autofree double(*sums)[2] = g_malloc0_n(blend->functions->len + 1, sizeof *sums);
    double totals[2] = {0}, change = 0;

    for (unsigned i = 0; i < blend->samples->len; i++) {
        const struct vt_sample *sample = blend->samples->pdata[i];

        for (unsigned j = 0; sample->round <= round && j < sample->parts->len; j++) {
            const struct vt_part *part = &g_array_index(sample->parts, struct vt_part, j);

            sums[part->function->index][sample->round == round] += part->instructions;
            totals[sample->round == round] += part->instructions;
        }
    }
    if (!totals[0] || !totals[1])
        return NAN;
    for (unsigned i = 0; i < blend->functions->len; i++)
        change +=
            fabs(sums[i][0] / totals[0] - (sums[i][0] + sums[i][1]) / (totals[0] + totals[1]));
    return change / 2;
}

static int compare_functions(const void *left, const void *right)
{
    const struct vt_blended *a = *(struct vt_blended *const *)left;
    const struct vt_blended *b = *(struct vt_blended *const *)right;

    return (a->instructions < b->instructions) - (a->instructions > b->instructions)
               ?: g_strcmp0(a->name, b->name) ?: g_strcmp0(a->module, b->module);
}

GPtrArray *vt_blend_rank(const struct vt_blend *blend)
{
    GPtrArray *ranked = g_ptr_array_new();

    g_ptr_array_extend(ranked, blend->functions, NULL, NULL);
    g_ptr_array_sort(ranked, compare_functions);
    return ranked;
}
