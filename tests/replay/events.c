#include "tests/replay/events.h"

#include "tests/replay/records.h"
#include "tests/replay/stream.h"

#include <errno.h>
#include <inttypes.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <time.h>

#define MAX_FDS 65536
#define MAX_VCPUS 1024
#define CONFIG_MTC (1u << 9)
#define CONFIG_MTC_PERIOD_SHIFT 14
#define LEAST_WAIT_NS 100000
#define BUSY_WAIT_NS 2000000
#define USUAL_WAIT_NS 20000000
#define EXIT_AND_ENTRY_BYTES 152

struct event {
    struct perf_event_attr attr;
    int fd;
    bool is_cpu_wide;
    const struct vcpu *vcpu; /* that it follows, or that has its CPU; or NULL */
    struct event *output;    /* whose ring it writes to, if not its own */
    uint64_t opened_tsc;

    GMutex lock;
    bool is_enabled, has_wakeup;
    uint64_t enabled_tsc, wakeup_head;
    struct records records;

    /* Of the scheduler's and KVM's events. */
    struct step step;
    uint64_t next_tick_tsc;
    bool has_entries, has_exits, has_wakeups;

    /* Of PT. */
    struct stream stream;
    bool overwrites;
    uint64_t published_head, enabled_head, cpu_ns;
};

/* An event is never freed, since another thread may be making it catch up. */
static GMutex table_lock;
static GSList *all_events;
static struct event *_Atomic by_fd[MAX_FDS], *_Atomic of_threads[MAX_VCPUS];
static int last_fd;
static _Atomic uint64_t later_tsc;

static bool is_pt(const struct event *event)
{
    return event->attr.type == PT_TYPE;
}

/* exclusive_event_init() and exclusive_event_installable(), within this process. */
static bool is_pt_taken(const struct event *wanted)
{
    for (int fd = 0; fd <= last_fd; fd++) {
        const struct event *other = by_fd[fd];

        if (other && is_pt(other) &&
            (other->is_cpu_wide != wanted->is_cpu_wide ||
             (other->vcpu && other->vcpu == wanted->vcpu)))
            return true;
    }
    return false;
}

int event_open(const struct perf_event_attr *attr, pid_t tid, int cpu)
{
    host_calibrate();

    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&table_lock);
    struct event *event = g_new(struct event, 1);
    unsigned mtc_period = attr->config >> CONFIG_MTC_PERIOD_SHIFT & 15;

    *event = (struct event){.attr = *attr,
                            .is_cpu_wide = tid < 0,
                            .vcpu = tid < 0 ? host_vcpu_on(cpu) : host_vcpu_of(tid),
                            .opened_tsc = host_now(),
                            .records.sample_type = attr->sample_type};
    event->stream.vcpu = event->vcpu;
    event->stream.mtc_ticks = attr->config & CONFIG_MTC ? TICKS_PER_CRYSTAL << mtc_period : 0;
    all_events = g_slist_prepend(all_events, event);
    if (is_pt(event) && is_pt_taken(event)) {
        errno = EBUSY;
        return -1;
    }
    event->fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (event->fd < 0)
        return -1;
    g_assert(event->fd < MAX_FDS && host.n_vcpus <= MAX_VCPUS);
    if (attr->context_switch && event->vcpu && !event->is_cpu_wide)
        of_threads[event->vcpu->index] = event;
    last_fd = MAX(last_fd, event->fd);
    by_fd[event->fd] = event;
    return event->fd;
}

struct event *event_of(int fd)
{
    return fd >= 0 && fd < MAX_FDS ? by_fd[fd] : NULL;
}

static void add_step(struct event *event)
{
    const struct step *step = &event->step;

    if (step->kind == STEP_ENTRY || step->kind == STEP_EXIT) {
        if (step->kind == STEP_ENTRY ? event->has_entries : event->has_exits)
            records_add_kvm(&event->records, event->vcpu, step);
        return;
    }
    if (step->kind == STEP_SWITCH_IN && event->has_wakeups)
        records_add_wakeup(&event->records, event->vcpu, step->tsc);
    if (event->attr.context_switch)
        records_add_switch(&event->records, event->vcpu, step, event->is_cpu_wide);
}

static void run_records(struct event *event, uint64_t tsc)
{
    uint64_t n_lost = event->records.n_lost;

    while (MIN(event->step.tsc, event->next_tick_tsc) <= tsc) {
        if (event->step.tsc <= event->next_tick_tsc) {
            /* Once one is lost, so is the rest, at no cost to a reader that is behind. */
            if (event->records.n_lost > n_lost && !event->is_cpu_wide)
                event->records.n_lost++;
            else
                add_step(event);
            step_advance(&event->step);
            continue;
        }
        records_add_tick(&event->records, step_finds_running(&event->step) ? event->vcpu : NULL,
                         event->next_tick_tsc);
        event->next_tick_tsc += event->attr.sample_period * host.tsc_hz / 1000000000;
    }
    if (event->records.page && event->records.page->data_head >= event->wakeup_head) {
        event->wakeup_head = event->records.page->data_head + event->attr.wakeup_watermark + 1;
        event->has_wakeup = event->records.page->data_head;
    }
}

/* A thread's host events are visible before the trace of the same time is. */
static void run_thread_records(const struct vcpu *vcpu, uint64_t tsc)
{
    struct event *event = vcpu ? of_threads[vcpu->index] : NULL;

    if (!event)
        return;
    g_mutex_lock(&event->lock);
    if (event->is_enabled)
        run_records(event, tsc);
    g_mutex_unlock(&event->lock);
}

/* perf_aux_output_end(). */
static void publish(struct event *event, uint64_t flags)
{
    uint64_t head = event->stream.head;

    run_thread_records(event->vcpu, event->stream.tsc);
    if (!event->overwrites && (head > event->published_head || flags))
        records_add_aux(&event->records, event->published_head, head - event->published_head,
                        flags);
    event->published_head = head;
    __atomic_store_n(&event->records.page->aux_head,
                     event->overwrites ? head & (event->stream.size_bytes - 1) : head,
                     __ATOMIC_RELEASE);
    if (!event->overwrites && (head >= event->wakeup_head || flags)) {
        event->wakeup_head = head + event->attr.aux_watermark;
        event->has_wakeup = true;
    }
}

static void turn_off_pt(struct event *event, bool is_full)
{
    publish(event, is_full ? PERF_AUX_FLAG_TRUNCATED : 0);
    event->is_enabled = false;
    if (event->vcpu)
        host_log("\"kind\": \"trace\", \"vcpu\": %u, \"begin_tsc\": %" PRIu64
                 ", \"end_tsc\": %" PRIu64 ", \"bytes\": %" PRIu64 ", \"is_full\": %s",
                 event->vcpu->index, event->enabled_tsc, event->stream.tsc,
                 event->stream.head - event->enabled_head, is_full ? "true" : "false");
}

static uint64_t thread_cpu_ns(void)
{
    struct timespec time;

    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return time.tv_sec * UINT64_C(1000000000) + time.tv_nsec;
}

static void read_tail(struct event *event)
{
    uint64_t tail = __atomic_load_n(&event->records.page->aux_tail, __ATOMIC_ACQUIRE);

    event->stream.limit = event->overwrites ? UINT64_MAX : tail + event->stream.size_bytes;
}

/* The tail counts only from now on: nothing tells when it was moved. */
static void run_pt(struct event *event, uint64_t tsc)
{
    struct stream *stream = &event->stream;
    uint64_t began_ns = thread_cpu_ns();

    while (stream_run(stream, tsc))
        if (!event->is_cpu_wide && stream->head < stream->limit)
            publish(event, 0);
    if (stream->head == stream->limit)
        turn_off_pt(event, true);
    else if (!event->overwrites && stream->head >= event->wakeup_head)
        publish(event, 0);
    read_tail(event);
    event->cpu_ns += thread_cpu_ns() - began_ns;
}

static void catch_up(struct event *event)
{
    if (event->is_enabled)
        (is_pt(event) ? run_pt : run_records)(event, host_now());
}

/* A start that finds no space leaves the event off, with no record (perf_aux_output_begin()). */
static void enable_pt(struct event *event)
{
    uint64_t none = 0;

    __atomic_compare_exchange_n((uint64_t *)&later_tsc, &none,
                                event->enabled_tsc + (uint64_t)(host.later_s * host.tsc_hz), false,
                                __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
    event->stream.later_tsc = later_tsc;
    event->is_enabled = event->stream.buffer;
    if (!event->is_enabled)
        return;
    read_tail(event);
    event->is_enabled = event->stream.head < event->stream.limit;
    event->enabled_head = event->stream.head;
    if (event->is_enabled)
        stream_start(&event->stream, event->enabled_tsc);
}

static void enable(struct event *event)
{
    bool ticks = event->is_cpu_wide && event->attr.type == PERF_TYPE_SOFTWARE &&
                 event->attr.config == PERF_COUNT_SW_CPU_CLOCK;

    event->enabled_tsc = host_now();
    event->is_enabled = true;
    event->step = step_after(event->vcpu, event->enabled_tsc);
    event->next_tick_tsc = ticks ? event->enabled_tsc : UINT64_MAX;
    if (is_pt(event))
        enable_pt(event);
}

static void disable(struct event *event)
{
    if (is_pt(event)) {
        stream_stop(&event->stream);
        turn_off_pt(event, event->stream.head == event->stream.limit);
    }
    event->is_enabled = false;
}

static void switch_tracepoint(struct event *event, bool is_on)
{
    struct event *output = event->output;
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&output->lock);

    catch_up(output);
    if (event->attr.config == KVM_ENTRY)
        output->has_entries = is_on;
    else if (event->attr.config == KVM_EXIT)
        output->has_exits = is_on;
    else if (event->attr.config == SCHED_WAKEUP)
        output->has_wakeups = is_on;
}

int event_control(struct event *event, unsigned long request, uintptr_t argument)
{
    bool is_on = request == PERF_EVENT_IOC_ENABLE, is_off = request == PERF_EVENT_IOC_DISABLE;

    if (request == PERF_EVENT_IOC_SET_FILTER && is_pt(event)) {
        errno = EOPNOTSUPP;
        return -1;
    }
    if (request == PERF_EVENT_IOC_SET_OUTPUT)
        event->output = event_of(argument);
    if (event->output) {
        if (is_on || is_off)
            switch_tracepoint(event, is_on);
        return 0;
    }

    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&event->lock);

    catch_up(event);
    if (is_on && !event->is_enabled)
        enable(event);
    else if (is_off && event->is_enabled)
        disable(event);
    else if (request == PERF_EVENT_IOC_PERIOD && event->is_enabled && is_pt(event))
        publish(event, 0);
    return 0;
}

static int64_t ns_to_wakeup(const struct event *event)
{
    if (!event->is_enabled || !event->vcpu || event->overwrites || !event->records.page)
        return USUAL_WAIT_NS;
    if (is_pt(event))
        return 1e9 * stream_ticks_for(&event->stream, event->wakeup_head - event->stream.head) /
               host.tsc_hz;
    return 1e9 * (event->wakeup_head - event->records.page->data_head) /
           (EXIT_AND_ENTRY_BYTES * MAX(event->vcpu->exits_per_s, 100));
}

/* As in the kernel, a poll does not wait for another thread that uses the event. */
bool event_poll(struct event *event, int64_t *wait_ns)
{
    if (!g_mutex_trylock(&event->lock)) {
        *wait_ns = MIN(*wait_ns, BUSY_WAIT_NS);
        return false;
    }
    catch_up(event);

    bool has_wakeup = event->has_wakeup;

    event->has_wakeup = false;
    *wait_ns = MIN(*wait_ns, MAX(ns_to_wakeup(event), LEAST_WAIT_NS));
    g_mutex_unlock(&event->lock);
    return has_wakeup;
}

uint64_t event_count(const struct event *event)
{
    if (!event->vcpu || event->vcpu->busy <= 0 || event->attr.config != KVM_EXIT)
        return 0;
    return event->vcpu->exits_per_s * (host_now() - event->opened_tsc) / host.tsc_hz;
}

/* Its pages are resident from the start, as the kernel's are. */
void *event_map(struct event *event, size_t size_bytes, int protection, off_t offset)
{
    void *memory = mmap(NULL, size_bytes, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&event->lock);

    if (memory == MAP_FAILED)
        return memory;
    host_log("\"kind\": \"map\", \"bytes\": %zu, \"is_aux\": %s, \"is_cpu_wide\": %s", size_bytes,
             offset ? "true" : "false", event->is_cpu_wide ? "true" : "false");
    if (offset) {
        event->stream.buffer = memory;
        event->stream.size_bytes = size_bytes;
        event->overwrites = !(protection & PROT_WRITE);
        event->wakeup_head = event->attr.aux_watermark;
        return memory;
    }
    event->wakeup_head = event->attr.wakeup_watermark + 1;
    event->records.page = memory;
    event->records.size_bytes = size_bytes - PAGE_BYTES;
    event->records.page->cap_user_time_zero = 1;
    event->records.page->time_shift = TIME_SHIFT;
    event->records.page->time_mult = host_time_mult();
    return memory;
}

void event_forget_mapping(const void *address)
{
    for (int fd = 0; fd <= last_fd; fd++) {
        struct event *event = by_fd[fd];

        if (!event || (address != event->records.page && address != event->stream.buffer))
            continue;
        g_mutex_lock(&event->lock);
        event->is_enabled = false;
        event->stream.buffer = NULL;
        if (address == event->records.page)
            event->records.page = NULL;
        g_mutex_unlock(&event->lock);
    }
}

void event_close(struct event *event)
{
    by_fd[event->fd] = NULL;
    if (is_pt(event) && event->cpu_ns)
        host_log("\"kind\": \"cost\", \"cpu_ns\": %" PRIu64, event->cpu_ns);
    else if (event->vcpu && of_threads[event->vcpu->index] == event)
        host_log("\"kind\": \"events\", \"vcpu\": %u, \"written\": %" PRIu64 ", \"lost\": %" PRIu64,
                 event->vcpu->index, event->records.n_written, event->records.n_lost);
}
