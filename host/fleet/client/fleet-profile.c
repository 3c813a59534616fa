#include "host/fleet/client/fleet-profile.h"

#include "decoder/analysis/samples/samples.h"

#include <math.h>

static void sample_free(void *pointer)
{
    struct vt_replica_summary *sample = pointer;

    g_array_unref(sample->parts);
    json_object_put(sample->facts);
    g_free(sample);
}

struct vt_fleet_profile *vt_fleet_profile_new(void)
{
    struct vt_fleet_profile *merged = g_new(struct vt_fleet_profile, 1);

    *merged = (struct vt_fleet_profile){.merge = vt_merge_new(VT_MERGE_THREADS),
                                        .samples = g_ptr_array_new_with_free_func(sample_free),
                                        .n_samples = g_array_new(false, true, sizeof(unsigned))};
    return merged;
}

void vt_fleet_profile_free(struct vt_fleet_profile *merged)
{
    vt_merge_free(merged->merge);
    g_array_unref(merged->n_samples);
    g_ptr_array_unref(merged->samples);
    g_free(merged);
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

/* A summary's functions, as a profile with no stacks. */
static struct vt_profile *profile_of(json_object *summary)
{
    struct vt_profile *profile =
        vt_profile_new(1u << VT_COLUMN_INSTRUCTIONS | 1u << VT_COLUMN_TIME | 1u << VT_COLUMN_CALLS,
                       VT_PROFILE_NS_HZ);
    struct vt_profile_node *root = &vt_profile_add_anonymous_thread(profile)->root;
    json_object *row;

    for (size_t i = 0;
         json_object_is_type(row = vt_json_get_item(summary, "functions", i), json_type_array);
         i++) {
        const char *module = text_at(row, 1);
        struct vt_function function = {.name = text_at(row, 0), .module_id = -1};

        if (module)
            function.module_id =
                vt_profile_add_module(profile, &(struct vt_profile_module){module, module, NULL});

        struct vt_profile_node *node = vt_profile_add_node(
            profile, root, vt_profile_add_function(profile, &function), VT_FRAME_CALL);

        node->own[VT_COLUMN_INSTRUCTIONS] = count_at(row, 2);
        node->own[VT_COLUMN_TIME] = count_at(row, 3);
        node->own[VT_COLUMN_CALLS] = count_at(row, 4);
    }
    return profile;
}

/* Static functions of one module can have the same name, so a summary is merged alone first. */
static void add_functions(struct vt_fleet_profile *merged, struct vt_replica_summary *sample,
                          json_object *summary)
{
    g_autoptr(vt_profile) listed = profile_of(summary);
    g_autoptr(vt_merge) own = vt_merge_new(VT_MERGE_THREADS);

    vt_merge_add(own, listed, 1);
    vt_merge_add(merged->merge, own->sum, 1);
    g_array_set_size(merged->n_samples, merged->merge->sum->functions->len);

    g_autoptr(GPtrArray) rows = vt_profile_rows_unsorted(own->sum, VT_BY_SYMBOL);

    for (unsigned i = 0; i < rows->len; i++) {
        const struct vt_row *row = rows->pdata[i];
        struct vt_function_cost part = {vt_merge_function(merged->merge, row->function)->index,
                                        row->own[VT_COLUMN_INSTRUCTIONS], row->own[VT_COLUMN_TIME]};

        g_array_append_val(sample->parts, part);
        g_array_index(merged->n_samples, unsigned, part.function)++;
        sample->instructions += part.instructions;
        sample->self_ns += part.self_ns;
    }
}

const struct vt_replica_summary *vt_fleet_profile_add(struct vt_fleet_profile *merged,
                                                      json_object *summary, unsigned round)
{
    json_object *time = vt_json_get(summary, "time", json_type_object);
    struct vt_replica_summary *sample = g_new(struct vt_replica_summary, 1);

    *sample = (struct vt_replica_summary){
        .round = round,
        .parts = g_array_new(false, false, sizeof(struct vt_function_cost)),
        .facts = json_object_new_object(),
        .is_sampled = vt_json_get(summary, "samples", json_type_int),
        .n_ticks = MAX(vt_json_get_number(summary, "samples"), 0),
        .has_time = time};
    add_functions(merged, sample, summary);
    sample->instructions = MAX(sample->instructions, vt_json_get_number(summary, "instructions"));
    sample->self_ns = MAX(sample->self_ns, vt_json_get_number(summary, "self_ns"));
    for (int i = 0; i < VT_N_TIMES; i++)
        sample->time[i] = vt_json_get_share(time, vt_use_names[i]);
    vt_json_merge(sample->facts, summary);
    json_object_object_del(sample->facts, "functions");
    merged->instructions += sample->instructions;
    merged->self_ns += sample->self_ns;
    merged->n_sampled += sample->is_sampled;
    merged->n_ticks += sample->n_ticks;
    if (sample->n_ticks)
        merged->tick_squares += sample->self_ns * sample->self_ns / sample->n_ticks;
    g_ptr_array_add(merged->samples, sample);
    return sample;
}

double vt_fleet_profile_change(const struct vt_fleet_profile *merged, unsigned round)
{
    g_autofree double(*sums)[2] = g_malloc0_n(merged->n_samples->len + 1, sizeof *sums);
    double totals[2] = {0}, change = 0;

    for (unsigned i = 0; i < merged->samples->len; i++) {
        const struct vt_replica_summary *sample = merged->samples->pdata[i];

        for (unsigned j = 0; sample->round <= round && j < sample->parts->len; j++) {
            const struct vt_function_cost *part =
                &g_array_index(sample->parts, struct vt_function_cost, j);
            double cost = merged->n_sampled ? part->self_ns : part->instructions;

            sums[part->function][sample->round == round] += cost;
            totals[sample->round == round] += cost;
        }
    }
    if (!totals[0] || !totals[1])
        return NAN;
    for (unsigned i = 0; i < merged->n_samples->len; i++)
        change +=
            fabs(sums[i][0] / totals[0] - (sums[i][0] + sums[i][1]) / (totals[0] + totals[1]));
    return change / 2;
}

GPtrArray *vt_fleet_profile_rank(const struct vt_fleet_profile *merged)
{
    GPtrArray *ranked = vt_profile_rows_unsorted(merged->merge->sum, VT_BY_SYMBOL);

    vt_rows_sort(ranked, merged->n_sampled ? VT_COLUMN_TIME : VT_COLUMN_INSTRUCTIONS);
    return ranked;
}

double vt_fleet_profile_share(const struct vt_fleet_profile *merged, const struct vt_row *row)
{
    if (merged->n_sampled)
        return row->own[VT_COLUMN_TIME] / MAX(merged->self_ns, 1);
    return row->own[VT_COLUMN_INSTRUCTIONS] / MAX(merged->instructions, 1);
}

double vt_fleet_profile_error(const struct vt_fleet_profile *merged, const struct vt_row *row)
{
    if (!merged->tick_squares)
        return 0;

    double count = merged->self_ns * merged->self_ns / merged->tick_squares;

    return vt_samples_share_error(vt_fleet_profile_share(merged, row) * count, count);
}
