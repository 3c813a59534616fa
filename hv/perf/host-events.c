#include "hv/perf/host-events.h"

#include "hv/perf/ring.h"

#include <errno.h>
#include <string.h>
#include <sys/ioctl.h>
#include <time.h>
#include <unistd.h>

struct vt_host_events {
    struct vt_ring ring;
    struct vt_clock clock;
    struct vt_tracepoints tracepoints;
    int tracepoint_fds[VT_N_TRACEPOINTS];
    unsigned n_tracepoint_fds;
    uint64_t last_tsc;

    vt_host_event_fn *fn;
    void *context;
};

/* PERF_SAMPLE_TIME and PERF_SAMPLE_CPU: at the start of a sample, and the end of other records. */
struct stamp {
    uint64_t time;
    uint32_t cpu, reserved;
};

static bool open_tracepoints(struct vt_host_events *events, pid_t tid, GError **error)
{
    struct perf_event_attr attr = vt_perf_sampling_attr(&events->clock, PERF_SAMPLE_CPU);

    attr.type = PERF_TYPE_TRACEPOINT;
    for (int i = 0; i < VT_N_TRACEPOINTS; i++) {
        attr.config = events->tracepoints.ids[i];

        int fd = vt_perf_open(&attr, tid, -1);

        if (fd >= 0)
            events->tracepoint_fds[events->n_tracepoint_fds++] = fd;
        if (fd < 0 || ioctl(fd, PERF_EVENT_IOC_SET_OUTPUT, events->ring.fd) < 0)
            return vt_perf_fail_open(error, "KVM's tracepoints", errno);
    }
    return true;
}

struct vt_host_events *vt_host_events_open(const struct vt_clock *clock,
                                           const struct vt_host_events_options *options,
                                           GError **error)
{
    g_autoptr(vt_host_events) events = g_new0(struct vt_host_events, 1);
    struct perf_event_attr attr = vt_perf_sampling_attr(clock, PERF_SAMPLE_CPU);

    attr.type = PERF_TYPE_SOFTWARE;
    attr.config = PERF_COUNT_SW_DUMMY;
    attr.context_switch = 1;
    attr.watermark = 1;
    attr.wakeup_watermark = options->ring_bytes / 4;
    events->clock = *clock;
    events->ring.fd = vt_perf_open(&attr, options->tid, -1);
    if (events->ring.fd < 0) {
        vt_perf_fail_open(error, "scheduler events", errno);
        return NULL;
    }
    if (options->tracepoints)
        events->tracepoints = *options->tracepoints;
    if (!vt_ring_map(&events->ring, options->ring_bytes, error) ||
        (options->tracepoints && !open_tracepoints(events, options->tid, error)))
        return NULL;
    return g_steal_pointer(&events);
}

void vt_host_events_close(struct vt_host_events *events)
{
    for (unsigned i = 0; i < events->n_tracepoint_fds; i++)
        close(events->tracepoint_fds[i]);
    vt_ring_close(&events->ring);
    g_free(events);
}

int vt_host_events_fd(const struct vt_host_events *events)
{
    return events->ring.fd;
}

void vt_host_events_enable(struct vt_host_events *events)
{
    events->last_tsc = vt_clock_now_tsc();
    ioctl(events->ring.fd, PERF_EVENT_IOC_ENABLE, 0);
    /* Backwards, so that no entry is recorded without its exit and what follows that. */
    for (unsigned i = events->n_tracepoint_fds; i-- > 0;)
        ioctl(events->tracepoint_fds[i], PERF_EVENT_IOC_ENABLE, 0);
}

void vt_host_events_disable(struct vt_host_events *events)
{
    for (unsigned i = 0; i < events->n_tracepoint_fds; i++)
        ioctl(events->tracepoint_fds[i], PERF_EVENT_IOC_DISABLE, 0);
    ioctl(events->ring.fd, PERF_EVENT_IOC_DISABLE, 0);
}

static bool read_sample(const struct vt_host_events *events, const uint8_t *raw, size_t size,
                        struct vt_host_event *event)
{
    static const enum vt_host_event_kind kinds[VT_N_TRACEPOINTS] = {
        VT_HOST_EVENT_KVM_ENTRY,        VT_HOST_EVENT_KVM_EXIT,    VT_HOST_EVENT_NESTED_ENTER,
        VT_HOST_EVENT_NESTED_EXIT_SEEN, VT_HOST_EVENT_NESTED_LEFT,
    };
    const struct vt_tracepoints *points = &events->tracepoints;
    uint16_t id;
    uint32_t isa;

    memcpy(&id, raw, sizeof id);
    for (int i = 0; i < VT_N_TRACEPOINTS; i++) {
        if (id != points->ids[i])
            continue;
        event->kind = kinds[i];
        if (i == VT_TRACEPOINT_EXIT &&
            MAX(points->exit_reason_offset, points->isa_offset) + 4 <= size &&
            points->ip_offset + 8 <= size) {
            memcpy(&event->guest_ip, raw + points->ip_offset, 8);
            memcpy(&event->exit_reason, raw + points->exit_reason_offset, 4);
            memcpy(&isa, raw + points->isa_offset, 4);
            event->isa = isa;
        }
        return true;
    }
    return false;
}

static void report_loss(struct vt_host_events *events, uint64_t until_tsc)
{
    struct vt_host_event event = {.kind = VT_HOST_EVENT_LOST,
                                  .tsc = events->last_tsc,
                                  .cpu = -1,
                                  .lost_until_tsc = until_tsc};

    events->fn(events->context, &event);
}

static void on_record(void *context, const struct perf_event_header *record)
{
    struct vt_host_events *events = context;
    const uint8_t *body = (const uint8_t *)(record + 1),
                  *end = (const uint8_t *)record + record->size;
    bool sample = record->type == PERF_RECORD_SAMPLE;
    const struct stamp *stamp = (const void *)(sample ? body : end - sizeof *stamp);
    const uint8_t *raw = body + sizeof *stamp + sizeof(uint32_t);
    struct vt_host_event event = {
        .tsc = MAX(vt_clock_tsc_from_perf(&events->clock, stamp->time), events->last_tsc),
        .cpu = stamp->cpu,
    };

    if (record->type == PERF_RECORD_LOST) {
        report_loss(events, event.tsc);
        return;
    }
    if (record->type == PERF_RECORD_SWITCH) {
        event.kind = record->misc & PERF_RECORD_MISC_SWITCH_OUT ? VT_HOST_EVENT_SWITCH_OUT
                                                                : VT_HOST_EVENT_SWITCH_IN;
        event.preempted = record->misc & PERF_RECORD_MISC_SWITCH_OUT_PREEMPT;
    } else if (!sample || !read_sample(events, raw, end - raw, &event)) {
        return;
    }
    events->last_tsc = event.tsc;
    events->fn(events->context, &event);
}

void vt_host_events_drain(struct vt_host_events *events, vt_host_event_fn *fn, void *context)
{
    events->fn = fn;
    events->context = context;
    /* The kernel tells of a loss only with its next record, which may be too late or never. */
    if (vt_ring_drain(&events->ring, on_record, events))
        report_loss(events, vt_clock_now_tsc());
}
