#include "host/method/pt/thinner.h"

#include "host/method/pt/duty.h"

#include <sys/resource.h>
#include <unistd.h>

/* zstd shrinks real trace 3 to 15 times. The first figure holds until so much has been stored. */
#define GUESSED_COMPRESSION 3
#define MAX_COMPRESSION 15
#define MEASURABLE_BYTES (1u << 20)

/* Room is kept for so many times the host events that are expected. */
#define EVENTS_MARGIN 1.5

/* Outside the store, the trace leaves the rest of the disk's room to code, names and others. */
#define DISK_PART 0.25

/* Past the trace's part of the room, the writer would drop all that follows. */
#define TRACE_MARGIN 0.85

/* Even before a step that is overdue, others get the lock and the CPU. */
#define MIN_WAIT_US 50

#define PROBE_POLL_US 2000

struct vt_thinner {
    _Atomic bool has_probed;
    struct vt_recording *recording;
    unsigned n_spare_cpus;
    uint64_t begin_tsc, other_bytes; /* what the capture held then */
    _Atomic uint64_t window_ns;

    GThread *thread;
    GMutex lock;
    GCond changed;
    bool is_stopped;
    GPtrArray *sources;
    GArray *states; /* struct vt_duty_source, for each of those */
    struct vt_duty duty;
    double store_bytes;
    double probed_s; /* 0 until then */
};

static double seconds_at(const struct vt_thinner *thinner, uint64_t tsc)
{
    return (double)(int64_t)(tsc - thinner->begin_tsc) / thinner->recording->clock.tsc_hz;
}

static struct vt_duty_source *state_at(const struct vt_thinner *thinner, unsigned index)
{
    return &g_array_index(thinner->states, struct vt_duty_source, index);
}

/* In bytes of raw trace. */
static double storable_bytes(const struct vt_thinner *thinner, const struct vt_duty_facts *facts)
{
    struct vt_writer_usage usage = vt_writer_usage(thinner->recording->writer);
    double events_bytes = (double)usage.used_bytes - usage.trace_bytes - thinner->other_bytes;
    double coming_bytes = MAX(events_bytes, 0) * MAX(facts->window_s / facts->now_s - 1, 0);
    double left_bytes = usage.room_bytes * (usage.limit_bytes ? 1 : DISK_PART);
    double room_bytes = usage.trace_bytes + left_bytes - EVENTS_MARGIN * coming_bytes;
    double compression = GUESSED_COMPRESSION;

    if (usage.plain_trace_bytes >= MEASURABLE_BYTES)
        compression = MIN((double)usage.plain_trace_bytes / usage.trace_bytes, MAX_COMPRESSION);
    return MIN(room_bytes, usage.most_trace_bytes * TRACE_MARGIN) * compression;
}

static double now_s(const struct vt_thinner *thinner)
{
    return seconds_at(thinner, vt_clock_now_tsc());
}

static void read_progress(const struct vt_thinner *thinner, unsigned index, bool publishes)
{
    struct vt_pt_progress progress =
        vt_pt_source_progress(thinner->sources->pdata[index], publishes);

    state_at(thinner, index)->written_bytes = progress.written_bytes;
    state_at(thinner, index)->sieved_bytes = progress.sieved_bytes;
}

/* Returns when the next is due. */
static double step(struct vt_thinner *thinner)
{
    struct vt_duty_facts facts = {.now_s = now_s(thinner),
                                  .window_s = thinner->probed_s + thinner->window_ns / 1e9,
                                  .n_spare_cpus = thinner->n_spare_cpus};
    const GPtrArray *sources = thinner->sources;
    g_autofree bool *was_on = g_new(bool, sources->len);

    for (unsigned i = 0; i < sources->len; i++) {
        read_progress(thinner, i, false);
        was_on[i] = state_at(thinner, i)->is_on;
    }
    /* Asking a disk for its room can take longer than a slice. */
    if (facts.now_s >= thinner->duty.period_end_s)
        thinner->store_bytes = storable_bytes(thinner, &facts);
    facts.store_bytes = thinner->store_bytes;

    double next_s = vt_duty_step(&thinner->duty, &facts, state_at(thinner, 0), sources->len);

    for (unsigned i = 0; i < sources->len; i++)
        if (was_on[i] && !state_at(thinner, i)->is_on)
            vt_pt_source_pause(sources->pdata[i]);

    /* Pausing takes time, which the slices that begin now must not lose. */
    double paused_s = now_s(thinner) - facts.now_s;

    for (unsigned i = 0; i < sources->len; i++)
        if (!was_on[i] && state_at(thinner, i)->is_on)
            vt_pt_source_resume(sources->pdata[i]);
    return next_s + paused_s;
}

static struct vt_duty_source first_state(const struct vt_thinner *thinner,
                                         struct vt_pt_source *source)
{
    struct vt_pt_progress progress = vt_pt_source_progress(source, false);

    return vt_duty_source_start(progress.buffer_bytes, seconds_at(thinner, progress.started_tsc));
}

/* The first step follows the last group at once, and so decides for it. */
static void probe_group(struct vt_thinner *thinner, unsigned first, unsigned end)
{
    for (unsigned i = first; i < end; i++) {
        vt_pt_source_start(thinner->sources->pdata[i]);
        *state_at(thinner, i) = first_state(thinner, thinner->sources->pdata[i]);
    }
    g_usleep(VT_DUTY_PROBE_S * G_USEC_PER_SEC);
    for (unsigned i = first; i < end; i++) {
        double probed_s = now_s(thinner);

        read_progress(thinner, i, true);
        if (end == thinner->sources->len)
            continue;
        vt_duty_end_probe(&thinner->duty, state_at(thinner, i), probed_s);
        if (!state_at(thinner, i)->is_on)
            vt_pt_source_pause(thinner->sources->pdata[i]);
    }
}

static void *keep_stepping(void *context)
{
    struct vt_thinner *thinner = context;
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&thinner->lock);

    setpriority(PRIO_PROCESS, gettid(), PRIO_MIN);
    for (unsigned i = 0; i < thinner->sources->len; i += VT_DUTY_GROUP_SOURCES)
        probe_group(thinner, i, MIN(i + VT_DUTY_GROUP_SOURCES, thinner->sources->len));
    thinner->probed_s = now_s(thinner);
    thinner->has_probed = true;
    while (!thinner->is_stopped) {
        double next_s = step(thinner);
        int64_t left_us = (next_s - now_s(thinner)) * G_USEC_PER_SEC;

        g_cond_wait_until(&thinner->changed, &thinner->lock,
                          g_get_monotonic_time() + MAX(left_us, MIN_WAIT_US));
    }
    return NULL;
}

void vt_thinner_add(struct vt_thinner *thinner, struct vt_pt_source *source)
{
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&thinner->lock);
    struct vt_duty_source state = first_state(thinner, source);

    g_ptr_array_add(thinner->sources, source);
    g_array_append_val(thinner->states, state);
    thinner->duty.period_end_s = 0;
}

void vt_thinner_remove(struct vt_thinner *thinner, const struct vt_pt_source *source)
{
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&thinner->lock);
    unsigned index;

    if (!g_ptr_array_find(thinner->sources, source, &index))
        return;
    g_ptr_array_remove_index(thinner->sources, index);
    g_array_remove_index(thinner->states, index);
}

struct vt_thinner *vt_thinner_start(struct vt_recording *recording, const GPtrArray *sources)
{
    struct vt_thinner *thinner = g_new(struct vt_thinner, 1);

    *thinner =
        (struct vt_thinner){.recording = recording,
                            .n_spare_cpus = vt_placement_count_spare(recording->placement),
                            .begin_tsc = vt_clock_now_tsc(),
                            .other_bytes = vt_writer_usage(recording->writer).used_bytes,
                            .window_ns = recording->commands.window_ns,
                            .sources = g_ptr_array_new(),
                            .states = g_array_new(false, false, sizeof(struct vt_duty_source)),
                            .duty.seed = g_random_int()};
    g_mutex_init(&thinner->lock);
    g_cond_init(&thinner->changed);
    vt_writer_keep_room_for_events(recording->writer);
    g_ptr_array_extend(thinner->sources, (GPtrArray *)sources, NULL, NULL);
    g_array_set_size(thinner->states, sources->len);

    thinner->thread = g_thread_new("vt-thin", keep_stepping, thinner);
    /* The host events are on already, and their rings would fill. */
    for (; !thinner->has_probed; g_usleep(PROBE_POLL_US))
        vt_recording_drain_vcpus(recording);
    return thinner;
}

void vt_thinner_set_window(struct vt_thinner *thinner, uint64_t window_ns)
{
    thinner->window_ns = window_ns;
}

void vt_thinner_stop(struct vt_thinner *thinner)
{
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&thinner->lock);

    thinner->is_stopped = true;
    g_cond_signal(&thinner->changed);
}

static bool warn_if_thinned(const struct vt_thinner *thinner)
{
    static const char *const reasons[] = {
        [VT_DUTY_DECODING] = "would take too long to decode",
        [VT_DUTY_STORE] = "would not fit the capture's room in the store or on the disk",
        [VT_DUTY_SIEVING] = "would not fit the buffers, for lack of CPU time to empty them"};
    const double *off_s = thinner->duty.off_s;
    double bytes_per_s = 0;
    unsigned most = 0, n_thinned = 0;

    for (unsigned i = 0; i < VT_N_DUTY_LIMITS; i++)
        most = off_s[i] > off_s[most] ? i : most;
    for (unsigned i = 0; i < thinner->states->len; i++) {
        struct vt_pt_progress progress = vt_pt_source_progress(thinner->sources->pdata[i], false);

        if (state_at(thinner, i)->off_s > 0 && progress.sieved_ticks) {
            bytes_per_s += (double)progress.sieved_bytes * thinner->recording->clock.tsc_hz /
                           progress.sieved_ticks;
            n_thinned++;
        }
    }
    if (!n_thinned)
        return false;

    g_autofree char *rate = g_format_size(bytes_per_s);

    vt_writer_warn(thinner->recording->writer,
                   "PT was on for only a part of the time: all of the trace of its busy vCPUs, "
                   "about %s a second, "
                   "%s. Use --vcpu to see more of some vCPUs.",
                   rate, reasons[most]);
    return true;
}

bool vt_thinner_finish(struct vt_thinner *thinner)
{
    g_thread_join(thinner->thread);

    bool has_thinned = warn_if_thinned(thinner);

    g_mutex_clear(&thinner->lock);
    g_cond_clear(&thinner->changed);
    g_ptr_array_unref(thinner->sources);
    g_array_unref(thinner->states);
    g_free(thinner);
    return has_thinned;
}
