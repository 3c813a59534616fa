/* Samples: the guest's stacks, at the ticks of a timer on each vCPU thread. A sample goes from the
 * kernel's buffer to the worker, and only its time and its place go to the capture from here. */

#include "decoder/capture/sample-rows.h"
#include "host/error.h"
#include "host/recording/state.h"
#include "hv/probe/probe.h"
#include "hv/sample/sampler.h"
#include "hv/tasks.h"
#include "hv/vm/nesting.h"

#include <sys/prctl.h>

/* The buffer holds the largest samples for so long, which is several drains. */
#define BUFFER_S 0.4
#define ALL_BUFFERS_BYTES (UINT64_C(64) << 20)

/* Samples queue up while the worker waits for the agent. */
#define BUFFERS_PER_QUEUE 4
#define MAX_QUEUE_BYTES (UINT64_C(256) << 20)

/* It stays nearly empty, and `memory` does not count this much of it. */
#define UNCOUNTED_QUEUE_BYTES (UINT64_C(4) << 20)

/* The worker compresses them, and a server's then take less than half of this. */
#define HELD_SAMPLE_BYTES 2048

/* Beside the buffer, a vCPU has the program's slot or a small ring. */
#define VCPU_EXTRA_BYTES (64u << 10)

#define NESTING_INTERVAL_US G_USEC_PER_SEC

G_STATIC_ASSERT((int)VT_SAMPLE_IN_GUEST == VT_TICK_IN_GUEST);
G_STATIC_ASSERT((int)VT_SAMPLE_IN_HOST == VT_TICK_IN_HOST);
G_STATIC_ASSERT((int)VT_SAMPLE_IN_NESTED_GUEST == VT_TICK_IN_NESTED_GUEST);
G_STATIC_ASSERT((int)VT_SAMPLE_OUT_OF_SCOPE == VT_TICK_OUT_OF_SCOPE);

struct sampling {
    struct vt_recording *recording;
    struct vt_vcpu_sampler *sampler;
    struct vt_sample_rows *rows;

    /* A sample without stacks may be a nested guest's. It is held until KVM's statistics say that
     * none has run since their last reading. */
    GArray *held; /* struct vt_sample; NULL if samples have stacks */
    struct vt_nesting nesting;
    GError *nesting_failure; /* the first */
    int64_t checked_us;
    bool has_reading, has_dropped;

    unsigned n_made_vcpus; /* before the window */
    bool has_missed_a_stack;

    GHashTable *last_tscs; /* of a round, as they are stored; by vCPU */
};

static double no_tracing(G_GNUC_UNUSED const struct vt_model *model,
                         G_GNUC_UNUSED enum vt_mode mode, G_GNUC_UNUSED double switches_per_s)
{
    return 0;
}

static bool check_host(GError **error)
{
    return vt_probe_check_sampling("", error);
}

static uint64_t buffer_bytes(const struct vt_request *request, unsigned n_vcpus)
{
    uint64_t usual = BUFFER_S * vt_request_rate_hz(request) * VT_SAMPLE_MAX_BYTES;

    return vt_plan_power_of_two(request->buffer_bytes ?: MIN(usual, ALL_BUFFERS_BYTES / n_vcpus),
                                VT_VCPU_SAMPLER_MIN_BUFFER_BYTES);
}

/* The vCPUs share one, whose size BPF keeps in 32 bits. */
static uint64_t shared_buffer_bytes(const struct vt_request *request, unsigned n_vcpus)
{
    return vt_plan_power_of_two(MIN(n_vcpus * buffer_bytes(request, n_vcpus), INT32_MAX),
                                VT_VCPU_SAMPLER_MIN_BUFFER_BYTES);
}

static uint64_t queue_bytes(const struct vt_request *request, unsigned n_vcpus)
{
    return CLAMP(BUFFERS_PER_QUEUE * shared_buffer_bytes(request, n_vcpus), VT_LINK_SAMPLES_BYTES,
                 MAX_QUEUE_BYTES);
}

static uint64_t memory_bytes(const struct vt_request *request, unsigned n_vcpus,
                             G_GNUC_UNUSED unsigned n_cpus)
{
    return shared_buffer_bytes(request, n_vcpus) + (uint64_t)n_vcpus * VCPU_EXTRA_BYTES +
           MAX(queue_bytes(request, n_vcpus), UNCOUNTED_QUEUE_BYTES) - UNCOUNTED_QUEUE_BYTES +
           vt_plan_backlog_bytes(request, n_vcpus) - VT_PLAN_MIN_BACKLOG_BYTES;
}

static bool open_sampling(struct vt_recording *recording, G_GNUC_UNUSED GError **error)
{
    struct sampling *it = g_new(struct sampling, 1);

    *it = (struct sampling){.recording = recording,
                            .rows = vt_sample_rows_new(vt_writer_add_row, recording->writer)};
    recording->method_state = it;
    recording->job.is_sampled = true;
    recording->job.wants_root =
        vt_vcpu_sampler_is_on_vmx() && recording->request->scope != VT_SCOPE_USER;
    recording->job.queue_bytes = queue_bytes(recording->request, recording->vcpus->len);
    recording->job.backlog_bytes = vt_plan_backlog_bytes(recording->request, recording->vcpus->len);
    recording->job.finds_spins = recording->request->surroundings;
    recording->info->sample_hz = vt_request_rate_hz(recording->request);
    recording->info->with_exits = !recording->method->skips_exits;
    /* They would take far more of the store than the samples do. */
    recording->skips_host_events = vt_recording_is_round(recording);
    it->last_tscs = vt_recording_is_round(recording) ? g_hash_table_new(NULL, NULL) : NULL;
    /* A core dump would put the guest's stacks on a disk. */
    prctl(PR_SET_DUMPABLE, 0);
    vt_vm_read_tsc_offsets(recording->vm);
    for (unsigned i = 0; i < recording->vcpus->len; i++) {
        const struct vt_vcpu *vcpu = vt_recording_vcpu(recording, i)->vcpu;
        struct vt_guest_clock clock = {.told = vcpu->has_tsc_offset,
                                       .offset = vcpu->tsc_offset,
                                       .ratio = vcpu->tsc_ratio,
                                       .fraction_bits = vcpu->tsc_ratio_frac_bits};

        g_array_append_val(recording->guest_clocks, clock);
    }
    return true;
}

static void store(const struct sampling *it, const struct vt_sample *sample, bool is_guests_own)
{
    uint64_t tsc = it->last_tscs ? vt_sample_rows_coarse_tsc(sample->tsc) : sample->tsc;
    void *vcpu = GUINT_TO_POINTER(sample->vcpu);

    /* Times must rise. Only a timer that was late by nearly a period gives two ticks the same. */
    if (it->last_tscs && (uintptr_t)g_hash_table_lookup(it->last_tscs, vcpu) == tsc)
        return;
    if (it->last_tscs)
        g_hash_table_insert(it->last_tscs, vcpu, (void *)tsc);
    vt_sample_rows_add_tick(it->rows, sample->vcpu, tsc, sample->place);
    if (sample->place == VT_SAMPLE_IN_GUEST && is_guests_own)
        vt_supervisor_add_sample(it->recording->supervisor, sample);
}

static void take_sample(void *context, const struct vt_sample *sample)
{
    struct sampling *it = context;

    it->has_missed_a_stack |= sample->flags & VT_SAMPLE_HAS_STATE &&
                              !(sample->flags & VT_SAMPLE_IS_NOT_64_BIT) && !sample->n_ranges;
    if (it->held)
        g_array_append_vals(it->held, sample, 1);
    else
        store(it, sample, true);
}

static void take_loss(void *context, unsigned vcpu, uint64_t since_tsc, uint64_t until_tsc)
{
    const struct sampling *it = context;

    vt_writer_add_gap(it->recording->writer, vcpu, VT_GAP_SAMPLES_LOST, since_tsc, until_tsc);
}

/* Returns whether no nested guest has run since the last time. */
static bool check_nesting(struct sampling *it)
{
    struct vt_nesting before = it->nesting;
    bool had_reading = it->has_reading;

    it->has_reading = vt_vm_read_nesting(it->recording->vm, &it->nesting,
                                         it->nesting_failure ? NULL : &it->nesting_failure);
    it->checked_us = g_get_monotonic_time();
    return had_reading && it->has_reading && vt_nesting_was_absent(&before, &it->nesting);
}

static void release_held(struct sampling *it)
{
    bool is_guests_own = check_nesting(it);

    for (unsigned i = 0; i < it->held->len; i++)
        store(it, &g_array_index(it->held, struct vt_sample, i), is_guests_own);
    it->has_dropped |= !is_guests_own && it->held->len;
    g_array_set_size(it->held, 0);
}

static const char *describe_vmx_limit(const struct vt_recording *recording)
{
    if (vt_supervisor_kernel_root(recording->supervisor).gpa)
        return "only the kernel has callers, by its frame pointers, "
               "since " VT_VCPU_SAMPLER_VMX_LIMIT;
    if (recording->job.wants_root)
        return "samples have no callers, since " VT_VCPU_SAMPLER_VMX_LIMIT
               ", and no kernel with frame pointers was found in the guest";
    return "samples have no callers, since " VT_VCPU_SAMPLER_VMX_LIMIT;
}

/* Loading the BPF program is slow, so the timers serve all windows. */
static bool prepare(struct vt_recording *recording, GError **error)
{
    struct sampling *it = recording->method_state;
    const struct vt_request *request = recording->request;
    unsigned n_vcpus = recording->vcpus->len;
    g_autofree const struct vt_vcpu **vcpus = g_new(const struct vt_vcpu *, n_vcpus);

    /* The timers make up for ticks that they owe, and so never get far ahead of the rate. */
    unsigned most_s = VT_MAX_VCPU_TICKS / 8 * 7 / vt_request_rate_hz(request);

    if (request->window_ns / 1000000000 > most_s)
        return vt_fail(error, VT_EXIT_USAGE,
                       "a capture holds %u hours of samples at %u Hz.\nGive a shorter --for, or a "
                       "lower --rate.",
                       most_s / 3600, vt_request_rate_hz(request));
    for (unsigned i = 0; i < n_vcpus; i++)
        vcpus[i] = vt_recording_vcpu(recording, i)->vcpu;
    it->n_made_vcpus = vt_process_count_vcpus(recording->vm->pid);
    it->sampler = vt_vcpu_sampler_open(
        &(struct vt_vcpu_sampler_options){.clock = &recording->clock,
                                          .vcpus = vcpus,
                                          .n_vcpus = n_vcpus,
                                          .rate_hz = vt_request_rate_hz(request),
                                          .buffer_bytes = shared_buffer_bytes(request, n_vcpus),
                                          .wants_kernel = request->scope != VT_SCOPE_USER,
                                          .wants_user = request->scope != VT_SCOPE_KERNEL,
                                          .ram = recording->ram,
                                          .kernel_root =
                                              vt_supervisor_kernel_root(recording->supervisor),
                                          .sink = {take_sample, take_loss, it}},
        error);

    const GError *no_stacks = it->sampler ? vt_vcpu_sampler_why_no_stacks(it->sampler) : NULL;

    if (no_stacks) {
        g_autofree char *why = g_strdelimit(g_strdup(no_stacks->message), "\n", ' ');

        vt_writer_warn(recording->writer, "samples have no callers, since %s", why);
        it->held = g_array_new(false, false, sizeof(struct vt_sample));
        check_nesting(it);
    } else if (vt_vcpu_sampler_is_on_vmx()) {
        vt_writer_warn(recording->writer, "%s. Where there is PT, it gives all callers.",
                       describe_vmx_limit(recording));
    }
    return it->sampler;
}

static bool open_window(G_GNUC_UNUSED struct vt_recording *recording, G_GNUC_UNUSED GError **error)
{
    return true;
}

static enum vt_draining start(struct vt_recording *recording)
{
    vt_vcpu_sampler_start(((struct sampling *)recording->method_state)->sampler);
    return recording->skips_host_events ? VT_DRAINING_METHOD : VT_DRAINING_ALL;
}

static void tell_usage(const struct sampling *it)
{
    const struct vt_recording_hooks *hooks = it->recording->hooks;
    struct vt_tick_usage usage = vt_vcpu_sampler_usage(it->sampler);

    if (hooks->ticked)
        hooks->ticked(hooks->context, &usage);
}

static void drain(struct vt_recording *recording)
{
    struct sampling *it = recording->method_state;

    vt_vcpu_sampler_drain(it->sampler);
    tell_usage(it);
    if (it->held && g_get_monotonic_time() - it->checked_us >= NESTING_INTERVAL_US)
        release_held(it);
}

static void no_fills(G_GNUC_UNUSED struct vt_recording *recording, G_GNUC_UNUSED GArray *fills)
{
}

static void stop(struct vt_recording *recording)
{
    vt_vcpu_sampler_stop(((struct sampling *)recording->method_state)->sampler);
}

static void flush(struct vt_recording *recording)
{
    struct sampling *it = recording->method_state;

    vt_vcpu_sampler_flush(it->sampler);
    tell_usage(it);
    if (it->held)
        release_held(it);
}

static void close_window(G_GNUC_UNUSED struct vt_recording *recording)
{
}

static void finish(struct vt_recording *recording)
{
    struct sampling *it = recording->method_state;

    if (it->has_missed_a_stack && !vt_vcpu_sampler_reaches_all_ram(it->sampler))
        vt_writer_warn(recording->writer,
                       "some samples have no callers, since not all of the guest's RAM could be "
                       "found in QEMU. Record again, and see 'virt-trace doctor VM'.");
    if (!recording->request->vcpus && vt_process_count_vcpus(recording->vm->pid) > it->n_made_vcpus)
        vt_writer_warn(recording->writer, "a vCPU was plugged in during the window, and was not "
                                          "sampled. Record again to see it.");
    g_clear_pointer(&it->sampler, vt_vcpu_sampler_close);
    g_clear_pointer(&it->rows, vt_sample_rows_finish);
    if (it->has_dropped)
        vt_writer_warn(recording->writer,
                       "samples were dropped, since they may be a nested guest's: %s",
                       it->nesting_failure ? it->nesting_failure->message
                                           : "the guest has run a guest of its own");
}

static void close_sampling(struct vt_recording *recording)
{
    g_autofree struct sampling *it = g_steal_pointer(&recording->method_state);

    if (!it)
        return;
    g_clear_pointer(&it->sampler, vt_vcpu_sampler_close);
    g_clear_pointer(&it->rows, vt_sample_rows_finish);
    g_clear_pointer(&it->held, g_array_unref);
    g_clear_pointer(&it->last_tscs, g_hash_table_unref);
    g_clear_error(&it->nesting_failure);
}

#define SAMPLES                                                                               \
    .name = "sample", .holds_agent = true, .costs_overhead = true, .store_bytes_per_s = 10e6, \
    .takes_samples = true, .held_sample_bytes = HELD_SAMPLE_BYTES, .overhead = no_tracing,    \
    .check_host = check_host, .buffer_bytes = buffer_bytes, .memory_bytes = memory_bytes,     \
    .open = open_sampling, .prepare = prepare, .open_window = open_window, .start = start,    \
    .drain = drain, .add_fills = no_fills, .stop = stop, .flush = flush,                      \
    .close_window = close_window, .finish = finish, .close = close_sampling

const struct vt_method vt_method_sample = {SAMPLES, .skips_exits = true};
const struct vt_method vt_method_sample_with_exits = {SAMPLES};
