#include "decoder/export/html/capture.h"

#include "decoder/analysis/profile.h"
#include "decoder/export/html/numbers.h"
#include "decoder/export/html/page.h"
#include "decoder/export/html/tree.h"
#include "decoder/export/html/vcpus.h"
#include "decoder/export/profile/stacks.h"

#include <inttypes.h>

/* Of all vCPUs together. */
#define MAX_SAMPLES (1 << 19)

/* The budget allows one of each for so many bytes. Few captures have the most of all four. */
#define BYTES_PER_CELL 12
#define BYTES_PER_SAMPLE 16
#define BYTES_PER_GRAIN 64
#define BYTES_PER_ROW 256

struct source {
    const struct vt_export *export;
    struct vt_chronicle chronicle;
    struct vt_html_vcpus *vcpus;
    GPtrArray *rows;
    struct vt_tree *tree;  /* its outermost nodes are processes */
    GHashTable *processes; /* for each, a struct vt_function that stands for it */
    uint64_t n_folded;
};

/* The node that ran at every `stride`th sample, for one vCPU after the other; or 0. */
struct samples {
    uint32_t *nodes;
    uint32_t count, stride;
};

static struct vt_chronicle plan(const struct vt_export *export)
{
    return vt_chronicle_plan(&export->capture->info, export->selection,
                             MAX_SAMPLES / MAX(export->selection->vcpus->len, 1));
}

struct vt_calls *vt_html_follow(const struct vt_export *export, GError **error)
{
    struct vt_chronicle chronicle = plan(export);

    return vt_calls_follow_chronicled(export->capture, export->selection, export->decoding,
                                      &chronicle, error);
}

static void stand_in_free(void *function)
{
    g_free((char *)((struct vt_function *)function)->name);
    g_free(function);
}

static struct vt_function *stand_in_for(struct source *source, const struct vt_process *process)
{
    struct vt_function *function = g_hash_table_lookup(source->processes, process);

    if (function)
        return function;
    function = g_new0(struct vt_function, 1);
    function->name = process->name && process->pid >= 0
                         ? g_strdup_printf("%s (%" PRId64 ")", process->name, process->pid)
                         : vt_stacks_process_name(process);
    function->symbol = "";
    g_hash_table_insert(source->processes, (void *)process, function);
    return function;
}

static void plant_tree(struct source *source, const struct vt_calls *calls)
{
    g_autoptr(GPtrArray) rows = vt_profile_rows(calls, VT_BY_PROCESS);
    struct vt_tree *tree = source->tree;

    for (unsigned i = 0; i < rows->len; i++) {
        const struct vt_row *row = rows->pdata[i];
        struct vt_node *node = vt_tree_add_child(
            tree, &tree->root, stand_in_for(source, row->thread->process), VT_FRAME_CALL);

        for (const GSList *item = row->threads; item; item = item->next)
            vt_tree_merge(tree, node, &((const struct vt_thread *)item->data)->tree->root);
    }
    vt_tree_finish(tree);
}

static void put_row(GByteArray *numbers, const struct vt_capture_info *info, unsigned name,
                    unsigned process, const struct vt_row *row)
{
    const double ticks[] = {vt_fine_ticks(row->own.self_fine), row->total_ticks, row->wall_ticks,
                            row->max_wall_ticks};

    vt_html_put(numbers, name);
    vt_html_put(numbers, process);
    vt_html_put(numbers, row->own.calls);
    vt_html_put(numbers, row->own.instructions);
    for (size_t i = 0; i < G_N_ELEMENTS(ticks); i++)
        vt_html_put(numbers, vt_capture_round_ns(info, ticks[i]));
}

static void add_rows(json_object *data, struct source *source, struct vt_html_names *names,
                     uint64_t max_rows)
{
    const struct vt_capture_info *info = &source->export->capture->info;
    GByteArray *numbers = g_byte_array_new();
    struct vt_row rest = {0};

    for (unsigned i = 0; i < source->rows->len; i++) {
        const struct vt_row *row = source->rows->pdata[i];

        if (i >= max_rows) {
            vt_costs_add(&rest.own, &row->own);
            continue;
        }

        unsigned process = vt_html_name(names, stand_in_for(source, row->thread->process));

        put_row(numbers, info, vt_html_name(names, row->function), process, row);
    }
    if (source->rows->len > max_rows)
        put_row(numbers, info, VT_HTML_FOLDED, VT_HTML_FOLDED, &rest);
    json_object_object_add(data, "rows", vt_html_pack(numbers));
}

static void take_sighting(void *context, uint32_t node, const struct vt_sighting *sighting)
{
    const struct samples *samples = context;
    uint32_t *nodes = samples->nodes + (size_t)sighting->vcpu_index * samples->count;

    for (uint32_t i = (sighting->first + samples->stride - 1) / samples->stride;
         i * samples->stride < sighting->first + sighting->count; i++)
        nodes[i] = node;
}

static json_object *pack_samples(const struct samples *samples, size_t vcpu_index)
{
    GByteArray *numbers = g_byte_array_new();

    for (uint32_t i = 0; i < samples->count; i++)
        vt_html_put(numbers, samples->nodes[vcpu_index * samples->count + i]);
    return vt_html_pack(numbers);
}

static void add_times(json_object *data, const struct source *source, uint32_t stride)
{
    const struct vt_capture_info *info = &source->export->capture->info;
    const struct vt_chronicle *chronicle = &source->chronicle;
    json_object *edges = vt_html_list(data, "edges_ns");
    uint64_t begin_ns = vt_capture_time_ns(info, chronicle->begin_tsc);
    uint64_t end_ns = vt_capture_time_ns(info, chronicle->end_tsc);

    for (unsigned i = 0; chronicle->n_samples && i <= chronicle->n_buckets; i++)
        json_object_array_add(
            edges, json_object_new_uint64(CLAMP(
                       (chronicle->first_bucket + i) * chronicle->bucket_ns, begin_ns, end_ns)));
    json_object_object_add(data, "bucket_ns", json_object_new_uint64(chronicle->bucket_ns));
    json_object_object_add(
        data, "sample_ns",
        json_object_new_double(1e9 * stride * chronicle->sample_ticks / MAX(info->tsc_hz, 1)));
}

static void fill(void *context, json_object *data, uint64_t budget_bytes)
{
    struct source *source = context;
    unsigned n_vcpus = source->export->selection->vcpus->len;
    uint32_t n_samples = source->chronicle.n_samples;
    uint32_t stride = n_samples / (budget_bytes / BYTES_PER_SAMPLE / MAX(n_vcpus, 1) + 1) + 1;
    uint32_t count = (n_samples + stride - 1) / stride;
    g_autofree uint32_t *nodes = g_new0(uint32_t, (size_t)n_vcpus * count + 1);
    struct samples samples = {nodes, count, stride};
    struct vt_html_tree tree = {source->tree, source->chronicle.n_buckets,
                                source->export->capture->info.tsc_hz, take_sighting, &samples};
    __attribute__((cleanup(vt_html_names_finish))) struct vt_html_names names;
    json_object *vcpus = vt_html_add_vcpus(data, source->vcpus, budget_bytes / BYTES_PER_GRAIN);

    vt_html_names_init(&names, data);
    add_times(data, source, stride);
    add_rows(data, source, &names, budget_bytes / BYTES_PER_ROW);
    source->n_folded = vt_html_add_tree(data, &tree, &names, budget_bytes / BYTES_PER_CELL);
    for (unsigned i = 0; i < n_vcpus; i++)
        json_object_object_add(json_object_array_get_idx(vcpus, i), "samples",
                               pack_samples(&samples, i));
}

bool vt_html_write_capture(const struct vt_export *export, const struct vt_calls *calls,
                           json_object *about, struct vt_output *output, GError **error)
{
    g_autoptr(vt_html_vcpus) vcpus = vt_html_vcpus_read(export, calls->gaps, error);

    if (!vcpus)
        return false;

    g_autoptr(GHashTable) processes = g_hash_table_new_full(NULL, NULL, NULL, stand_in_free);
    g_autoptr(GPtrArray) rows = vt_profile_rows(calls, VT_BY_FUNCTION);
    g_autoptr(vt_tree) tree = vt_tree_new();
    struct source source = {export, plan(export), vcpus, rows, tree, processes, 0};

    plant_tree(&source, calls);
    if (!vt_html_write(&(struct vt_html_page){output, export->max_bytes, about}, fill, &source,
                       error))
        return false;
    if (source.n_folded)
        g_ptr_array_add(export->capture->warnings,
                        g_strdup_printf("the %" PRIu64 " smallest paths of calls were folded, to "
                                        "keep the page small. For more, raise --max-size or choose "
                                        "a part with --since and --until.",
                                        source.n_folded));
    return true;
}
