#include "decoder/analysis/profile.h"

#include "decoder/analysis/gaps.h"

/* KVM resumes a guest just past an instruction that it has emulated. */
#define MAX_INSTRUCTION_BYTES 15

struct process {
    const struct vt_space *space;
    bool selected;
    GHashTable *rows;
    struct vt_stack stack;
};

struct builder {
    struct vt_profile *profile;
    const struct vt_capture *capture;
    const struct vt_selection *selection;
    GHashTable *by_identity, *by_space;
    GHashTable *left; /* the processes that were switched away from since the last gap */
    double since_ticks, until_ticks; /* all times here are from the start of the window */

    unsigned vcpu;
    struct vt_space *space;
    struct process *process;

    /* The last step, whose successor is still to come. */
    enum vt_step_kind how;
    uint64_t return_ip;
    struct vt_row *row;
    uint64_t suspended_ip;

    struct vt_gap open_gap;
};

static void process_free(void *pointer)
{
    struct process *process = pointer;

    g_hash_table_unref(process->rows);
    g_free(process->stack.frames);
    g_free(process);
}

/* With page-table isolation, a process has two spaces. */
static struct process *process_of(struct builder *b, struct vt_space *space)
{
    struct process *process = g_hash_table_lookup(b->by_space, space);

    if (process)
        return process;

    g_autofree char *identity =
        space->pid < 0 ? g_strdup_printf("space %" G_GINT64_FORMAT, space->id)
                       : g_strdup_printf("%" G_GINT64_FORMAT " %s", space->pid, space->name ?: "");

    process = g_hash_table_lookup(b->by_identity, identity);
    if (!process) {
        process = g_malloc0(sizeof *process);
        process->space = space;
        process->selected = vt_selection_has_space(b->selection, space);
        process->rows = g_hash_table_new(NULL, NULL);
        g_hash_table_insert(b->by_identity, g_steal_pointer(&identity), process);
    }
    g_hash_table_insert(b->by_space, space, process);
    return process;
}

static struct vt_row *row_of(struct builder *b, struct vt_function *function)
{
    struct vt_row *row = function->note;

    if (G_LIKELY(row && row->process == b->process->space))
        return row;
    row = g_hash_table_lookup(b->process->rows, function);
    if (!row) {
        row = g_new0(struct vt_row, 1);
        row->function = function;
        row->process = b->process->space;
        g_hash_table_insert(b->process->rows, function, row);
        g_ptr_array_add(b->profile->rows, row);
    }
    return function->note = row;
}

static void arrive(struct builder *b, uint64_t ip, const struct vt_piece *piece)
{
    bool branches = b->how >= VT_STEP_CALL && b->how != VT_STEP_CONDITIONAL;

    if (!branches && b->row && b->row->function == piece->function)
        return;
    b->row = row_of(b, piece->function);
    vt_stack_arrive(&b->process->stack, b->how, b->return_ip, ip, b->row, piece->at_entry);
    b->how = VT_STEP_PLAIN;
}

/* The last branch reached `ip`, though no instruction there has run yet. */
static void arrive_at(struct builder *b, uint64_t ip)
{
    struct vt_piece piece = vt_functions_at(b->profile->functions, b->space, ip);

    arrive(b, ip, &piece);
}

/* Of nameless code we count the calls that it makes, even those whose target is never seen. */
static void drop_branch(struct builder *b)
{
    if ((b->how == VT_STEP_CALL || b->how == VT_STEP_INDIRECT_CALL) && b->row &&
        !b->row->function->name)
        b->row->calls += b->process->stack.counting;
    b->how = VT_STEP_PLAIN;
}

static void unwind(struct builder *b)
{
    drop_branch(b);
    vt_stack_unwind(&b->process->stack);
    b->row = NULL;
    b->return_ip = b->suspended_ip = 0;
}

static void unwind_all(struct builder *b)
{
    GHashTableIter iter;
    void *process;

    unwind(b);
    g_hash_table_iter_init(&iter, b->left);
    while (g_hash_table_iter_next(&iter, &process, NULL))
        vt_stack_unwind(&((struct process *)process)->stack);
    g_hash_table_remove_all(b->left);
}

static void close_gap(struct builder *b, uint64_t tsc)
{
    b->open_gap.end_tsc = MAX(tsc, b->open_gap.begin_tsc);
    if (b->open_gap.cause)
        g_array_append_val(b->profile->gaps, b->open_gap);
    b->open_gap.cause = NULL;
}

static void open_gap(struct builder *b, const char *cause, uint64_t tsc)
{
    unwind_all(b);
    if (!b->open_gap.cause)
        b->open_gap = (struct vt_gap){b->vcpu, cause, tsc, tsc};
}

static void resume(struct builder *b, uint64_t ip)
{
    if (b->suspended_ip && ip - b->suspended_ip > MAX_INSTRUCTION_BYTES) {
        /* The entry has injected an event. */
        b->how = VT_STEP_INTERRUPT;
        b->return_ip = b->suspended_ip;
    } else if (!b->suspended_ip && ip == b->return_ip) {
        /* What was called lay outside the address filter, and has returned. */
        drop_branch(b);
    }
    b->suspended_ip = 0;
}

static void on_event(struct builder *b, const struct vt_block *event, uint64_t tsc)
{
    switch (event->kind) {
    case VT_STEP_RESUME:
        close_gap(b, tsc);
        resume(b, event->ip);
        break;
    case VT_STEP_SUSPEND:
        if (event->ip)
            arrive_at(b, event->ip);
        else if (b->how != VT_STEP_CALL && b->how != VT_STEP_INDIRECT_CALL &&
                 b->how != VT_STEP_FAR_CALL)
            unwind(b); /* It has left the address filter, and no return will bring it back. */
        b->suspended_ip = event->ip;
        break;
    case VT_STEP_INTERRUPT:
        arrive_at(b, event->ip);
        b->how = VT_STEP_INTERRUPT;
        b->return_ip = event->ip;
        break;
    case VT_STEP_SPACE:
        g_hash_table_add(b->left, b->process);
        b->space = event->space;
        b->process = process_of(b, event->space);
        b->row = NULL;
        break;
    case VT_STEP_GAP:
        open_gap(b, b->capture->info.sieved ? NULL : VT_GAP_LOST, tsc);
        break;
    default:
        b->profile->decode_errors += b->process->stack.counting;
        open_gap(b, event->kind == VT_STEP_NO_CODE ? VT_GAP_NO_CODE : VT_GAP_MISMATCH, tsc);
    }
}

static void set_time(struct builder *b, double ticks)
{
    struct vt_stack *stack = &b->process->stack;

    stack->wall_ticks = CLAMP(ticks, b->since_ticks, b->until_ticks);
    stack->counting = b->process->selected && ticks >= b->since_ticks && ticks < b->until_ticks;
}

static void on_stretch(void *context, const struct vt_stretch *stretch)
{
    struct builder *b = context;
    double now = (int64_t)(stretch->begin_tsc - b->capture->info.begin_tsc);
    double each = (double)(stretch->end_tsc - stretch->begin_tsc) / MAX(stretch->n_instructions, 1);
    uint64_t done = 0;

    for (size_t i = 0; i < stretch->n_steps; i++) {
        struct vt_block *block = stretch->steps[i];
        struct vt_stack *stack = &b->process->stack;

        set_time(b, now);
        if (!block->n_instructions) {
            on_event(b, block, vt_stretch_tsc(stretch, done));
            continue;
        }
        for (const struct vt_piece *piece = vt_functions_of(b->profile->functions, block);;
             piece++) {
            double ticks = each * piece->n_instructions;

            arrive(b, block->ip, piece);
            now += ticks;
            if (stack->counting) {
                b->row->instructions += piece->n_instructions;
                b->row->self_ticks += ticks;
                stack->running_ticks += ticks;
            }
            if (piece->is_last)
                break;
        }
        done += block->n_instructions;
        b->how = block->kind;
        b->return_ip = block->next_ip;
        b->profile->calls +=
            stack->counting && (b->how == VT_STEP_CALL || b->how == VT_STEP_INDIRECT_CALL);
    }
    set_time(b, now);
}

static int compare_rows(const void *left, const void *right)
{
    const struct vt_row *a = *(struct vt_row *const *)left, *b = *(struct vt_row *const *)right;

    if (a->self_ticks != b->self_ticks)
        return a->self_ticks > b->self_ticks ? -1 : 1;
    return a->instructions > b->instructions ? -1 : a->instructions < b->instructions;
}

static void finish_rows(struct vt_profile *profile)
{
    for (unsigned i = profile->rows->len; i-- > 0;) {
        struct vt_row *row = profile->rows->pdata[i];

        profile->instructions += row->instructions;
        if (!row->instructions && row->total_ticks <= 0)
            g_ptr_array_remove_index(profile->rows, i);
    }
    g_ptr_array_sort(profile->rows, compare_rows);
}

struct vt_profile *vt_profile_build(struct vt_capture *capture,
                                    const struct vt_selection *selection, enum vt_engine engine,
                                    GError **error)
{
    g_autoptr(vt_profile) profile = g_new0(struct vt_profile, 1);
    g_autoptr(vt_blocks) blocks = vt_blocks_new(capture->image);
    g_autoptr(GHashTable) by_space = g_hash_table_new(NULL, NULL);
    g_autoptr(GHashTable) by_identity =
        g_hash_table_new_full(g_str_hash, g_str_equal, g_free, process_free);
    g_autoptr(GHashTable) left = g_hash_table_new(NULL, NULL);
    uint64_t origin = capture->info.begin_tsc;
    struct builder b = {
        .profile = profile,
        .capture = capture,
        .selection = selection,
        .by_identity = by_identity,
        .by_space = by_space,
        .left = left,
        .since_ticks =
            selection->since_tsc ? (double)(int64_t)(selection->since_tsc - origin) : -G_MAXDOUBLE,
        .until_ticks = selection->until_tsc < UINT64_MAX
                           ? (double)(int64_t)(selection->until_tsc - origin)
                           : G_MAXDOUBLE,
    };

    profile->rows = g_ptr_array_new_with_free_func(g_free);
    profile->gaps = g_array_copy(capture->gaps);
    profile->functions = vt_functions_new(capture->image);
    for (unsigned i = 0; i < selection->vcpus->len; i++) {
        b.vcpu = g_array_index(selection->vcpus, unsigned, i);
        b.space = capture->image->shared;
        b.process = process_of(&b, b.space);
        if (!vt_capture_decode(capture, b.vcpu, engine, blocks, on_stretch, &b, error))
            return NULL;
        unwind_all(&b);
        close_gap(&b, capture->info.end_tsc);
    }
    finish_rows(profile);
    profile->coverage = vt_gaps_settle(profile->gaps, &capture->info, selection);
    return g_steal_pointer(&profile);
}

void vt_profile_free(struct vt_profile *profile)
{
    g_ptr_array_unref(profile->rows);
    g_array_unref(profile->gaps);
    vt_functions_free(profile->functions);
    g_free(profile);
}
