#include "decoder/analysis/samples/sampled-calls.h"

#include <inttypes.h>

/* Beyond either, a new stack has only its innermost frame. */
#define MAX_NODES (UINT64_C(1) << 22)
#define MAX_FRAMES (UINT64_C(1) << 28)

struct building {
    struct vt_profiler profiler;
    struct vt_functions *functions;
    uint64_t n_frames;               /* that have been added */
    GHashTable *processes, *threads; /* the profile's, by texts that tell them apart */
};

static const struct vt_stack_frame *frame_at(const struct vt_stored_stack *stack, unsigned index)
{
    return &g_array_index(stack->frames, struct vt_stack_frame, index);
}

static const struct vt_function *function_of(struct vt_functions *functions,
                                             const struct vt_stored_stack *stack, unsigned index)
{
    return vt_functions_at(functions, stack->space, frame_at(stack, index)->gva);
}

/* With page-table isolation, a process has two spaces. */
static const struct vt_process *process_of(struct building *it, const struct vt_stored_stack *stack)
{
    struct vt_process model = vt_stored_stack_process(stack);
    g_autofree char *key = model.pid < 0
                               ? g_strdup_printf("space %" PRId64, stack->space->id)
                               : g_strdup_printf("%" PRId64 " %s", model.pid, model.name ?: "");
    const struct vt_process *process = g_hash_table_lookup(it->processes, key);

    if (!process) {
        process = vt_profile_add_process(it->profiler.profile, &model);
        g_hash_table_insert(it->processes, g_steal_pointer(&key), (void *)process);
    }
    return process;
}

/* A thread has a tree for each vCPU that it ran on. */
static struct vt_profile_thread *thread_of(struct building *it, const struct vt_stored_stack *stack,
                                           unsigned vcpu)
{
    struct vt_profile_thread model = {.process = process_of(it, stack),
                                      .tid = stack->thread ? stack->thread->tid : -1,
                                      .name = stack->thread ? stack->thread->name : NULL,
                                      .vcpu = vcpu};
    g_autofree char *key = g_strdup_printf("%p %" PRId64 " %u", model.process, model.tid, vcpu);
    struct vt_profile_thread *thread = g_hash_table_lookup(it->threads, key);

    if (!thread) {
        thread = vt_profile_add_thread(it->profiler.profile, &model);
        g_hash_table_insert(it->threads, g_steal_pointer(&key), thread);
    }
    return thread;
}

static struct vt_profile_node *add_child(struct vt_profiler *profiler,
                                         struct vt_profile_node *parent,
                                         const struct vt_function *function, unsigned kind)
{
    return vt_profile_child(profiler->profile, parent, vt_profiler_function(profiler, function),
                            kind);
}

/* Returns its innermost node. */
static struct vt_profile_node *add_stack(struct building *it, const struct vt_stored_stack *stack,
                                         unsigned vcpu)
{
    static const uint8_t kinds[] = {[VT_STACK_CALLED] = VT_FRAME_CALL,
                                    [VT_STACK_SYSCALL] = VT_FRAME_TRAP,
                                    [VT_STACK_INTERRUPT] = VT_FRAME_TRAP,
                                    [VT_STACK_SIGNAL] = VT_FRAME_SIGNAL};
    struct vt_profile *profile = it->profiler.profile;
    struct vt_profile_node *node = &thread_of(it, stack, vcpu)->root;
    unsigned count =
        profile->n_nodes < MAX_NODES && it->n_frames < MAX_FRAMES ? stack->frames->len : 1;

    it->n_frames += count;
    profile->is_cut |= count < stack->frames->len;
    if (stack->end != VT_STACK_WHOLE || count < stack->frames->len)
        node = add_child(&it->profiler, node, &vt_unknown_callers, VT_FRAME_CALL);
    while (count--)
        node = add_child(&it->profiler, node, function_of(it->functions, stack, count),
                         kinds[frame_at(stack, count)->entry]);
    return node;
}

struct vt_profile *vt_sampled_calls_profile(const struct vt_calls *calls)
{
    const struct vt_samples *samples = calls->samples;
    double each_ticks = vt_capture_sample_ticks(&samples->capture->info);
    g_autoptr(GHashTable) processes = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    g_autoptr(GHashTable) threads = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    struct building it = {vt_profiler_start(samples->capture), calls->functions, 0, processes,
                          threads};

    for (unsigned i = 0; i < samples->n_vcpus; i++) {
        const struct vt_vcpu_samples *vcpu = &samples->vcpus[i];
        g_autoptr(GHashTable) leaves = g_hash_table_new(NULL, NULL);

        for (unsigned j = 0; j < vcpu->stacks->len; j++) {
            const struct vt_stored_stack *stack =
                g_array_index(vcpu->stacks, struct vt_timed_stack, j).stack;
            struct vt_profile_node *leaf = g_hash_table_lookup(leaves, stack);

            if (!leaf)
                g_hash_table_insert(leaves, (void *)stack,
                                    leaf = add_stack(&it, stack, vcpu->vcpu));
            leaf->own[VT_COLUMN_TIME] += each_ticks;
        }
    }
    return vt_profiler_finish(&it.profiler);
}

static void fill_slices(const struct vt_calls *calls, struct vt_slices *slices)
{
    const struct vt_samples *samples = calls->samples;
    double each_ticks = vt_capture_sample_ticks(&samples->capture->info);

    for (unsigned i = 0; i < samples->n_vcpus; i++) {
        const GArray *stacks = samples->vcpus[i].stacks;

        for (unsigned j = 0; j < stacks->len; j++) {
            const struct vt_timed_stack *it = &g_array_index(stacks, struct vt_timed_stack, j);
            struct vt_profiler *profiler = &slices->profilers[MIN(
                (it->tsc - slices->begin_tsc) / slices->each_ticks, slices->count - 1)];
            struct vt_profile_thread *all = profiler->profile->threads->pdata[0];

            add_child(profiler, &all->root, function_of(calls->functions, it->stack, 0),
                      VT_FRAME_CALL)
                ->own[VT_COLUMN_TIME] += each_ticks;
        }
    }
    vt_slices_finish(slices);
}

struct vt_calls *vt_sampled_calls_read(struct vt_capture *capture,
                                       const struct vt_selection *selection,
                                       struct vt_slices *slices, GError **error)
{
    g_autoptr(vt_calls) calls = g_new0(struct vt_calls, 1);
    double each_fine = vt_capture_sample_ticks(&capture->info) * (1 << VT_FINE_BITS);

    calls->functions = vt_functions_new(capture->image);
    calls->vcpus = g_new0(struct vt_vcpu_costs, selection->vcpus->len);
    calls->gaps = g_array_copy(capture->gaps);
    vt_threads_init(&calls->threads, capture, calls->functions, selection, NULL);
    calls->samples = vt_samples_read(capture, selection, calls->gaps, error);
    if (!calls->samples)
        return NULL;
    calls->coverage = vt_gaps_settle(calls->gaps, &capture->info, selection);
    for (unsigned i = 0; i < selection->vcpus->len; i++)
        calls->vcpus[i].self_fine =
            vt_profile_count(calls->samples->vcpus[i].stacks->len * each_fine);
    if (slices)
        fill_slices(calls, slices);
    return g_steal_pointer(&calls);
}
