#include "decoder/analysis/slowest.h"

#include "decoder/analysis/exits/vcpu-time.h"

const char *const vt_cause_names[VT_N_CAUSES] = {
    "running",    "interrupted",    "guest-preempted", "guest-blocked", "switched-out",
    "hypervisor", "host-preempted", "host-asleep",     "untraced"};

/* A time for which a call's vCPU was not running it. */
struct absence {
    struct vt_call *call;
    const struct vt_function *function;
    unsigned vcpu;
    uint64_t begin_tsc, end_tsc;
};

struct explainer {
    const struct absence *next, *end;
};

static void call_free(void *pointer)
{
    struct vt_call *call = pointer;

    g_array_unref(call->parts);
    g_array_unref(call->absences);
    g_free(call);
}

/* The part that is charged moves up by half, so the busy ones are found at once. */
static void charge(struct vt_call *call, struct vt_part more)
{
    struct vt_part *parts = (void *)call->parts->data;
    unsigned i = 0;

    call->instructions += more.instructions;
    call->ticks[more.cause] += more.ticks;
    while (i < call->parts->len &&
           (parts[i].function != more.function || parts[i].cause != more.cause))
        i++;
    if (i == call->parts->len) {
        g_array_append_val(call->parts, more);
        return;
    }
    more.instructions += parts[i].instructions;
    more.ticks += parts[i].ticks;
    parts[i] = parts[i / 2];
    parts[i / 2] = more;
}

static bool wants(void *context, const struct vt_function *function)
{
    return vt_function_is_called(function, ((struct vt_slowest *)context)->function);
}

/* Why its thread was away before we knew of the call is not on record. */
static void charge_the_past(struct vt_call *call, const struct vt_node *past)
{
    const struct vt_node *node = past;

    for (unsigned depth = 0; (node = vt_tree_next(past, node, false, &depth));) {
        charge(call, (struct vt_part){node->function, VT_CAUSE_RUNNING, node->own.instructions,
                                      vt_fine_ticks(node->own.self_fine)});
        charge(call, (struct vt_part){node->function, VT_CAUSE_INTERRUPTED, 0,
                                      vt_fine_ticks(node->own.interrupts_fine)});
        charge(call, (struct vt_part){node->function, VT_CAUSE_UNTRACED, 0, node->own.away_ticks});
    }
}

static uint32_t calls_since_drop(const struct vt_slowest *slowest, const struct vt_stack *stack)
{
    uintptr_t tally = (uintptr_t)g_hash_table_lookup(slowest->tallies, stack->owner);

    return tally >> 32 == stack->n_drops ? tally : 0;
}

/* The thread's calls so far prove to have been within one more. */
static void take_back_calls(struct vt_slowest *slowest, const struct vt_stack *stack)
{
    slowest->n_calls -= calls_since_drop(slowest, stack);
    g_hash_table_remove(slowest->tallies, stack->owner);
    for (unsigned i = slowest->longest->len; i-- > 0;) {
        const struct vt_call *call = slowest->longest->pdata[i];

        if (call->thread == stack->owner && call->n_drops == stack->n_drops)
            g_ptr_array_remove_index(slowest->longest, i);
    }
}

static void on_enter(void *context, const struct vt_stack *stack, const struct vt_node *past)
{
    struct vt_slowest *slowest = context;

    if (g_hash_table_contains(slowest->open, stack->owner) ||
        !wants(slowest, stack->at.top->function))
        return;

    struct vt_call *call = g_new(struct vt_call, 1);

    *call =
        (struct vt_call){.thread = stack->owner,
                         .function = stack->at.top->function,
                         .complete = !vt_frame_is_inferred(stack->at.top->kind) && stack->counting,
                         .parts = g_array_new(false, false, sizeof(struct vt_part)),
                         .frame = stack->at.top,
                         .n_drops = stack->n_drops,
                         .level = stack->n_interruptions,
                         .absences = g_array_new(false, false, sizeof(struct absence))};
    call->begin_tsc = stack->tsc - MIN(stack->tsc, vt_frames_age_fine(stack) >> VT_FINE_BITS);
    if (past) {
        take_back_calls(slowest, stack);
        charge_the_past(call, past);
    }
    g_hash_table_insert(slowest->open, stack->owner, call);
}

static int compare_calls(const void *left, const void *right)
{
    const struct vt_call *a = *(struct vt_call *const *)left, *b = *(struct vt_call *const *)right;

    if (a->wall_ticks != b->wall_ticks)
        return a->wall_ticks > b->wall_ticks ? -1 : 1;
    return a->instructions > b->instructions ? -1 : a->instructions < b->instructions;
}

static void keep_longest(struct vt_slowest *slowest)
{
    g_ptr_array_sort(slowest->longest, compare_calls);
    if (slowest->limit && slowest->longest->len > slowest->limit)
        g_ptr_array_set_size(slowest->longest, slowest->limit);
}

static void on_leave(void *context, const struct vt_stack *stack, bool cut_short)
{
    struct vt_slowest *slowest = context;
    struct vt_call *call = g_hash_table_lookup(slowest->open, stack->owner);

    if (!call || call->frame != stack->at.top)
        return;
    g_hash_table_steal(slowest->open, stack->owner);
    call->vcpu = stack->vcpu;
    call->end_tsc = stack->tsc;
    call->complete &= !cut_short && stack->counting;
    call->wall_ticks = vt_fine_ticks(vt_frames_age_fine(stack));
    if (!call->instructions && call->wall_ticks <= 0) {
        call_free(call);
        return;
    }
    slowest->n_calls++;
    g_hash_table_insert(
        slowest->tallies, stack->owner,
        (void *)((uintptr_t)stack->n_drops << 32 | (calls_since_drop(slowest, stack) + 1)));
    g_ptr_array_add(slowest->longest, call);
    if (slowest->limit && slowest->longest->len / 2 >= slowest->limit)
        keep_longest(slowest);
}

/* Every thread waits in the scheduler. What tells is where the call's own code had got to: the
 * frame that was interrupted, or made the system call. */
static const struct vt_function *waits_in(const struct vt_call *call, const struct vt_stack *stack)
{
    const struct vt_node *top = stack->n_interruptions > call->level
                                    ? stack->interruptions[call->level].top
                                    : stack->at.top;

    for (const struct vt_node *node = top; node->parent && node != call->frame; node = node->parent)
        top = node->kind == VT_FRAME_TRAP ? node->parent : top;
    return top->function ?: call->function;
}

static void on_ran(void *context, const struct vt_stack *stack, unsigned instructions,
                   uint64_t fine)
{
    struct vt_call *call = g_hash_table_lookup(((struct vt_slowest *)context)->open, stack->owner);

    if (call && stack->n_interruptions > call->level)
        charge(call, (struct vt_part){waits_in(call, stack), VT_CAUSE_INTERRUPTED, 0,
                                      vt_fine_ticks(fine)});
    else if (call)
        charge(call, (struct vt_part){stack->at.top->function, VT_CAUSE_RUNNING, instructions,
                                      vt_fine_ticks(fine)});
}

static void on_away(void *context, const struct vt_stack *stack, enum vt_absence why,
                    uint64_t begin_tsc, uint64_t end_tsc)
{
    static const enum vt_cause causes[] = {[VT_AWAY_OUTSIDE] = VT_CAUSE_UNTRACED,
                                           [VT_AWAY_PREEMPTED] = VT_CAUSE_GUEST_PREEMPTED,
                                           [VT_AWAY_BLOCKED] = VT_CAUSE_GUEST_BLOCKED,
                                           [VT_AWAY_SWITCHED_OUT] = VT_CAUSE_SWITCHED_OUT};
    struct vt_call *call = g_hash_table_lookup(((struct vt_slowest *)context)->open, stack->owner);

    if (!call)
        return;

    struct absence absence = {call, waits_in(call, stack), stack->vcpu, begin_tsc, end_tsc};
    charge(call, (struct vt_part){absence.function, causes[why], 0, end_tsc - begin_tsc});
    if (why == VT_AWAY_OUTSIDE)
        g_array_append_val(call->absences, absence);
}

struct vt_watcher vt_slowest_init(struct vt_slowest *slowest, const char *function, unsigned limit)
{
    *slowest = (struct vt_slowest){g_ptr_array_new_with_free_func(call_free),
                                   0,
                                   function,
                                   limit,
                                   g_hash_table_new_full(NULL, NULL, NULL, call_free),
                                   g_hash_table_new(NULL, NULL)};
    return (struct vt_watcher){wants, on_enter, on_leave, NULL, on_ran, on_away, slowest, false};
}

void vt_slowest_finish(struct vt_slowest *slowest)
{
    g_clear_pointer(&slowest->longest, g_ptr_array_unref);
    g_clear_pointer(&slowest->open, g_hash_table_unref);
    g_clear_pointer(&slowest->tallies, g_hash_table_unref);
}

static void on_state(void *context, enum vt_vcpu_state state, uint64_t begin_tsc, uint64_t end_tsc)
{
    struct explainer *explainer = context;
    enum vt_cause cause = state == VT_VCPU_HOST        ? VT_CAUSE_HYPERVISOR
                          : state == VT_VCPU_PREEMPTED ? VT_CAUSE_HOST_PREEMPTED
                                                       : VT_CAUSE_HOST_ASLEEP;

    if (state == VT_VCPU_GUEST || state == VT_VCPU_UNKNOWN)
        return;
    while (explainer->next < explainer->end && explainer->next->end_tsc <= begin_tsc)
        explainer->next++;
    for (const struct absence *it = explainer->next; it < explainer->end && it->begin_tsc < end_tsc;
         it++) {
        uint64_t from = MAX(begin_tsc, it->begin_tsc), to = MIN(end_tsc, it->end_tsc);
        double ticks = from < to ? to - from : 0;

        charge(it->call, (struct vt_part){it->function, VT_CAUSE_UNTRACED, 0, -ticks});
        charge(it->call, (struct vt_part){it->function, cause, 0, ticks});
    }
}

static int compare_absences(const void *left, const void *right)
{
    const struct absence *a = left, *b = right;

    if (a->vcpu != b->vcpu)
        return a->vcpu < b->vcpu ? -1 : 1;
    return a->begin_tsc < b->begin_tsc ? -1 : a->begin_tsc > b->begin_tsc;
}

static int compare_parts(const void *left, const void *right)
{
    const struct vt_part *a = left, *b = right;

    if (a->ticks != b->ticks)
        return a->ticks > b->ticks ? -1 : 1;
    return a->instructions > b->instructions ? -1 : a->instructions < b->instructions;
}

static void sort_parts(GArray *parts)
{
    g_array_sort(parts, compare_parts);
    while (parts->len && g_array_index(parts, struct vt_part, parts->len - 1).ticks <= 0 &&
           !g_array_index(parts, struct vt_part, parts->len - 1).instructions)
        g_array_set_size(parts, parts->len - 1);
}

bool vt_slowest_explain(struct vt_slowest *slowest, struct vt_capture *capture, GError **error)
{
    g_autoptr(GArray) all = g_array_new(false, false, sizeof(struct absence));

    keep_longest(slowest);
    for (unsigned i = 0; i < slowest->longest->len; i++) {
        const GArray *absences = ((struct vt_call *)slowest->longest->pdata[i])->absences;

        g_array_append_vals(all, absences->data, absences->len);
    }
    g_array_sort(all, compare_absences);

    const struct absence *absences = (const void *)all->data;

    for (unsigned first = 0, end = 0; first < all->len; first = end) {
        while (end < all->len && absences[end].vcpu == absences[first].vcpu)
            end++;
        if (!vt_vcpu_states_read(capture, absences[first].vcpu, on_state,
                                 &(struct explainer){absences + first, absences + end}, error))
            return false;
    }
    for (unsigned i = 0; i < slowest->longest->len; i++)
        sort_parts(((struct vt_call *)slowest->longest->pdata[i])->parts);
    return true;
}
