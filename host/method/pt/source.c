#include "host/method/pt/source.h"

#include "hv/cpus.h"
#include "hv/perf/pt-timer.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define GAP_OVERWRITTEN "overwritten"

#define RECENT_ROOTS 64
#define RECENT_TICKS 2000000

struct recent_root {
    uint64_t root, tsc;
};

struct vt_pt_source {
    struct vt_pt_source_setup setup;
    int cpu;
    GPtrArray *vcpus;     /* struct vt_pt_vcpu */
    GPtrArray *timelines; /* theirs */
    GHashTable *foreign;
    unsigned last_owner; /* among `vcpus` */
    struct vt_pt_event *event;
    struct vt_sieve *sieve;
    struct recent_root recent_roots[RECENT_ROOTS];
    uint64_t opened_tsc, raw_bytes;
    _Atomic uint64_t written_bytes;

    uint64_t started_tsc, off_ticks;
    _Atomic uint64_t sieved_bytes, sieved_ticks;
    _Atomic bool has_filled;

    GThread *thread;
    int stop_fd;
};

static struct vt_pt_vcpu *vcpu_at(const struct vt_pt_source *source, unsigned index)
{
    return source->vcpus->pdata[index];
}

/* A VMCS is one vCPU's at most, so the others need not be locked or asked. */
static bool ask_last_owner(struct vt_pt_source *source, const struct vt_span *span,
                           struct vt_owner *owner)
{
    struct vt_recorded_vcpu *recorded = vcpu_at(source, source->last_owner)->recorded;
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&recorded->lock);

    if (!recorded->timeline.has_vmcs || recorded->timeline.vmcs != span->vmcs)
        return false;
    *owner = vt_timeline_core_owner(&(GPtrArray){source->timelines->pdata + source->last_owner, 1},
                                    source->foreign, source->cpu, span);
    return true;
}

static struct vt_owner find_owner(void *context, const struct vt_span *span)
{
    struct vt_pt_source *source = context;
    struct vt_owner owner;

    if (source->cpu != VT_ANY_CPU && ask_last_owner(source, span, &owner))
        return owner;

    /* Every source has its vCPUs in the recording's order. */
    for (unsigned i = 0; i < source->vcpus->len; i++)
        g_mutex_lock(&vcpu_at(source, i)->recorded->lock);
    owner = source->cpu == VT_ANY_CPU
                ? vt_timeline_thread_owner(source->timelines->pdata[0], span)
                : vt_timeline_core_owner(source->timelines, source->foreign, source->cpu, span);

    for (unsigned i = 0; i < source->vcpus->len; i++) {
        if (owner.kind == VT_OWNER_TARGET && vcpu_at(source, i)->vcpu->index == owner.vcpu)
            source->last_owner = i;
        g_mutex_unlock(&vcpu_at(source, i)->recorded->lock);
    }
    return owner;
}

static void store_chunk(void *context, const struct vt_chunk *chunk)
{
    struct vt_pt_source *source = context;

    for (unsigned i = 0; i < source->vcpus->len; i++) {
        struct vt_pt_vcpu *traced = vcpu_at(source, i);

        if (traced->vcpu->index == chunk->vcpu)
            vt_spool_add_chunk(traced->recorded->spool, chunk);
    }
}

static void store_gap(void *context, const char *cause, uint64_t begin_tsc, uint64_t end_tsc)
{
    struct vt_pt_source *source = context;

    if (g_str_equal(cause, VT_GAP_BUFFER_FULL) || g_str_equal(cause, VT_GAP_THINNED))
        source->off_ticks += end_tsc - begin_tsc;
    for (unsigned i = 0; i < source->vcpus->len; i++) {
        struct vt_pt_vcpu *traced = vcpu_at(source, i);
        G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&traced->recorded->lock);

        if (g_str_equal(cause, GAP_OVERWRITTEN))
            traced->recorded->trace_since_tsc = end_tsc + 1;
        if (vt_timeline_may_be_on(&traced->recorded->timeline, source->cpu, begin_tsc, end_tsc))
            vt_spool_add_gap(traced->recorded->spool, cause, begin_tsc, end_tsc);
    }
}

/* Each entry has a root, and all sources share the supervisor's lock. */
static void see_root(void *context, uint64_t root, uint64_t tsc)
{
    struct vt_pt_source *source = context;
    struct recent_root *recent = &source->recent_roots[(root >> 12 ^ root >> 18) % RECENT_ROOTS];

    if (recent->root == root && tsc - recent->tsc < RECENT_TICKS)
        return;
    *recent = (struct recent_root){root, tsc};
    vt_supervisor_see_root(source->setup.recording->supervisor, root, tsc);
}

/* The host events are drained after the bytes were published, so they cover them. */
static void on_bytes(void *context, const uint8_t *data, size_t size_bytes)
{
    struct vt_pt_source *source = context;

    vt_write_queue_yield(source->setup.recording->write_queue);
    vt_placement_set_yielding(false);
    for (unsigned i = 0; i < source->vcpus->len; i++) {
        struct vt_recorded_vcpu *recorded = vcpu_at(source, i)->recorded;
        G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&recorded->lock);

        vt_recorded_vcpu_drain(recorded);
    }
    vt_placement_set_yielding(true);
    source->raw_bytes += size_bytes;
    vt_sieve_feed(source->sieve, data, size_bytes);

    uint64_t from_tsc = source->started_tsc + source->off_ticks;

    source->sieved_ticks = MAX(vt_sieve_reached_tsc(source->sieve), from_tsc) - from_tsc;
    source->sieved_bytes += size_bytes;
}

static void on_break(void *context, enum vt_pt_break cause)
{
    static const char *const causes[] = {[VT_PT_BREAK_FULL] = VT_GAP_BUFFER_FULL,
                                         [VT_PT_BREAK_PARTIAL] = VT_GAP_NO_PT_IN_VMX,
                                         [VT_PT_BREAK_OVERWRITTEN] = GAP_OVERWRITTEN,
                                         [VT_PT_BREAK_PAUSED] = VT_GAP_THINNED};
    struct vt_pt_source *source = context;

    if (cause == VT_PT_BREAK_FULL)
        source->has_filled = true;
    vt_sieve_break(source->sieve, causes[cause]);
}

static size_t drain(struct vt_pt_source *source)
{
    return vt_pt_event_drain(source->event, &(struct vt_pt_sink){on_bytes, on_break, source});
}

static size_t measure(struct vt_pt_source *source)
{
    size_t size_bytes = vt_pt_event_gauge(source->event);

    source->written_bytes += size_bytes;
    return size_bytes;
}

static void *keep_draining(void *context)
{
    struct vt_pt_source *source = context;
    struct pollfd waits[] = {{source->stop_fd, POLLIN, 0},
                             {vt_pt_event_fd(source->event), POLLIN, 0}};
    uint64_t wait_ns = VT_PT_TIMER_MIN_NS;

    vt_placement_add_background(source->setup.recording->placement);
    for (;;) {
        int ready = ppoll(waits, G_N_ELEMENTS(waits), &(struct timespec){0, wait_ns}, NULL);

        if (waits[0].revents || waits[1].revents & POLLHUP)
            break;
        if (!ready)
            vt_pt_event_publish(source->event);
        wait_ns = vt_pt_timer_next_ns(wait_ns, (source->setup.is_ring ? measure : drain)(source),
                                      source->setup.event.aux_bytes);
    }
    /* The rest, while the other sources do the same. */
    if (!source->setup.is_ring)
        drain(source);
    vt_placement_remove_background(source->setup.recording->placement);
    return NULL;
}

/* In core mode, the sieves of more CPUs share what was planned for the vCPUs. */
static size_t chunk_bytes_for(const struct vt_work *work, uint64_t aux_bytes)
{
    if (aux_bytes >= work->drained_bytes)
        return work->chunk_bytes;
    return MAX(work->chunk_bytes * aux_bytes / work->drained_bytes, VT_WORK_MIN_CHUNK_BYTES);
}

struct vt_pt_source *vt_pt_source_open(const struct vt_pt_source_setup *setup, int cpu,
                                       GPtrArray *vcpus, GError **error)
{
    const struct vt_pt_vcpu *first = vcpus->pdata[0];
    struct vt_pt_event_options options = setup->event;
    cpu_set_t near;

    options.cpu = cpu;
    options.tid = cpu == VT_ANY_CPU ? first->vcpu->tid : 0;
    options.aux_bytes = first->recorded->buffer_bytes ?: options.aux_bytes;
    options.node_cpus =
        options.tid && vt_node_read_cpus("", first->recorded->node, &near) ? &near : NULL;

    struct vt_pt_event *event = vt_pt_event_open(setup->pmu, &options, error);

    if (!event)
        return NULL;

    struct vt_pt_source *source = g_new(struct vt_pt_source, 1);

    *source = (struct vt_pt_source){.setup = *setup,
                                    .cpu = cpu,
                                    .vcpus = g_ptr_array_ref(vcpus),
                                    .timelines = g_ptr_array_new(),
                                    .foreign = g_hash_table_new(NULL, NULL),
                                    .event = event,
                                    .opened_tsc = vt_clock_now_tsc(),
                                    .stop_fd = eventfd(0, EFD_CLOEXEC)};
    source->setup.event.aux_bytes = options.aux_bytes;
    source->sieve = vt_sieve_new(
        &setup->recording->info->params, setup->recording->request->scope, source->opened_tsc,
        &(struct vt_sieve_hooks){find_owner, store_chunk, store_gap, see_root, source});
    vt_sieve_limit_chunks(source->sieve,
                          chunk_bytes_for(&setup->recording->work, options.aux_bytes));
    if (cpu == VT_ANY_CPU)
        vt_sieve_follow_thread(source->sieve);
    for (unsigned i = 0; i < vcpus->len; i++) {
        const struct vt_pt_vcpu *traced = vcpus->pdata[i];

        g_ptr_array_add(source->timelines, &traced->recorded->timeline);
        vt_sieve_set_guest_clock(source->sieve, traced->vcpu->index, &traced->clock);
    }
    if (setup->is_after_gap)
        vt_sieve_start_after_gap(source->sieve);
    return source;
}

void vt_pt_source_close(struct vt_pt_source *source)
{
    vt_pt_event_close(source->event);
    vt_sieve_free(source->sieve);
    close(source->stop_fd);
    g_ptr_array_unref(source->vcpus);
    g_ptr_array_unref(source->timelines);
    g_hash_table_unref(source->foreign);
    g_free(source);
}

int vt_pt_source_cpu(const struct vt_pt_source *source)
{
    return source->cpu;
}

int vt_pt_source_hold(const struct vt_pt_source *source)
{
    return fcntl(vt_pt_event_fd(source->event), F_DUPFD_CLOEXEC, 0);
}

void vt_pt_source_start_thread(struct vt_pt_source *source)
{
    if (source->setup.event.fill == VT_PT_FILL_DRAIN || source->setup.is_ring)
        source->thread = g_thread_new("vt-drain", keep_draining, source);
}

void vt_pt_source_start(struct vt_pt_source *source)
{
    source->started_tsc = vt_clock_now_tsc();
    vt_pt_event_enable(source->event);
}

void vt_pt_source_stop(struct vt_pt_source *source)
{
    vt_pt_event_disable(source->event);
    eventfd_write(source->stop_fd, 1);
}

void vt_pt_source_pause(struct vt_pt_source *source)
{
    vt_pt_event_pause(source->event);
}

void vt_pt_source_resume(struct vt_pt_source *source)
{
    vt_pt_event_enable(source->event);
}

struct vt_pt_progress vt_pt_source_progress(struct vt_pt_source *source, bool publishes)
{
    struct vt_pt_progress progress = {
        .vcpu = source->vcpus->len == 1 ? (int)vcpu_at(source, 0)->vcpu->index : -1,
        .started_tsc = source->started_tsc,
        .buffer_bytes = source->setup.event.aux_bytes,
        .sieved_bytes = source->sieved_bytes,
        .sieved_ticks = source->sieved_ticks,
        .has_filled = source->has_filled};

    if (publishes)
        vt_pt_event_publish(source->event);
    progress.written_bytes = MAX(vt_pt_event_written_bytes(source->event), progress.sieved_bytes);
    return progress;
}

double vt_pt_source_fills(const struct vt_pt_source *source)
{
    return (double)source->written_bytes / source->setup.event.aux_bytes;
}

uint64_t vt_pt_source_reached_tsc(const struct vt_pt_source *source)
{
    return CLAMP(vt_sieve_reached_tsc(source->sieve), source->opened_tsc, vt_clock_now_tsc());
}

void vt_pt_source_finish(struct vt_pt_source *source, uint64_t end_tsc)
{
    struct vt_recording *recording = source->setup.recording;

    g_clear_pointer(&source->thread, g_thread_join);
    drain(source);
    vt_sieve_finish(source->sieve, end_tsc);
    recording->info->raw_bytes += source->raw_bytes;
    for (unsigned i = 0; i < source->vcpus->len; i++) {
        struct vt_pt_vcpu *traced = vcpu_at(source, i);

        traced->recorded->raw_bytes += source->raw_bytes;
        traced->clock = vt_sieve_guest_clock(source->sieve, traced->vcpu->index);
        g_array_append_val(recording->guest_clocks, traced->clock);
    }
}
