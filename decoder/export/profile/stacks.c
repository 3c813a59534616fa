#include "decoder/export/profile/stacks.h"

#include "decoder/export/facts.h"
#include "decoder/profile/filter.h"

static const struct vt_function omitted = {.name = "[frames left out]", .module_id = -1};

struct stack_walk {
    vt_stack_sample_fn *fn;
    void *context;
    const struct vt_function *frames[VT_STACKS_MAX_DEPTH];
    struct vt_stack_sample sample;
    bool was_deep;
};

static bool check_flow(const struct vt_capture *capture, GError **error)
{
    g_autofree char *why = vt_capture_why_no_flow(&capture->info);

    return vt_capture_has_flow(&capture->info) || capture->info.sample_hz ||
           vt_decoder_fail(error,
                           "%s has no flow to make a profile of: %s\n"
                           "Export it in another format, or record with --scope all.",
                           capture->path, why);
}

bool vt_export_profile(const struct vt_export *export, vt_profile_export_fn *write, GError **error)
{
    const struct vt_capture_info *info = &export->capture->info;
    g_autoptr(vt_output) output = vt_output_new_file(export->path, error);
    g_autoptr(vt_calls) calls =
        output && check_flow(export->capture, error)
            ? vt_calls_follow(export->capture, export->selection, export->decoding, NULL, error)
            : NULL;

    if (!calls)
        return false;
    vt_export_warn_of_losses(export, calls);

    g_autoptr(vt_profile) profile = vt_calls_profile(calls);
    struct vt_profile_export it = {
        .profile = profile,
        .facts = vt_export_facts(export, calls),
        .warnings = export->capture->warnings,
        .vm_name = info->vm_name,
        .begin_unix_ns = info->begin_unix_ns ? info->begin_unix_ns + vt_export_since_ns(export) : 0,
        .duration_ns = vt_export_until_ns(export) - vt_export_since_ns(export),
        /* The paths in an import are those of the machine that made it. */
        .hides_paths = export->for_tenant && !info->scope,
        .weight = export->weight,
        .max_bytes = export->max_bytes};

    g_clear_pointer(&calls, vt_calls_free);

    bool done = write(&it, output, error);

    json_object_put(it.facts);
    return done;
}

static void visit(struct stack_walk *walk, unsigned depth, const struct vt_function *function,
                  const double *own)
{
    struct vt_stack_sample *sample = &walk->sample;

    walk->frames[depth - 1] = function;
    sample->n_same = MIN(sample->n_same, depth - 1);
    if (!own[VT_COLUMN_CALLS] && !own[VT_COLUMN_INSTRUCTIONS] && !own[VT_COLUMN_TIME])
        return;
    sample->n_frames = depth;
    for (int column = 0; column < VT_N_COLUMNS; column++)
        sample->values[column] = vt_profile_count(own[column]);
    walk->fn(walk->context, sample);
    sample->n_same = depth;
}

/* All that lies beneath `top`, as one sample for each function. */
static void visit_deep(struct stack_walk *walk, const struct vt_profile_node *top)
{
    g_autoptr(GPtrArray) rows = vt_profile_rows_beneath(walk->sample.thread, top);

    visit(walk, VT_STACKS_MAX_DEPTH - 1, &omitted, (double[VT_N_COLUMNS]){0});
    for (unsigned i = 0; i < rows->len; i++) {
        const struct vt_row *row = rows->pdata[i];

        visit(walk, VT_STACKS_MAX_DEPTH, row->function, row->own);
    }
    walk->was_deep = true;
}

static void visit_thread(struct stack_walk *walk, const struct vt_profile_thread *thread)
{
    const struct vt_profile_node *node = &thread->root;
    unsigned depth = 0;

    walk->sample = (struct vt_stack_sample){.thread = thread, .frames = walk->frames};
    for (bool is_deep = false; (node = vt_profile_next(&thread->root, node, is_deep, &depth));) {
        visit(walk, depth, node->function, node->own);
        is_deep = depth == VT_STACKS_MAX_DEPTH - 2 && node->child;
        if (is_deep)
            visit_deep(walk, node);
    }
}

void vt_stacks_each(const struct vt_profile_export *export, enum vt_grouping grouping,
                    vt_stack_sample_fn *fn, void *context)
{
    struct vt_profile *profile = export->profile;
    struct stack_walk walk = {.fn = fn, .context = context};

    vt_profile_group(profile, grouping);
    vt_profile_round(profile);
    for (unsigned i = 0; i < profile->threads->len; i++)
        visit_thread(&walk, profile->threads->pdata[i]);
    if (walk.was_deep)
        g_ptr_array_add(export->warnings,
                        g_strdup_printf("the deepest stacks are cut to %d frames, around %s. "
                                        "report --tree has them whole.",
                                        VT_STACKS_MAX_DEPTH, omitted.name));
}

char *vt_stacks_frame_name(const struct vt_function *function)
{
    const char *module = function->module ?: "unknown";

    if (function->name)
        return g_strdup(function->name);
    return *module == '[' ? g_strdup(module) : g_strdup_printf("[%s]", module);
}
