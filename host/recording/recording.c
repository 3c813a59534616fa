#include "host/recording/recording.h"

#include "host/recording/rates.h"
#include "host/recording/setup.h"
#include "host/recording/surroundings/surroundings.h"
#include "host/recording/window.h"

#include <poll.h>

#define AUTO_RECORDING __attribute__((cleanup(vt_recording_close))) struct vt_recording

bool vt_recording_run(const struct vt_request *request, struct vt_vm *vm, struct vt_writer *writer,
                      const struct vt_recording_hooks *hooks, struct vt_capture_info *info,
                      GError **error)
{
    AUTO_RECORDING recording = {
        .request = request, .vm = vm, .writer = writer, .hooks = hooks, .info = info};

    if (!vt_recording_open(&recording, error) || !recording.method->open_window(&recording, error))
        return false;

    struct vt_surroundings_monitor *surroundings = recording.surroundings =
        request->surroundings ? vt_surroundings_monitor_start(
                                    vm, request->traceable_pids, &recording.clock,
                                    vt_plan_surroundings_bytes(request, recording.vcpus->len),
                                    writer, recording.write_queue)
                              : NULL;
    /* For `why`, the method thins its trace instead. */
    g_autoptr(vt_rate_monitor) rates = surroundings ? NULL : vt_rate_monitor_new(&recording);

    recording.rates = rates;
    vt_recording_run_window(&recording);
    if (surroundings)
        vt_surroundings_monitor_finish(surroundings, hooks->neighbour_named, hooks->context);
    vt_recording_finish(&recording);
    if (rates)
        vt_rate_monitor_finish(rates);
    return true;
}

/* NULL once the round is to end. */
static struct vt_scheduled_window *wait_for_next_window(struct vt_recording *recording)
{
    struct pollfd waits[] = {{recording->hooks->fd, POLLIN, 0}, {recording->pidfd, POLLIN, 0}};

    for (;;) {
        vt_recording_poll_commands(recording);

        const struct vt_scheduled_window *next =
            g_queue_peek_head(&recording->commands.scheduled_windows);
        int64_t left_us = next ? next->at_us - g_get_monotonic_time() : 0;
        struct timespec left = {left_us / G_USEC_PER_SEC, left_us % G_USEC_PER_SEC * 1000};

        if (waits[1].revents && !recording->info->ended)
            recording->info->ended = g_strdup(VT_ENDED_BY_STOP);
        if (recording->commands.end || recording->info->ended)
            return NULL;
        if (next && left_us <= 0)
            return g_queue_pop_head(&recording->commands.scheduled_windows);
        ppoll(waits, G_N_ELEMENTS(waits), next ? &left : NULL, NULL);
    }
}

static bool run_scheduled_window(struct vt_recording *recording, struct vt_scheduled_window *window,
                                 GError **error)
{
    for (unsigned i = 0; i < recording->vcpus->len; i++) {
        struct vt_recorded_vcpu *recorded = vt_recording_vcpu(recording, i);

        recorded->buffer_bytes = window->vcpus[i].buffer_bytes;
        recorded->node = window->vcpus[i].node;
        recorded->raw_bytes = recorded->exits = 0;
    }
    if (!recording->method->open_window(recording, error))
        return false;
    recording->commands.window_ns = window->window_ns;
    vt_recording_run_window(recording);
    recording->info->windows++;
    window->window_ns =
        vt_capture_ns(recording->info, recording->info->end_tsc - recording->opened.tsc);
    for (unsigned i = 0; i < recording->vcpus->len; i++) {
        window->vcpus[i].raw_bytes = vt_recording_vcpu(recording, i)->raw_bytes;
        window->vcpus[i].exits = vt_recording_vcpu(recording, i)->exits;
    }
    recording->hooks->window_closed(recording->hooks->context, window,
                                    recording->opened.realtime_ns);
    return true;
}

bool vt_recording_run_round(const struct vt_request *request, struct vt_vm *vm,
                            struct vt_writer *writer, const struct vt_recording_hooks *hooks,
                            struct vt_capture_info *info, GError **error)
{
    AUTO_RECORDING recording = {.request = request,
                                .vm = vm,
                                .writer = writer,
                                .hooks = hooks,
                                .info = info,
                                .is_round = true};
    g_autoptr(GError) failure = NULL;

    if (!vt_recording_open(&recording, error))
        return false;
    hooks->opened(hooks->context, info);
    for (struct vt_scheduled_window *window;
         !failure && (window = wait_for_next_window(&recording)); g_free(window))
        run_scheduled_window(&recording, window, &failure);
    if (failure && !info->windows) {
        g_propagate_error(error, g_steal_pointer(&failure));
        return false;
    }
    if (failure)
        vt_writer_warn(writer, "the round ended early: %s", failure->message);
    /* Being told to end is a round's usual way. */
    if (!g_strcmp0(info->ended, recording.commands.end))
        g_clear_pointer(&info->ended, g_free);
    recording.method->close_window(&recording);
    vt_recording_finish(&recording);
    return true;
}

/* Returns when the whole part begins, and sets when any does. */
static uint64_t flush_rings(struct vt_recording *recording, uint64_t *earliest_tsc)
{
    const struct vt_capture_info *info = recording->info;
    uint64_t most_ticks = VT_RING_MAX_REACH_NS / 1e9 * info->tsc_hz;
    uint64_t begin_tsc = info->end_tsc - MIN(info->end_tsc - info->begin_tsc, most_ticks);

    *earliest_tsc = info->end_tsc;
    for (unsigned i = 0; i < recording->vcpus->len; i++) {
        const struct vt_recorded_vcpu *recorded = vt_recording_vcpu(recording, i);

        begin_tsc = MAX(begin_tsc, MAX(recorded->events_since_tsc, recorded->trace_since_tsc));
        if (recording->supervisor)
            *earliest_tsc = MIN(*earliest_tsc, MAX(recorded->trace_since_tsc, info->begin_tsc));
    }
    begin_tsc = MIN(begin_tsc, info->end_tsc);
    *earliest_tsc = MIN(*earliest_tsc, begin_tsc);
    for (unsigned i = 0; i < recording->vcpus->len; i++)
        vt_recorded_vcpu_spool_ring(vt_recording_vcpu(recording, i), begin_tsc);
    return begin_tsc;
}

/* The worker is told of all the time for which it has followed the guest. */
bool vt_recording_run_ring(const struct vt_request *request, struct vt_vm *vm,
                           struct vt_writer *writer, const struct vt_recording_hooks *hooks,
                           const struct vt_ring_hooks *ring, struct vt_capture_info *info,
                           uint64_t *held_ns, GError **error)
{
    AUTO_RECORDING recording = {
        .request = request, .vm = vm, .writer = writer, .hooks = hooks, .info = info, .ring = ring};
    uint64_t earliest_tsc;

    if (!vt_recording_open(&recording, error))
        return false;
    for (unsigned i = 0; i < recording.vcpus->len; i++)
        vt_recorded_vcpu_make_ring(vt_recording_vcpu(&recording, i), recording.work.ring_events,
                                   ring->event, hooks->context);
    if (!recording.method->open_window(&recording, error))
        return false;
    vt_recording_run_window(&recording);

    /* A ring may have run for an hour, in which the wall's clock has drifted from the TSC. */
    struct vt_clock_anchor now = vt_clock_anchor_now();
    uint64_t begin_tsc = flush_rings(&recording, &earliest_tsc);

    vt_recording_finish(&recording);
    *held_ns = vt_capture_ns(info, info->end_tsc - earliest_tsc);
    info->shared = begin_tsc > info->begin_tsc;
    info->begin_tsc = begin_tsc;
    info->begin_unix_ns = now.realtime_ns - vt_capture_time_ns(info, now.tsc);
    return true;
}
