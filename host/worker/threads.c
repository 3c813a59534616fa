#include "host/worker/threads.h"

#include "decoder/sideband/align.h"
#include "hv/perf/clock.h"

/* The quickest of these round trips ties the guest's clock to ours. */
#define READINGS 4

#define USUAL_SHARE 0.9

struct vt_thread_log {
    struct vt_agent *agent;
    struct vt_guest *guest;
    struct vt_clock_reading reading;
    struct vt_schedule *schedule;

    GPtrArray *marks;
};

struct vt_thread_log *vt_thread_log_start(struct vt_agent *agent, struct vt_guest *guest)
{
    struct vt_clock_reading best = {0, 0, UINT64_MAX};

    for (int i = 0; i < READINGS; i++) {
        struct vt_clock_reading reading = {.earliest_tsc = vt_clock_now_tsc()};

        if (!vt_agent_watch(agent, &reading.ns))
            return NULL;
        reading.latest_tsc = vt_clock_now_tsc();
        if (reading.latest_tsc - reading.earliest_tsc < best.latest_tsc - best.earliest_tsc)
            best = reading;
    }

    struct vt_thread_log *log = g_new(struct vt_thread_log, 1);

    *log = (struct vt_thread_log){
        .agent = agent,
        .guest = guest,
        .reading = best,
        .schedule = vt_schedule_new(),
        .marks = g_ptr_array_new_with_free_func((GDestroyNotify)vt_marks_free)};
    return log;
}

void vt_thread_log_free(struct vt_thread_log *log)
{
    vt_schedule_free(log->schedule);
    g_ptr_array_unref(log->marks);
    g_free(log);
}

void vt_thread_log_fetch(struct vt_thread_log *log, bool named)
{
    g_autoptr(GHashTable) names = vt_guest_names_before(log->guest);

    vt_agent_read_log(log->agent, named, log->schedule);
    vt_schedule_settle(log->schedule, names);
}

struct vt_marks *vt_thread_log_marks(struct vt_thread_log *log, unsigned vcpu)
{
    g_ptr_array_add(log->marks, vt_marks_new(vcpu));
    return log->marks->pdata[log->marks->len - 1];
}

void vt_thread_log_store(struct vt_thread_log *log, uint64_t tsc_hz, vt_row_fn *fn, void *context)
{
    double known = vt_align(log->schedule, log->marks, &log->reading, tsc_hz, fn, context);
    g_autofree char *text = g_strdup_printf(
        "the thread is not known for %.0f%% of the guest's context switches, so there each process "
        "has one stack on each vCPU. Record a shorter window, or one with fewer gaps.",
        100 - 100 * known);

    if (known < USUAL_SHARE)
        fn(context, VT_TABLE_WARNINGS, g_variant_new(VT_ROW_WARNINGS, text));
}
