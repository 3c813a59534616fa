#include "host/cli/report/views.h"

void vt_views_add_function(json_object *item, const struct vt_function *function)
{
    vt_json_text(item, "name", function->name);
    vt_json_text(item, "module", function->module);
    vt_json_text(item, "unknown", vt_function_why_unknown(function));
}

void vt_views_add_process(json_object *item, const struct vt_process *process)
{
    vt_json_text(item, "process", process->name);
    vt_json_number_if(item, "pid", process->pid >= 0, process->pid);
    vt_json_text(item, "cgroup", process->cgroup);
    if (process->root)
        vt_json_hex(item, "cr3", process->root);
    else
        vt_json_text(item, "cr3", NULL);
}

void vt_views_add_thread(json_object *item, const char *name, int64_t tid)
{
    vt_json_text(item, "thread", name);
    vt_json_number_if(item, "tid", tid >= 0, tid);
}

void vt_views_add_value(const struct vt_views *views, json_object *item, const char *key,
                        enum vt_column column, double value)
{
    vt_json_number_if(item, key, vt_profile_has(views->profile, column),
                      vt_columns[column].is_time ? vt_profile_ns(views->profile, value)
                                                 : vt_profile_count(value));
}

static void add_own(const struct vt_views *views, json_object *item, const double *own)
{
    vt_views_add_value(views, item, "calls", VT_COLUMN_CALLS, own[VT_COLUMN_CALLS]);
    vt_views_add_value(views, item, "instructions", VT_COLUMN_INSTRUCTIONS,
                       own[VT_COLUMN_INSTRUCTIONS]);
    vt_views_add_value(views, item, "self_ns", VT_COLUMN_TIME, own[VT_COLUMN_TIME]);
    vt_json_number_if(item, "samples", views->sample_ticks,
                      vt_views_samples(views, own[VT_COLUMN_TIME]));
}

static void add_totals(const struct vt_views *views, json_object *item, double total_ticks,
                       double wall_ticks, const double *own)
{
    vt_views_add_value(views, item, "total_ns", VT_COLUMN_TIME, total_ticks);
    vt_views_add_value(views, item, "wall_ns", VT_COLUMN_AWAY, wall_ticks);
    vt_views_add_value(views, item, "max_wall_ns", VT_COLUMN_LONGEST, own[VT_COLUMN_LONGEST]);
}

static json_object *describe_row(const struct vt_views *views, const struct vt_row *row,
                                 enum vt_grouping grouping)
{
    json_object *item = json_object_new_object();

    if (grouping == VT_BY_FUNCTION)
        vt_views_add_function(item, row->function);
    if (grouping == VT_BY_MODULE)
        vt_json_text(item, "module", row->function->module);
    else if (grouping == VT_BY_VCPU)
        vt_json_number_if(item, "vcpu", row->thread->vcpu >= 0, row->thread->vcpu);
    else
        vt_views_add_process(item, row->thread->process);
    if (grouping == VT_BY_THREAD)
        vt_views_add_thread(item, row->thread->name, row->thread->tid);
    add_own(views, item, row->own);
    if (views->has_sampled_rounds)
        vt_json_number(item, "samples", vt_estimate_row_ticks(views->estimate, grouping, row));
    if (grouping == VT_BY_FUNCTION)
        add_totals(views, item, row->total_ticks, row->wall_ticks, row->own);
    if (views->estimate || views->sample_ticks) {
        struct vt_share share = views->estimate
                                    ? vt_estimate_share(views->estimate, grouping, row)
                                    : vt_views_sampled_share(views, row->own[VT_COLUMN_TIME]);

        vt_json_real(item, "share", share.value);
        vt_json_real(item, "share_error", share.error);
    }
    return item;
}

void vt_views_print_rows_json(const struct vt_views *views, enum vt_grouping grouping)
{
    static const char *const keys[] = {"functions", "modules", "processes", "threads", "vcpus"};
    const GPtrArray *rows = grouping == VT_BY_FUNCTION ? views->functions : views->groups;

    vt_json_open_list(keys[grouping]);
    for (unsigned i = 0; i < rows->len; i++)
        vt_json_print_item(describe_row(views, rows->pdata[i], grouping), i);
    putchar(']');
}

static json_object *describe_node(const struct vt_views *views, const struct vt_profile_node *node)
{
    json_object *item = json_object_new_object();

    vt_views_add_function(item, node->function);
    vt_json_text(item, "kind", vt_frame_kind_name(node->kind));
    vt_json_bool(item, "inferred", vt_frame_is_inferred(node->kind));
    add_own(views, item, node->own);
    vt_views_add_value(views, item, "total_instructions", VT_COLUMN_INSTRUCTIONS,
                       node->total_instructions);
    vt_views_add_value(views, item, "interrupts_ns", VT_COLUMN_INTERRUPTED,
                       node->own[VT_COLUMN_INTERRUPTED]);
    add_totals(views, item, node->total_ticks, node->wall_ticks, node->own);
    return item;
}

/* A list, and not nested objects, which few parsers take as deep as a recursion goes. */
void vt_views_print_trees_json(const struct vt_views *views)
{
    bool by_thread = vt_views_tree_grouping(views) == VT_BY_THREAD;
    g_autoptr(GArray) path = g_array_new(false, false, sizeof(size_t));
    size_t id = 0;

    vt_json_open_list("tree");
    for (unsigned i = 0; i < views->profile->threads->len; i++) {
        const struct vt_profile_thread *thread = views->profile->threads->pdata[i];
        const struct vt_profile_node *node = &thread->root;

        if (!node->total_instructions && !node->total_ticks)
            continue;
        for (unsigned depth = 0; (node = vt_profile_next(&thread->root, node, false, &depth));
             id++) {
            json_object *item = describe_node(views, node);

            vt_json_number(item, "id", id);
            vt_json_number_if(item, "parent", depth > 1,
                              depth > 1 ? g_array_index(path, size_t, depth - 2) : 0);
            vt_json_number(item, "depth", depth - 1);
            vt_views_add_process(item, thread->process);
            vt_views_add_thread(item, by_thread ? thread->name : NULL,
                                by_thread ? thread->tid : -1);
            vt_json_print_item(item, id);
            g_array_append_val(g_array_set_size(path, depth - 1), id);
        }
    }
    putchar(']');
}
