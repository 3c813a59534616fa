/* Reads a vCPU's host events. They lie in blocks, in rows, or in both, which are then merged. */

#include "decoder/capture/database.h"
#include "decoder/capture/event-block.h"

/* The columns of `host_events`. */
enum {
    TSC = 1,
    KIND,
    CPU,
    REASON,
    IP
};

/* The progress of one vCPU has this many steps, and is told after so many events. */
#define PROGRESS_STEPS 1000
#define PROGRESS_EVENTS 4096

/* A block of made-up events can compress a thousandfold, and readers keep something of many events.
 * The times of real events alone take more than a byte each. The vCPUs share the first figure. */
#define MAX_EVENTS 32000000
#define MORE_EVENTS_PER_BYTE 4

struct reading {
    struct vt_capture *capture;
    vt_capture_event_fn *fn;
    void *context;
    unsigned place; /* of the vCPU, among those of the progress */
    uint64_t n_events;

    struct vt_row_cursor *rows;
    bool has_row;
    struct vt_event_unpacker *unpacker; /* NULL until there is a block */
    uint64_t allowed_events;            /* in further blocks */
    const char *fault;
};

static void tell_progress(const struct reading *reading, size_t steps)
{
    const struct vt_capture_progress *progress = &reading->capture->progress;

    if (progress->fn)
        progress->fn(progress->context, (size_t)reading->place * PROGRESS_STEPS + steps,
                     (size_t)progress->vcpus->len * PROGRESS_STEPS);
}

static void pass(struct reading *reading, const struct vt_capture_event *event)
{
    const struct vt_capture_info *info = &reading->capture->info;

    reading->fn(reading->context, event);
    if (++reading->n_events % PROGRESS_EVENTS == 0 && event->tsc >= info->begin_tsc &&
        event->tsc < info->end_tsc)
        tell_progress(reading, (unsigned __int128)(event->tsc - info->begin_tsc) * PROGRESS_STEPS /
                                   (info->end_tsc - info->begin_tsc));
}

static enum vt_event_kind kind_of(const struct vt_row_value *value)
{
    enum vt_event_kind kind = 0;

    if (value->type != SQLITE_TEXT && value->type != SQLITE_BLOB)
        return VT_EVENT_UNKNOWN;
    while (kind < VT_EVENT_UNKNOWN && strcmp(value->bytes, vt_event_kind_names[kind]) != 0)
        kind++;
    return kind;
}

static void pass_rows_until(struct reading *reading, uint64_t tsc)
{
    const struct vt_row_value *values = reading->rows->values;

    for (; reading->has_row && (uint64_t)values[TSC].number <= tsc;
         reading->has_row = vt_row_cursor_next(reading->rows))
        pass(reading, &(struct vt_capture_event){
                          values[TSC].number, kind_of(&values[KIND]), values[CPU].number,
                          values[REASON].type == SQLITE_NULL ? -1 : values[REASON].number,
                          values[IP].number});
}

static void take_event(void *context, const struct vt_capture_event *event)
{
    struct reading *reading = context;

    if (reading->has_row)
        pass_rows_until(reading, event->tsc);
    pass(reading, event);
}

static bool take_block(void *context, sqlite3_stmt *row)
{
    struct reading *reading = context;
    struct vt_event_block block = {sqlite3_column_int64(row, 1), sqlite3_column_int64(row, 2),
                                   sqlite3_column_int64(row, 3), sqlite3_column_blob(row, 4), 0};

    block.frame_bytes = block.frame ? sqlite3_column_bytes(row, 4) : 0;
    reading->allowed_events += MORE_EVENTS_PER_BYTE * block.frame_bytes;
    if (block.n_events > reading->allowed_events) {
        reading->fault = "its host events do not keep to the limit of 32 million, and 4 more for "
                         "each byte of their blocks";
        return false;
    }
    reading->allowed_events -= block.n_events;
    reading->unpacker = reading->unpacker ?: vt_event_unpacker_new();
    reading->fault = vt_event_unpacker_run(reading->unpacker, &block, take_event, reading);
    return !reading->fault;
}

static bool read_blocks(struct reading *reading, unsigned vcpu, GError **error)
{
    bool is_read = vt_capture_read_rows(reading->capture, VT_TABLE_EVENT_BLOCKS, vcpu, take_block,
                                        reading, error);

    g_clear_pointer(&reading->unpacker, vt_event_unpacker_free);
    if (!reading->fault)
        return is_read;
    g_clear_error(error);
    return vt_capture_fail_damaged(reading->capture, reading->fault, error);
}

bool vt_capture_read_events(struct vt_capture *capture, unsigned vcpu, vt_capture_event_fn *fn,
                            void *context, GError **error)
{
    g_auto(vt_row_cursor) rows = {0};
    struct reading reading = {capture, fn, context, .rows = &rows,
                              .allowed_events = MAX_EVENTS / MAX(capture->vcpus->len, 1)};

    if (!vt_database_start_rows(capture, VT_TABLE_HOST_EVENTS, vcpu, &rows, error))
        return false;
    if (capture->progress.fn)
        reading.place = vt_vcpus_count_below(capture->progress.vcpus, vcpu);
    reading.has_row = vt_row_cursor_next(&rows);
    if (!read_blocks(&reading, vcpu, error))
        return false;
    pass_rows_until(&reading, UINT64_MAX);
    tell_progress(&reading, PROGRESS_STEPS);
    return true;
}
