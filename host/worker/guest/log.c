#include "host/worker/guest/log.h"

#include "decoder/sideband/align.h"

/* The quickest of these round trips counts. */
#define READINGS 4

#define USUAL_SHARE 0.9

struct vt_log *vt_log_start(struct vt_agent *agent, bool with_user_space)
{
    struct vt_clock_reading best = {.latest_tsc = UINT64_MAX}, reading;

    for (int i = 0; i < READINGS; i++) {
        if (!vt_agent_watch(agent, with_user_space, &reading))
            return NULL;
        if (reading.latest_tsc - reading.earliest_tsc < best.latest_tsc - best.earliest_tsc)
            best = reading;
    }

    struct vt_log *log = g_new(struct vt_log, 1);

    *log = (struct vt_log){.agent = agent,
                           .readings = {best},
                           .schedule = vt_schedule_new(),
                           .changes = g_array_new(false, false, sizeof(struct vt_agent_change)),
                           .marks = g_ptr_array_new_with_free_func((GDestroyNotify)vt_marks_free)};
    g_array_set_clear_func(log->changes, vt_agent_change_clear);
    return log;
}

void vt_log_free(struct vt_log *log)
{
    vt_schedule_free(log->schedule);
    g_array_unref(log->changes);
    g_ptr_array_unref(log->marks);
    g_free(log);
}

static int compare_changes(const void *left, const void *right)
{
    const struct vt_agent_change *a = left, *b = right;

    return a->ns < b->ns ? -1 : a->ns > b->ns;
}

void vt_log_fetch(struct vt_log *log, GHashTable *names, const struct vt_window *window,
                  uint64_t max_doubt_ticks)
{
    g_autoptr(GHashTable) none = g_hash_table_new(NULL, NULL);
    bool whole = vt_agent_watch(log->agent, names, &log->readings[1]) &&
                 vt_agent_read_log(log->agent, names, log->schedule) &&
                 vt_agent_read_changes(log->agent, log->changes);

    vt_schedule_settle(log->schedule, names ?: none);
    g_array_sort(log->changes, compare_changes);
    log->is_dated = whole && vt_timebase_init(&log->base, log->readings, window) &&
                    log->base.doubt_ticks <= max_doubt_ticks;
}

struct vt_marks *vt_log_marks(struct vt_log *log, unsigned vcpu)
{
    g_ptr_array_add(log->marks, vt_marks_new(vcpu));
    return log->marks->pdata[log->marks->len - 1];
}

void vt_log_store_turns(struct vt_log *log, uint64_t tsc_hz, vt_row_fn *fn, void *context)
{
    double known = vt_align(log->schedule, log->marks, &log->readings[0], tsc_hz, fn, context);
    g_autofree char *text = g_strdup_printf(
        "the thread is not known for %.0f%% of the guest's context switches, so there each process "
        "has one stack on each vCPU. Record a shorter window, or one with fewer gaps.",
        100 - 100 * known);

    if (known < USUAL_SHARE)
        fn(context, VT_TABLE_WARNINGS, g_variant_new(VT_ROW_WARNINGS, text));
}
