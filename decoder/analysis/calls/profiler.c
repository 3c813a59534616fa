#include "decoder/analysis/calls/profiler.h"

static unsigned columns_of(const struct vt_capture_info *info)
{
    unsigned columns = info->sample_hz && info->tsc_hz ? 1u << VT_COLUMN_TIME : 0;

    for (int column = 0; !vt_capture_lacks_flow(info) && column < VT_N_COLUMNS; column++)
        if (!vt_columns[column].is_time || (info->tsc_hz && info->end_tsc))
            columns |= 1u << column;
    return columns;
}

struct vt_profiler vt_profiler_start(const struct vt_capture *capture)
{
    struct vt_profile *profile = vt_profile_new(columns_of(&capture->info), capture->info.tsc_hz);

    for (unsigned i = 0; i < capture->image->modules->len; i++) {
        const struct vt_module *module = capture->image->modules->pdata[i];

        vt_profile_add_module(
            profile, &(struct vt_profile_module){module->path, module->name, module->build_id});
    }
    return (struct vt_profiler){profile, g_ptr_array_new()};
}

const struct vt_function *vt_profiler_function(struct vt_profiler *profiler,
                                               const struct vt_function *function)
{
    GPtrArray *copies = profiler->functions;

    if (function->index >= copies->len)
        g_ptr_array_set_size(copies, function->index + 1);
    if (!copies->pdata[function->index])
        copies->pdata[function->index] =
            (void *)vt_profile_add_function(profiler->profile, function);
    return copies->pdata[function->index];
}

struct vt_profile *vt_profiler_finish(struct vt_profiler *profiler)
{
    g_clear_pointer(&profiler->functions, g_ptr_array_unref);
    vt_profile_finish(profiler->profile);
    return g_steal_pointer(&profiler->profile);
}

static void copy_values(struct vt_profile *profile, struct vt_profile_node *node,
                        const struct vt_node *from)
{
    node->own[VT_COLUMN_INSTRUCTIONS] = from->own.instructions;
    node->own[VT_COLUMN_CALLS] = from->own.calls;
    node->own[VT_COLUMN_CALLS_MADE] = from->own.calls_made;
    node->own[VT_COLUMN_TIME] = vt_fine_ticks(from->own.self_fine);
    node->own[VT_COLUMN_INTERRUPTED] = vt_fine_ticks(from->own.interrupts_fine);
    node->own[VT_COLUMN_AWAY] = from->own.away_ticks;
    node->own[VT_COLUMN_LONGEST] = vt_fine_ticks(from->longest_fine);
    if (G_UNLIKELY(from->history))
        vt_node_history_merge(vt_profile_history(profile, node), from->history);
}

static void copy_tree(struct vt_profiler *profiler, struct vt_profile_node *last,
                      const struct vt_tree *tree)
{
    const struct vt_node *node = &tree->root;

    for (unsigned depth = 0, last_depth = 0;
         (node = vt_tree_next(&tree->root, node, false, &depth)); last_depth = depth) {
        for (; last_depth >= depth; last_depth--)
            last = last->parent;
        last = vt_profile_add_node(profiler->profile, last,
                                   vt_profiler_function(profiler, node->function), node->kind);
        copy_values(profiler->profile, last, node);
    }
}

static void add_total(struct vt_profiler *profiler, struct vt_profile_node *root,
                      const struct vt_costs *own)
{
    const struct vt_function *any = vt_profiler_function(profiler, &vt_unknown_callers);

    copy_values(profiler->profile, vt_profile_add_node(profiler->profile, root, any, VT_FRAME_CALL),
                &(struct vt_node){.own = *own});
}

static struct vt_profile *profile_of(const struct vt_threads *threads, bool has_stacks)
{
    struct vt_profiler profiler = vt_profiler_start(threads->capture);
    g_autoptr(GHashTable) processes = g_hash_table_new(NULL, NULL);
    const GArray *vcpus = threads->selection->vcpus;

    for (unsigned i = 0; i < threads->all->len; i++) {
        const struct vt_thread *thread = threads->all->pdata[i];

        if (has_stacks && !thread->tree->root.child && !thread->decode_errors)
            continue;
        if (!g_hash_table_contains(processes, thread->process))
            g_hash_table_insert(processes, (void *)thread->process,
                                (void *)vt_profile_add_process(profiler.profile, thread->process));

        struct vt_profile_thread model = {
            .process = g_hash_table_lookup(processes, thread->process),
            .tid = thread->tid,
            .name = thread->name,
            .vcpu = vcpus->len == 1 ? (int)g_array_index(vcpus, unsigned, 0) : thread->only_vcpu,
            .decode_errors = thread->decode_errors};
        struct vt_profile_node *root = &vt_profile_add_thread(profiler.profile, &model)->root;

        if (has_stacks)
            copy_tree(&profiler, root, thread->tree);
        else
            add_total(&profiler, root, &thread->own);
    }
    profiler.profile->is_cut = threads->forest.is_cut;
    return vt_profiler_finish(&profiler);
}

struct vt_profile *vt_threads_profile(const struct vt_threads *threads)
{
    return profile_of(threads, true);
}

struct vt_profile *vt_threads_totals(const struct vt_threads *threads)
{
    return profile_of(threads, false);
}
