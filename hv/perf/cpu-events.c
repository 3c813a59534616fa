#include "hv/perf/cpu-events.h"

#include "hv/perf/ring.h"

#include <errno.h>
#include <string.h>
#include <sys/ioctl.h>
#include <time.h>
#include <unistd.h>

/* A CPU on which nothing switches gives no other sign of who has it. */
#define LOOK_NS 50000000

struct vt_cpu_events {
    struct vt_ring ring;
    struct vt_clock clock;
    struct vt_sched_tracepoints tracepoints;
    int cpu, fds[VT_N_SCHED_TRACEPOINTS];
    unsigned n_fds;
    uint64_t last_tsc;
    GArray *into;
};

/* PERF_SAMPLE_TID and PERF_SAMPLE_TIME: at the start of a sample, and the end of other records. */
struct stamp {
    struct vt_host_task task;
    uint64_t time;
};

/* A filter may have one page at most, so many threads are matched by their range. */
static char *filter_of(const GArray *tids)
{
    GString *filter = g_string_new(NULL);
    pid_t least = G_MAXINT, most = 0;

    for (unsigned i = 0; i < tids->len; i++) {
        pid_t tid = g_array_index(tids, pid_t, i);

        g_string_append_printf(filter, "%spid==%d", i ? "||" : "", tid);
        least = MIN(least, tid);
        most = MAX(most, tid);
    }
    if (tids->len > 16)
        g_string_printf(filter, "pid>=%d&&pid<=%d", least, most);
    return g_string_free(filter, false);
}

/* Those of a thread would not do: they miss what another CPU does to it (perf_tp_event()). */
static bool open_tracepoints(struct vt_cpu_events *events, const GArray *tids, GError **error)
{
    struct perf_event_attr attr = vt_perf_sampling_attr(&events->clock, PERF_SAMPLE_TID);
    g_autofree char *filter = filter_of(tids);

    attr.type = PERF_TYPE_TRACEPOINT;
    for (int i = 0; i < VT_N_SCHED_TRACEPOINTS; i++) {
        attr.config = events->tracepoints.points[i].id;

        int fd = vt_perf_open(&attr, -1, events->cpu);

        if (fd >= 0)
            events->fds[events->n_fds++] = fd;
        if (fd < 0 || ioctl(fd, PERF_EVENT_IOC_SET_OUTPUT, events->ring.fd) < 0 ||
            ioctl(fd, PERF_EVENT_IOC_SET_FILTER, filter) < 0 ||
            ioctl(fd, PERF_EVENT_IOC_ENABLE, 0) < 0)
            return vt_perf_fail_open(error, "the scheduler's tracepoints", errno);
    }
    return true;
}

struct vt_cpu_events *vt_cpu_events_open(const struct vt_clock *clock,
                                         const struct vt_cpu_events_options *options,
                                         GError **error)
{
    g_autoptr(vt_cpu_events) events = g_new0(struct vt_cpu_events, 1);
    struct perf_event_attr attr = vt_perf_sampling_attr(clock, PERF_SAMPLE_TID);

    attr.type = PERF_TYPE_SOFTWARE;
    attr.config = options->with_switches ? PERF_COUNT_SW_CPU_CLOCK : PERF_COUNT_SW_DUMMY;
    attr.sample_period = LOOK_NS;
    attr.context_switch = options->with_switches;
    attr.watermark = 1;
    attr.wakeup_watermark = options->ring_bytes / 4;
    events->clock = *clock;
    events->cpu = options->cpu;
    events->ring.fd = vt_perf_open(&attr, -1, options->cpu);
    if (events->ring.fd < 0) {
        vt_perf_fail_open(error, "a CPU's scheduler events", errno);
        return NULL;
    }
    if (options->tracepoints)
        events->tracepoints = *options->tracepoints;
    if (!vt_ring_map(&events->ring, options->ring_bytes, error) ||
        (options->tracepoints && !open_tracepoints(events, options->tids, error)))
        return NULL;
    ioctl(events->ring.fd, PERF_EVENT_IOC_ENABLE, 0);
    return g_steal_pointer(&events);
}

void vt_cpu_events_close(struct vt_cpu_events *events)
{
    for (unsigned i = 0; i < events->n_fds; i++)
        close(events->fds[i]);
    vt_ring_close(&events->ring);
    g_free(events);
}

int vt_cpu_events_fd(const struct vt_cpu_events *events)
{
    return events->ring.fd;
}

/* A sample of the clock has four bytes of zeros for its raw data. */
static void read_sample(const struct vt_cpu_events *events, const uint8_t *raw, size_t size,
                        struct vt_cpu_event *event)
{
    uint16_t id;
    int32_t cpu;

    memcpy(&id, raw, sizeof id);
    event->kind = VT_CPU_EVENT_RUNNING;
    for (int i = 0; id && i < VT_N_SCHED_TRACEPOINTS; i++) {
        const struct vt_sched_tracepoint *point = &events->tracepoints.points[i];

        if (id != point->id || MAX(point->tid_offset, point->cpu_offset) + 4 > size)
            continue;
        event->kind = i == VT_SCHED_WAKEUP ? VT_CPU_EVENT_WAKE : VT_CPU_EVENT_MOVE;
        event->task.pid = -1;
        memcpy(&event->task.tid, raw + point->tid_offset, 4);
        memcpy(&cpu, raw + point->cpu_offset, 4);
        event->cpu = cpu;
    }
}

static void report_loss(struct vt_cpu_events *events)
{
    struct vt_cpu_event event = {
        .tsc = events->last_tsc, .cpu = events->cpu, .kind = VT_CPU_EVENT_LOST};

    g_array_append_val(events->into, event);
}

static void on_record(void *context, const struct perf_event_header *record)
{
    struct vt_cpu_events *events = context;
    const uint8_t *body = (const uint8_t *)(record + 1),
                  *end = (const uint8_t *)record + record->size;
    bool sample = record->type == PERF_RECORD_SAMPLE;
    const struct stamp *stamp = (const void *)(sample ? body : end - sizeof *stamp);
    const uint8_t *raw = body + sizeof *stamp + sizeof(uint32_t);
    struct vt_cpu_event event = {
        .tsc = MAX(vt_clock_tsc_from_perf(&events->clock, stamp->time), events->last_tsc),
        .task = stamp->task,
        .cpu = events->cpu};

    if (sample) {
        read_sample(events, raw, end - raw, &event);
    } else if (record->type == PERF_RECORD_SWITCH_CPU_WIDE &&
               record->misc & PERF_RECORD_MISC_SWITCH_OUT) {
        event.kind = record->misc & PERF_RECORD_MISC_SWITCH_OUT_PREEMPT ? VT_CPU_EVENT_PREEMPT
                                                                        : VT_CPU_EVENT_SWITCH;
        memcpy(&event.next, body, sizeof event.next);
    } else {
        if (record->type == PERF_RECORD_LOST)
            report_loss(events);
        return;
    }
    events->last_tsc = event.tsc;
    g_array_append_val(events->into, event);
}

void vt_cpu_events_drain(struct vt_cpu_events *events, GArray *into)
{
    events->into = into;
    if (vt_ring_drain(&events->ring, on_record, events))
        report_loss(events);
}

int vt_cpu_event_compare_times(const void *left, const void *right)
{
    const struct vt_cpu_event *a = left, *b = right;

    return a->tsc < b->tsc ? -1 : a->tsc > b->tsc;
}
