#include "hv/perf/pt-event.h"

#include "hv/perf/pt-usage.h"
#include "hv/perf/ring.h"

#include <errno.h>
#include <inttypes.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#define WITNESS_BYTES 512

struct mark {
    uint64_t offset;
    enum vt_pt_break cause;
};

struct vt_pt_event {
    struct vt_ring ring;
    uint8_t *aux;
    size_t aux_bytes;
    enum vt_pt_fill fill;
    GMutex lock; /* keeps a restart from undoing a disable */
    _Atomic bool enabled;
    uint64_t tail, previous_tail;
    GArray *marks;
    GArray *pauses; /* struct mark, under the lock */
    _Atomic bool has_pauses;

    /* Of a ring: its head when it was last gauged, and the bytes before that. */
    uint64_t gauged_head;
    uint8_t witness[WITNESS_BYTES];
};

static bool fail_busy(GError **error)
{
    g_autofree char *holders = vt_pt_usage_holders("");

    return vt_hv_fail(error, VT_HV_ERROR_FAILED,
                      VT_PT_BUSY " (%s).\n"
                                 "Stop it and try again, or use --scope host, which needs no PT.",
                      holders ? holders : "or LBR, which excludes PT on this CPU");
}

static bool set_filter(int fd, const struct vt_pt_event_options *options, GError **error)
{
    g_autoptr(GString) filter = g_string_new(NULL);

    for (unsigned i = 0; i < options->n_ranges; i++)
        g_string_append_printf(filter, "%sfilter 0x%" PRIx64 "/0x%" PRIx64, i ? "," : "",
                               options->ranges[i].start, options->ranges[i].size_bytes);
    if (filter->len && ioctl(fd, PERF_EVENT_IOC_SET_FILTER, filter->str) < 0)
        return vt_hv_fail(error, VT_HV_ERROR_UNSUPPORTED,
                          "the kernel would not take the address filter: %s", g_strerror(errno));
    return true;
}

/* For a thread's event, rb_alloc_aux() takes pages from the node on which we run, whatever our
 * memory policy is. A buffer that we cannot write, and so have no tail in, overwrites itself. */
static void *map_buffer(const struct vt_ring *ring, const struct vt_pt_event_options *options,
                        GError **error)
{
    const cpu_set_t *near = options->node_cpus;
    cpu_set_t usual;
    bool moved = near && !CPU_ISSET(sched_getcpu(), near) &&
                 !sched_getaffinity(0, sizeof usual, &usual) &&
                 !sched_setaffinity(0, sizeof *near, near);
    void *buffer = vt_perf_map(ring->fd, options->aux_bytes, ring->page->aux_offset,
                               options->fill != VT_PT_FILL_RING, error);

    if (moved)
        sched_setaffinity(0, sizeof usual, &usual);
    return buffer;
}

struct vt_pt_event *vt_pt_event_open(const struct vt_pt_pmu *pmu,
                                     const struct vt_pt_event_options *options, GError **error)
{
    g_autoptr(vt_pt_event) event = g_new0(struct vt_pt_event, 1);
    struct perf_event_attr attr = {
        .type = pmu->type,
        .config = options->attr_config,
        .sample_period = 1,
        .disabled = 1,
        /* It also caps a ToPA region. Older drivers report a full buffer of one region as empty. */
        .aux_watermark = MIN(options->aux_bytes / (options->fill == VT_PT_FILL_DRAIN ? 4 : 2),
                             UINT32_C(1) << 31),
    };

    event->marks = g_array_new(false, false, sizeof(struct mark));
    event->pauses = g_array_new(false, false, sizeof(struct mark));
    g_mutex_init(&event->lock);
    event->fill = options->fill;
    event->aux_bytes = options->aux_bytes;
    event->ring.fd =
        vt_perf_open(&attr, options->tid ? options->tid : -1, options->tid ? -1 : options->cpu);
    if (event->ring.fd < 0) {
        errno == EBUSY ? fail_busy(error) : vt_perf_fail_open(error, "Intel PT", errno);
        return NULL;
    }
    if (!set_filter(event->ring.fd, options, error) ||
        !vt_ring_map(&event->ring, VT_PT_RECORDS_BYTES, error))
        return NULL;

    event->ring.page->aux_offset = VT_PERF_PAGE_BYTES + VT_PT_RECORDS_BYTES;
    event->ring.page->aux_size = options->aux_bytes;
    event->aux = map_buffer(&event->ring, options, error);
    return event->aux ? g_steal_pointer(&event) : NULL;
}

void vt_pt_event_close(struct vt_pt_event *event)
{
    if (event->aux)
        munmap(event->aux, event->aux_bytes);
    vt_ring_close(&event->ring);
    g_array_unref(event->marks);
    g_array_unref(event->pauses);
    g_mutex_clear(&event->lock);
    g_free(event);
}

int vt_pt_event_fd(const struct vt_pt_event *event)
{
    return event->ring.fd;
}

void vt_pt_event_enable(struct vt_pt_event *event)
{
    event->enabled = true;
    ioctl(event->ring.fd, PERF_EVENT_IOC_ENABLE, 0);
}

void vt_pt_event_disable(struct vt_pt_event *event)
{
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&event->lock);

    event->enabled = false;
    ioctl(event->ring.fd, PERF_EVENT_IOC_DISABLE, 0);
}

/* Returns whether the event is meant to be on. */
static bool control_if_enabled(struct vt_pt_event *event, unsigned long request)
{
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&event->lock);

    if (event->enabled)
        ioctl(event->ring.fd, request, 0);
    return event->enabled;
}

void vt_pt_event_publish(struct vt_pt_event *event)
{
    uint64_t period = 1;

    ioctl(event->ring.fd, PERF_EVENT_IOC_PERIOD, &period);
}

static void note_loss(void *context, const struct perf_event_header *record)
{
    struct vt_pt_event *event = context;
    const uint64_t *body = (const uint64_t *)(record + 1);

    if (record->type != PERF_RECORD_AUX ||
        !(body[2] & (PERF_AUX_FLAG_TRUNCATED | PERF_AUX_FLAG_PARTIAL)))
        return;

    struct mark mark = {body[0] + body[1],
                        body[2] & PERF_AUX_FLAG_PARTIAL ? VT_PT_BREAK_PARTIAL : VT_PT_BREAK_FULL};

    g_array_append_val(event->marks, mark);
}

static uint64_t load_head(const struct vt_pt_event *event)
{
    return __atomic_load_n(&event->ring.page->aux_head, __ATOMIC_ACQUIRE);
}

uint64_t vt_pt_event_written_bytes(const struct vt_pt_event *event)
{
    return load_head(event);
}

void vt_pt_event_pause(struct vt_pt_event *event)
{
    vt_pt_event_disable(event);

    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&event->lock);

    g_array_append_vals(event->pauses, (&(struct mark){load_head(event), VT_PT_BREAK_PAUSED}), 1);
    event->has_pauses = true;
}

static int compare_marks(const void *left, const void *right)
{
    const struct mark *a = left, *b = right;

    return (a->offset > b->offset) - (a->offset < b->offset);
}

/* A later one has to wait, since the losses before it are not known yet. */
static void mark_pauses(struct vt_pt_event *event, uint64_t head)
{
    if (!event->has_pauses)
        return;

    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&event->lock);
    unsigned count = 0;

    while (count < event->pauses->len &&
           g_array_index(event->pauses, struct mark, count).offset <= head)
        count++;
    g_array_append_vals(event->marks, event->pauses->data, count);
    g_array_sort(event->marks, compare_marks);
    g_array_remove_range(event->pauses, 0, count);
    event->has_pauses = event->pauses->len;
}

static void hand_over(struct vt_pt_event *event, uint64_t until, const struct vt_pt_sink *sink)
{
    while (event->tail < until) {
        size_t offset = event->tail & (event->aux_bytes - 1);
        size_t size = MIN(until - event->tail, event->aux_bytes - offset);

        sink->bytes(sink->context, event->aux + offset, size);
        event->tail += size;
    }
}

/* Here the head is an offset, and only the bytes beyond it tell whether the ring has wrapped. */
static size_t drain_ring(struct vt_pt_event *event, const struct vt_pt_sink *sink)
{
    uint64_t head = load_head(event) & (event->aux_bytes - 1);
    bool wrapped = false;

    for (size_t i = head; i < event->aux_bytes && !wrapped; i++)
        wrapped = event->aux[i];
    if (wrapped)
        sink->broke(sink->context, VT_PT_BREAK_OVERWRITTEN);
    event->tail = wrapped ? head : 0;
    hand_over(event, head + (wrapped ? event->aux_bytes : 0), sink);
    vt_ring_drain(&event->ring, note_loss, event);
    if (event->marks->len)
        sink->broke(sink->context, g_array_index(event->marks, struct mark, 0).cause);
    return wrapped ? event->aux_bytes : head;
}

/* The head does not tell how often the ring has wrapped, but bytes that have changed do. */
size_t vt_pt_event_gauge(struct vt_pt_event *event)
{
    uint64_t mask = event->aux_bytes - 1, head = load_head(event) & mask;
    size_t size_bytes = (head - event->gauged_head) & mask;
    bool has_lapped = false;

    for (size_t i = 0; i < WITNESS_BYTES; i++) {
        has_lapped |= event->witness[i] != event->aux[(event->gauged_head - 1 - i) & mask];
        event->witness[i] = event->aux[(head - 1 - i) & mask];
    }
    event->gauged_head = head;
    return size_bytes + (has_lapped && size_bytes <= mask - WITNESS_BYTES ? event->aux_bytes : 0);
}

size_t vt_pt_event_drain(struct vt_pt_event *event, const struct vt_pt_sink *sink)
{
    if (event->fill == VT_PT_FILL_RING)
        return drain_ring(event, sink);

    /* The kernel writes a record before it moves the head, so no loss below this head is missed. */
    uint64_t begin = event->tail, head = load_head(event);
    bool records_lost = vt_ring_drain(&event->ring, note_loss, event);

    /* A start that finds no space disables the event with no record (perf_aux_output_begin). */
    uint64_t told_tail = event->ring.page->aux_tail;
    bool unsure = head - told_tail + 1 >= event->aux_bytes ||
                  head - event->previous_tail + 1 == event->aux_bytes ||
                  (records_lost && event->fill == VT_PT_FILL_DRAIN);

    /* On CPU 0 before Linux 6.16 the kernel fails to disable it, and ENABLE alone does nothing. */
    bool restart =
        (unsure || event->marks->len) && control_if_enabled(event, PERF_EVENT_IOC_DISABLE);

    if (restart) {
        head = load_head(event);
        vt_ring_drain(&event->ring, note_loss, event);
    }

    bool has_lost = restart || unsure || event->marks->len;

    mark_pauses(event, head);
    for (unsigned i = 0; i < event->marks->len; i++) {
        const struct mark *mark = &g_array_index(event->marks, struct mark, i);

        hand_over(event, mark->offset, sink);
        sink->broke(sink->context, mark->cause);
    }

    bool broke_last = event->marks->len && event->tail == head;

    hand_over(event, head, sink);
    if (has_lost && !broke_last)
        sink->broke(sink->context, VT_PT_BREAK_FULL);
    g_array_set_size(event->marks, 0);

    /* With a tail inside a page, pt_buffer_reset_markers() can put the STOP mark behind the head
     * when the buffer is nearly full, and the CPU then overwrites what we have not read. */
    uint64_t tail = event->tail - event->tail % VT_PERF_PAGE_BYTES;

    event->previous_tail = restart ? tail : told_tail;
    __atomic_store_n(&event->ring.page->aux_tail, tail, __ATOMIC_RELEASE);
    if (restart)
        control_if_enabled(event, PERF_EVENT_IOC_ENABLE);
    return event->tail - begin;
}
