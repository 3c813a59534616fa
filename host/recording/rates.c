#include "host/recording/rates.h"

#include "host/recording/forecast.h"
#include "hv/load.h"

#include <time.h>

/* The time to the next look doubles, so that one falls between a buffer's half and its end. */
#define FIRST_LOOK_S 0.001

/* A buffer that is not drained is measured once after so long, and is then left alone unless it is
 * known to be too small. */
#define PROBE_US UINT64_C(2000)

/* Before this, too little has been sieved and stored to give their rates. */
#define SETTLED_S 0.05

struct vt_rate_monitor {
    struct vt_recording *recording;
    struct vt_forecast_facts facts;
    GArray *buffers; /* struct vt_buffer_use */
    double next_look_s, begin_cpu_s;
    uint64_t begin_bytes;

    uint64_t asked_limit_bytes; /* while the answer is awaited */
    bool is_room_final;         /* the store has given less than was asked */
    uint64_t granted_bytes;
    GThread *reserver; /* of that much; it returns whether the disk had it */
    _Atomic bool has_reserved;

    unsigned warned_of; /* enum vt_shortfall */
    char *warning;
    bool is_warning_due, is_warning_rough;
};

static double cpu_s(void)
{
    struct timespec used;

    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
    return used.tv_sec + used.tv_nsec / 1e9;
}

struct vt_rate_monitor *vt_rate_monitor_new(struct vt_recording *recording)
{
    struct vt_rate_monitor *monitor = g_new(struct vt_rate_monitor, 1);
    struct vt_host_load host;

    vt_load_read_host("", &host);
    *monitor =
        (struct vt_rate_monitor){.recording = recording,
                                 .facts = {.request = recording->request,
                                           .n_vcpus = recording->vcpus->len,
                                           .host_memory_bytes = host.free_bytes},
                                 .buffers = g_array_new(false, false, sizeof(struct vt_buffer_use)),
                                 .next_look_s = FIRST_LOOK_S,
                                 .begin_cpu_s = cpu_s(),
                                 .begin_bytes = vt_writer_usage(recording->writer).used_bytes};
    return monitor;
}

void vt_rate_monitor_free(struct vt_rate_monitor *monitor)
{
    g_clear_pointer(&monitor->reserver, g_thread_join);
    g_array_unref(monitor->buffers);
    g_free(monitor->warning);
    g_free(monitor);
}

static double elapsed_s(const struct vt_recording *recording, uint64_t tsc)
{
    return (double)(tsc - recording->opened.tsc) / recording->clock.tsc_hz;
}

static void read_buffers(struct vt_rate_monitor *monitor, uint64_t tsc, bool interrupts)
{
    struct vt_recording *recording = monitor->recording;

    g_array_set_size(monitor->buffers, 0);
    if (recording->method->add_buffer_uses)
        recording->method->add_buffer_uses(recording, tsc, interrupts, monitor->buffers);
    monitor->facts.buffers = (const void *)monitor->buffers->data;
    monitor->facts.n_buffers = monitor->buffers->len;
    monitor->facts.window_s = recording->commands.window_ns / 1e9;
    monitor->facts.elapsed_s = elapsed_s(recording, tsc);
}

static void read_writer(struct vt_rate_monitor *monitor)
{
    struct vt_writer_usage usage = vt_writer_usage(monitor->recording->writer);

    monitor->facts.stored_bytes = usage.used_bytes - MIN(monitor->begin_bytes, usage.used_bytes);
    monitor->facts.room_bytes = usage.room_bytes;
    monitor->facts.stored_per_raw = (double)usage.trace_bytes / MAX(usage.plain_trace_bytes, 1);
    monitor->facts.is_in_store = usage.limit_bytes;
}

static void time_sieves(struct vt_rate_monitor *monitor)
{
    struct vt_forecast_facts *facts = &monitor->facts;
    double sieved_bytes = 0;

    for (unsigned i = 0; i < facts->n_buffers; i++)
        sieved_bytes += facts->buffers[i].sieved_bytes;
    facts->sieved_per_s = sieved_bytes / facts->elapsed_s;
    facts->sieved_per_cpu_s = sieved_bytes / MAX(cpu_s() - monitor->begin_cpu_s, 1e-6);
}

static void *reserve(void *context)
{
    struct vt_rate_monitor *monitor = context;
    bool is_reserved = vt_writer_reserve(monitor->recording->writer, monitor->granted_bytes, NULL);

    monitor->has_reserved = true;
    return GINT_TO_POINTER(is_reserved);
}

static void finish_reserving(struct vt_rate_monitor *monitor)
{
    monitor->is_room_final = !g_thread_join(g_steal_pointer(&monitor->reserver)) ||
                             monitor->granted_bytes < monitor->asked_limit_bytes;
    monitor->asked_limit_bytes = 0;
    monitor->has_reserved = false;
}

/* A file system can take long to allocate, and the calling thread drains the host events. */
static void take_granted_room(struct vt_rate_monitor *monitor)
{
    struct vt_recording_commands *commands = &monitor->recording->commands;

    if (monitor->has_reserved)
        finish_reserving(monitor);
    if (!commands->limit_bytes || monitor->reserver)
        return;
    monitor->granted_bytes = commands->limit_bytes;
    commands->limit_bytes = 0;
    monitor->reserver = g_thread_new("vt-reserve", reserve, monitor);
}

/* Returns whether more may yet come. */
static bool ask_for_room(struct vt_rate_monitor *monitor)
{
    const struct vt_recording_hooks *hooks = monitor->recording->hooks;

    if (!monitor->facts.is_in_store || monitor->is_room_final || !hooks->want_room)
        return false;
    if (!monitor->asked_limit_bytes) {
        monitor->asked_limit_bytes =
            vt_writer_limit_for(monitor->begin_bytes + vt_forecast_room_bytes(&monitor->facts));
        hooks->want_room(hooks->context, monitor->asked_limit_bytes);
    }
    return true;
}

static void note_warning(struct vt_rate_monitor *monitor, unsigned shortfalls)
{
    g_free(monitor->warning);
    monitor->warning = vt_forecast_explain(&monitor->facts, shortfalls);
    monitor->warned_of = shortfalls;
    monitor->is_warning_due = true;
    monitor->is_warning_rough = vt_forecast_is_rough(&monitor->facts);
}

void vt_rate_monitor_start(struct vt_rate_monitor *monitor)
{
    if (monitor->facts.request->fill != VT_PT_FILL_STOP ||
        monitor->recording->commands.window_ns < 10 * PROBE_US * 1000)
        return;
    g_usleep(PROBE_US);
    read_buffers(monitor, vt_clock_now_tsc(), true);
    read_writer(monitor);
    if (vt_forecast_shortfalls(&monitor->facts) & VT_SHORT_OF_BUFFER)
        note_warning(monitor, VT_SHORT_OF_BUFFER);
}

static void look(struct vt_rate_monitor *monitor)
{
    bool is_drained = monitor->facts.request->fill == VT_PT_FILL_DRAIN;

    take_granted_room(monitor);
    read_buffers(monitor, vt_clock_now_tsc(), false);
    read_writer(monitor);
    time_sieves(monitor);
    if (is_drained &&
        (monitor->facts.elapsed_s < SETTLED_S || vt_forecast_is_rough(&monitor->facts)))
        return;

    unsigned shortfalls = vt_forecast_shortfalls(&monitor->facts);

    /* The warning would have to be given again with the answer. */
    if (shortfalls & VT_SHORT_OF_ROOM && ask_for_room(monitor))
        return;
    if (!(shortfalls & ~monitor->warned_of))
        return;
    if (!is_drained)
        read_buffers(monitor, vt_clock_now_tsc(), true);
    note_warning(monitor, shortfalls | monitor->warned_of);
}

int64_t vt_rate_monitor_poll(struct vt_rate_monitor *monitor)
{
    const struct vt_recording_hooks *hooks = monitor->recording->hooks;
    double now_s = elapsed_s(monitor->recording, vt_clock_now_tsc());
    bool is_drained = monitor->facts.request->fill == VT_PT_FILL_DRAIN;

    if (now_s >= monitor->next_look_s || monitor->recording->commands.limit_bytes ||
        monitor->has_reserved) {
        look(monitor);
        monitor->next_look_s = now_s + (is_drained ? MIN(now_s, SETTLED_S) : now_s);
    }
    if (monitor->is_warning_due && hooks->warn)
        hooks->warn(hooks->context, monitor->warning);
    monitor->is_warning_due = false;
    return (monitor->next_look_s - now_s) * G_USEC_PER_SEC + 1;
}

void vt_rate_monitor_stop(struct vt_rate_monitor *monitor)
{
    if (monitor->reserver)
        finish_reserving(monitor);
    read_buffers(monitor, monitor->recording->stopped_tsc, false);
}

void vt_rate_monitor_finish(struct vt_rate_monitor *monitor)
{
    struct vt_recording *recording = monitor->recording;
    unsigned shortfalls = 0;

    for (unsigned i = 0; i < monitor->facts.n_buffers; i++)
        shortfalls |= monitor->facts.buffers[i].has_filled ? VT_SHORT_OF_BUFFER : 0;
    if (!g_strcmp0(recording->info->ended, VT_GAP_STORE_FULL) ||
        vt_writer_usage(recording->writer).has_dropped_trace)
        shortfalls |= VT_SHORT_OF_ROOM;
    if (!shortfalls)
        return;
    if (shortfalls & ~monitor->warned_of || monitor->is_warning_rough) {
        read_writer(monitor);
        note_warning(monitor, shortfalls);
    }
    vt_writer_warn(recording->writer, "%s", monitor->warning);
}
