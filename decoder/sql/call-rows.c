#include "decoder/sql/call-rows.h"

#include "decoder/analysis/calls/call-frames.h"

struct vt_call_rows {
    struct vt_sheet *sheet;
    const struct vt_selection *selection;
    sqlite3_stmt *adopt;
    struct vt_call_frames *frames;
};

static void adopt_row(void *context, const struct vt_stack *stack,
                      const struct vt_call_frame *frame)
{
    const struct vt_call_rows *rows = context;

    (void)stack;
    if (!frame->adopted)
        return;
    sqlite3_bind_int64(rows->adopt, 1, frame->id);
    sqlite3_bind_int64(rows->adopt, 2, frame->adopted);
    vt_sheet_run(rows->sheet, rows->adopt);
}

static void write_row(void *context, const struct vt_stack *stack,
                      const struct vt_call_frame *frame)
{
    const struct vt_call_rows *rows = context;
    const struct vt_selection *selection = rows->selection;
    const struct vt_thread *thread = stack->owner;
    const struct vt_function *function = frame->node->function;
    struct vt_sheet *sheet = rows->sheet;
    double wall_ticks = vt_fine_ticks(vt_frames_age_fine(stack));

    vt_sheet_number(sheet, frame->id);
    vt_sheet_number_if(sheet, frame->parent, frame->parent);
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

struct vt_call_rows *vt_call_rows_new(struct vt_sheet *sheet, const struct vt_selection *selection)
{
    struct vt_call_rows *rows = g_new0(struct vt_call_rows, 1);

    rows->sheet = sheet;
    rows->selection = selection;
    rows->frames = vt_call_frames_new(
        &(struct vt_frame_listener){.open = adopt_row, .close = write_row, .context = rows});
    sheet->status =
        sqlite3_prepare_v2(sqlite3_db_handle(sheet->insert),
                           "UPDATE calls SET parent = ? WHERE id = ?", -1, &rows->adopt, NULL);
    return rows;
}

void vt_call_rows_free(struct vt_call_rows *rows)
{
    sqlite3_finalize(rows->adopt);
    vt_call_frames_free(rows->frames);
    g_free(rows);
}

struct vt_watcher vt_call_rows_watcher(struct vt_call_rows *rows)
{
    return vt_call_frames_watcher(rows->frames);
}
