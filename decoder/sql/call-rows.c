#include "decoder/sql/call-rows.h"

struct frame {
    const struct vt_node *node;
    const struct vt_node *inner; /* of a call into its own middle, which gets no row */
    int64_t id;                  /* 0 until something in it counts */
    uint64_t begin_tsc, away_ticks;
    uint64_t node_calls; /* the count of those two, when it was last read */
    uint64_t calls, instructions, self_fine;
    bool is_whole;
};

/* A thread's note points to one. */
struct trail {
    GArray *frames;
    struct frame outermost; /* the last such that was left */
};

struct vt_call_rows {
    struct vt_sheet *sheet;
    const struct vt_selection *selection;
    sqlite3_stmt *adopt;
    GPtrArray *trails;
    int64_t last_id;
};

static void trail_free(void *trail)
{
    g_array_unref(((struct trail *)trail)->frames);
    g_free(trail);
}

struct vt_call_rows *vt_call_rows_new(struct vt_sheet *sheet, const struct vt_selection *selection)
{
    struct vt_call_rows *rows = g_new0(struct vt_call_rows, 1);

    rows->sheet = sheet;
    rows->selection = selection;
    rows->trails = g_ptr_array_new_with_free_func(trail_free);
    sheet->status =
        sqlite3_prepare_v2(sqlite3_db_handle(sheet->insert),
                           "UPDATE calls SET parent = ? WHERE id = ?", -1, &rows->adopt, NULL);
    return rows;
}

void vt_call_rows_free(struct vt_call_rows *rows)
{
    sqlite3_finalize(rows->adopt);
    g_ptr_array_unref(rows->trails);
    g_free(rows);
}

static struct trail *trail_of(struct vt_call_rows *rows, const struct vt_stack *stack)
{
    struct vt_thread *thread = stack->owner;

    if (!thread->note) {
        struct trail *trail = g_new0(struct trail, 1);

        trail->frames = g_array_new(false, false, sizeof(struct frame));
        g_ptr_array_add(rows->trails, trail);
        thread->note = (intptr_t)trail;
    }
    return (struct trail *)thread->note;
}

static struct frame *top_of(const struct trail *trail)
{
    return trail->frames->len ? &g_array_index(trail->frames, struct frame, trail->frames->len - 1)
                              : NULL;
}

/* Only frames in which something counts get ids and rows. */
static void give_ids(struct vt_call_rows *rows, const struct trail *trail)
{
    struct frame *frames = (void *)trail->frames->data;
    unsigned first = trail->frames->len;

    while (first && !frames[first - 1].id)
        first--;
    for (; first < trail->frames->len; first++)
        frames[first].id = ++rows->last_id;
}

/* A frame is entered again by a jump to its start, of which a watcher does not hear. The node's
 * count starts anew whenever the stack's costs are collected. */
static void read_calls(struct frame *frame)
{
    uint64_t now = frame->node->own.calls + (frame->inner ? frame->inner->own.calls : 0);

    frame->calls += now - MIN(frame->node_calls, now);
    frame->node_calls = now;
}

static void on_enter(void *context, const struct vt_stack *stack, const struct vt_node *past)
{
    struct vt_call_rows *rows = context;
    struct trail *trail = trail_of(rows, stack);
    const struct vt_node *node = stack->at.top;
    struct frame frame = {.node = node,
                          .begin_tsc = past ? trail->outermost.begin_tsc : stack->tsc,
                          .away_ticks = past ? trail->outermost.away_ticks : stack->away_ticks,
                          .node_calls = node->own.calls,
                          .is_whole = stack->counting && !vt_frame_is_inferred(node->kind)};

    if (top_of(trail))
        read_calls(top_of(trail));
    g_array_append_val(trail->frames, frame);
    if (!past || !trail->outermost.id)
        return;
    give_ids(rows, trail);
    sqlite3_bind_int64(rows->adopt, 1, top_of(trail)->id);
    sqlite3_bind_int64(rows->adopt, 2, trail->outermost.id);
    vt_sheet_run(rows->sheet, rows->adopt);
}

static void on_ran(void *rows, const struct vt_stack *stack, unsigned instructions, uint64_t fine)
{
    struct trail *trail = trail_of(rows, stack);
    struct frame *frame = top_of(trail);

    if (stack->at.top != frame->node && !frame->inner) {
        frame->inner = stack->at.top;
        frame->node_calls += frame->inner->own.calls;
    }
    frame->instructions += instructions;
    frame->self_fine += fine;
    if (!frame->id)
        give_ids(rows, trail);
}

static void write_row(struct vt_call_rows *rows, const struct vt_stack *stack,
                      const struct frame *frame, int64_t parent)
{
    const struct vt_selection *selection = rows->selection;
    const struct vt_thread *thread = stack->owner;
    const struct vt_function *function = frame->node->function;
    struct vt_sheet *sheet = rows->sheet;
    double wall_ticks = vt_fine_ticks(vt_frames_age_fine(stack));

    vt_sheet_number(sheet, frame->id);
    vt_sheet_number_if(sheet, parent, parent);
    vt_sheet_text(sheet, function->name);
    vt_sheet_text(sheet, function->module);
    vt_sheet_text(sheet, thread->process->name);
    vt_sheet_number_if(sheet, thread->process->pid >= 0, thread->process->pid);
    vt_sheet_number_if(sheet, thread->tid >= 0, thread->tid);
    vt_sheet_number(sheet, stack->vcpu);
    vt_sheet_text(sheet, vt_frame_kind_name(frame->node->kind));
    vt_sheet_number(sheet, frame->is_whole);
    vt_sheet_time(sheet, MAX(frame->begin_tsc, selection->since_tsc));
    vt_sheet_time(sheet, MIN(MAX(stack->tsc, frame->begin_tsc), selection->until_tsc));
    vt_sheet_number(sheet, frame->calls);
    vt_sheet_number(sheet, frame->instructions);
    vt_sheet_part(sheet, vt_fine_ticks(frame->self_fine), function);
    vt_sheet_duration(sheet, wall_ticks - (stack->away_ticks - frame->away_ticks));
    vt_sheet_duration(sheet, wall_ticks);
    vt_sheet_end_row(sheet);
}

static void on_leave(void *rows, const struct vt_stack *stack, bool cut_short)
{
    struct trail *trail = trail_of(rows, stack);
    struct frame *frame = top_of(trail);

    read_calls(frame);
    frame->is_whole &= !cut_short && stack->counting;
    if (frame->calls || vt_frames_age_fine(stack))
        give_ids(rows, trail);
    if (frame->id)
        write_row(rows, stack, frame, trail->frames->len > 1 ? frame[-1].id : 0);
    if (!frame->node->parent->parent)
        trail->outermost = *frame;
    g_array_set_size(trail->frames, trail->frames->len - 1);
    if (top_of(trail))
        read_calls(top_of(trail));
}

struct vt_watcher vt_call_rows_watcher(struct vt_call_rows *rows)
{
    return (struct vt_watcher){
        .enter = on_enter, .leave = on_leave, .ran = on_ran, .context = rows};
}
