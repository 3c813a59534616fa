#include "host/recording/window.h"

#include "host/recording/rates.h"
#include "host/recording/surroundings/surroundings.h"

#include <poll.h>

/* The places in the array of descriptors that a window waits on. */
enum {
    COMMANDS,
    VM_EXITED,
    FIRST_VCPU
};

/* How often a ring is polled, by how fast its fastest buffer has filled. */
struct ring_pace {
    int64_t wait_us, polled_us;
    double fills;
};

static void keep_pace(struct ring_pace *pace, const GArray *fills)
{
    int64_t now_us = g_get_monotonic_time();
    double most = 0;

    if (now_us - pace->polled_us < pace->wait_us)
        return;
    for (unsigned i = 0; i < fills->len; i++)
        most = MAX(most, g_array_index(fills, double, i));
    pace->wait_us = vt_plan_ring_poll_us(now_us - pace->polled_us, most - pace->fills);
    pace->polled_us = now_us;
    pace->fills = most;
}

static void poll_ring(struct vt_recording *recording, struct ring_pace *pace)
{
    g_autoptr(GArray) fills = g_array_new(false, false, sizeof(double));

    for (unsigned i = 0; i < recording->vcpus->len; i++)
        g_array_append_vals(fills,
                            &(double){vt_recorded_vcpu_fills(vt_recording_vcpu(recording, i))}, 1);
    recording->method->add_fills(recording, fills);
    keep_pace(pace, fills);
    recording->ring->poll(recording->hooks->context, (const void *)fills->data, fills->len,
                          &recording->commands);
}

/* Returns why the window ended early, or NULL. */
static const char *wait_for_end(struct vt_recording *recording, enum vt_draining draining,
                                int64_t begin_us)
{
    unsigned count = FIRST_VCPU + (draining == VT_DRAINING_ALL ? recording->vcpus->len : 0);
    g_autofree struct pollfd *waits = g_new(struct pollfd, count);
    struct ring_pace pace = {.wait_us = VT_PLAN_MIN_RING_POLL_US, .polled_us = begin_us};

    waits[COMMANDS] = (struct pollfd){recording->hooks->fd, POLLIN, 0};
    waits[VM_EXITED] = (struct pollfd){recording->pidfd, POLLIN, 0};
    for (unsigned i = FIRST_VCPU; i < count; i++)
        waits[i] = (struct pollfd){
            vt_host_events_fd(vt_recording_vcpu(recording, i - FIRST_VCPU)->events), POLLIN, 0};
    /* Commands that were read together with an earlier one would wake nobody. */
    vt_recording_poll_commands(recording);
    for (int64_t left_us; !recording->commands.end &&
                          (left_us = begin_us + (recording->commands.window_ns + 999) / 1000 -
                                     g_get_monotonic_time()) > 0;) {
        if (draining != VT_DRAINING_NONE)
            left_us = MIN(left_us, recording->ring ? pace.wait_us : VT_RECORDING_POLL_US);
        if (recording->rates) {
            int64_t due_us = vt_rate_monitor_poll(recording->rates);

            left_us = MIN(left_us, due_us);
        }
        ppoll(waits, count,
              &(struct timespec){left_us / G_USEC_PER_SEC, left_us % G_USEC_PER_SEC * 1000}, NULL);
        if (waits[COMMANDS].revents)
            vt_recording_poll_commands(recording);
        if (waits[VM_EXITED].revents)
            return VT_ENDED_BY_STOP;
        if (vt_writer_has_failed(recording->writer))
            return "write-failed";
        if (vt_writer_is_full(recording->writer))
            return VT_GAP_STORE_FULL;
        for (unsigned i = FIRST_VCPU; i < count; i++)
            waits[i].fd = waits[i].revents & POLLHUP ? -1 : waits[i].fd;
        if (draining == VT_DRAINING_ALL)
            vt_recording_drain_vcpus(recording);
        vt_placement_begin_urgent(recording->placement);
        recording->method->drain(recording);
        vt_placement_end_urgent(recording->placement);
        if (recording->ring)
            poll_ring(recording, &pace);
    }
    return recording->commands.end;
}

/* What was not recorded since the window before. */
static void add_gaps_between_windows(struct vt_recording *recording, uint64_t resumed_tsc,
                                     uint64_t begin_tsc)
{
    for (unsigned i = 0; i < recording->vcpus->len; i++) {
        struct vt_recorded_vcpu *recorded = vt_recording_vcpu(recording, i);

        vt_spool_add_gap(recorded->spool, VT_GAP_BETWEEN_WINDOWS, recording->info->end_tsc,
                         begin_tsc);
        vt_timeline_skip(&recorded->timeline, recording->stopped_tsc, resumed_tsc);
    }
}

static void stop_window(struct vt_recording *recording)
{
    vt_placement_begin_urgent(recording->placement);
    recording->method->stop(recording);
    recording->stopped_tsc = vt_clock_now_tsc();
    for (unsigned i = 0; i < recording->vcpus->len; i++)
        vt_host_events_disable(vt_recording_vcpu(recording, i)->events);
    vt_write_queue_set_window(recording->write_queue, false);
    vt_recording_drain_vcpus(recording);
    if (!vt_recording_is_round(recording))
        vt_placement_set_urgency(recording->placement, VT_URGENCY_NONE);
    if (recording->ring)
        recording->ring->frozen(recording->hooks->context, recording->info);
    recording->method->flush(recording);
    if (recording->rates)
        vt_rate_monitor_stop(recording->rates);
}

/* The window lies within the time for which all events were on. */
void vt_recording_run_window(struct vt_recording *recording)
{
    struct vt_capture_info *info = recording->info;

    if (!info->end_tsc)
        recording->slew = vt_clock_slew_now();
    if (recording->request->surroundings)
        vt_placement_set_urgency(recording->placement, VT_URGENCY_EVENTS);
    vt_write_queue_set_window(recording->write_queue, true);
    for (unsigned i = 0; !recording->skips_host_events && i < recording->vcpus->len; i++)
        vt_host_events_enable(vt_recording_vcpu(recording, i)->events);

    uint64_t resumed_tsc = vt_clock_now_tsc();
    enum vt_draining draining = recording->method->start(recording);

    if (recording->surroundings)
        vt_surroundings_monitor_await_window(recording->surroundings);
    recording->opened = vt_clock_anchor_now();

    int64_t begin_us = g_get_monotonic_time();

    if (info->end_tsc) {
        add_gaps_between_windows(recording, resumed_tsc, recording->opened.tsc);
    } else {
        info->begin_tsc = recording->opened.tsc;
        info->begin_unix_ns = recording->opened.realtime_ns;
    }
    if (recording->surroundings)
        vt_surroundings_monitor_set_window(recording->surroundings, info->begin_tsc, UINT64_MAX);
    if (recording->rates)
        vt_rate_monitor_start(recording->rates);
    if (!vt_recording_is_round(recording))
        recording->hooks->opened(recording->hooks->context, info);
    info->ended = g_strdup(wait_for_end(recording, draining, begin_us));
    if (recording->surroundings)
        vt_surroundings_monitor_await_window(recording->surroundings);
    info->end_tsc = vt_clock_now_tsc();
    if (recording->surroundings)
        vt_surroundings_monitor_set_window(recording->surroundings, info->begin_tsc, info->end_tsc);
    stop_window(recording);
    info->wall_second_ns = vt_clock_second_since(&recording->slew);
    recording->method->close_window(recording);
}
