#include "hv/sample/sampler.h"

#include "hv/perf/ring.h"
#include "hv/sample/copier.h"
#include "hv/sample/program.h"

#include <cpuid.h>
#include <errno.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define NS_PER_S 1000000000
#define CPUID_VMX (1u << 5)

/* A timer gets a new period after at least so many ticks. Each change costs its vCPU two exits. */
#define TICKS_PER_PERIOD 16

/* How far a period lies from the mean by chance, and at most, as a share of the mean. */
#define JITTER 0.25
#define MAX_DEVIATION 0.5

/* The kernel starts a timer with a whole period, so a vCPU that runs for less would never be seen.
 * Until its first sample a timer therefore ticks several times as fast, and one in so many ticks
 * counts, from a random one on. The extra ticks of one drain must fit in the buffer. */
#define MAX_FAST_START_RATE_HZ 200
#define FAST_START_HZ 32
#define MIN_SPEEDUP 4u
#define MAX_SPEEDUP 16u

/* Without the BPF program, a tick takes 24 bytes. */
#define RING_BYTES (32u << 10)

struct timer {
    struct vt_vcpu_sampler *sampler;
    unsigned vcpu;
    struct vt_ring ring;     /* mapped only without the BPF program */
    uint64_t n_ticks;        /* those that were lost too */
    uint64_t changed_at;     /* the number of ticks when the period was last changed */
    unsigned speedup, phase; /* 1 and 0 after the start */
    uint32_t n_lost;
    uint64_t n_changes, program_ns;
    uint64_t last_tsc;
    bool may_have_lost; /* since the last tick */
};

struct vt_vcpu_sampler {
    struct vt_vcpu_sampler_options options;
    struct vt_copier *copier; /* NULL without stacks */
    GError *no_stacks;
    struct timer *timers;
    unsigned n_timers;
    uint64_t least_delay_ns; /* of a tick in the guest; 0 until there is one */

    /* At the start of a drain. */
    uint64_t now_tsc;
    int64_t now_ns;
};

/* A kernel can have both of KVM's modules built in, so the CPU tells which of them runs. */
bool vt_vcpu_sampler_is_on_vmx(void)
{
    unsigned eax, ebx, ecx = 0, edx;

    __get_cpuid(1, &eax, &ebx, &ecx, &edx);
    return ecx & CPUID_VMX;
}

static double mean_period_ns(const struct vt_vcpu_sampler *sampler)
{
    return (double)NS_PER_S / sampler->options.rate_hz;
}

/* `behind_ns` is the running time that the ticks so far do not stand for. The kernel drops the rest
 * of a period when it gets a new one, and the next `n_ticks` make up for that. */
static uint64_t draw_period_ns(const struct vt_vcpu_sampler *sampler, double behind_ns,
                               uint64_t n_ticks)
{
    double mean_ns = mean_period_ns(sampler);
    double deviation = g_random_double_range(-JITTER, JITTER) - behind_ns / mean_ns / n_ticks;

    return mean_ns * (1 + CLAMP(deviation, -MAX_DEVIATION, MAX_DEVIATION));
}

/* A fixed period could lock onto the guest's own timer, and then see one phase of its work. */
static void vary_period(struct timer *timer)
{
    uint64_t n_ticks = timer->n_ticks - timer->changed_at, running_ns;

    if (n_ticks < (timer->speedup > 1 ? 1 : TICKS_PER_PERIOD) ||
        read(timer->ring.fd, &running_ns, sizeof running_ns) != sizeof running_ns)
        return;

    double behind_ns = running_ns - timer->n_ticks * mean_period_ns(timer->sampler);
    uint64_t period_ns = draw_period_ns(timer->sampler, behind_ns, MAX(n_ticks, TICKS_PER_PERIOD));

    ioctl(timer->ring.fd, PERF_EVENT_IOC_PERIOD, &period_ns);
    timer->changed_at = timer->n_ticks;
    timer->n_changes++;
    timer->speedup = 1;
}

static void declare_loss(struct timer *timer, uint64_t until_tsc)
{
    const struct vt_sample_sink *sink = &timer->sampler->options.sink;

    if (timer->may_have_lost)
        sink->lost(sink->context, timer->vcpu, timer->last_tsc, until_tsc);
    timer->may_have_lost = false;
}

static void count_lost(struct timer *timer, uint32_t n_lost)
{
    timer->may_have_lost |= n_lost != timer->n_lost;
    timer->n_ticks += n_lost - timer->n_lost;
    timer->n_lost = n_lost;
}

static void pass_on(struct timer *timer, struct vt_sample *sample)
{
    const struct vt_sample_sink *sink = &timer->sampler->options.sink;

    timer->phase = (timer->phase + 1) % timer->speedup;
    if (timer->phase)
        return;
    sample->vcpu = timer->vcpu;
    sample->tsc = MAX(sample->tsc, timer->last_tsc + 1);
    declare_loss(timer, sample->tsc);
    timer->last_tsc = sample->tsc;
    timer->n_ticks++;
    sink->sample(sink->context, sample);
}

static void count_cost(struct timer *timer, const struct vt_sample *sample)
{
    uint64_t *least_ns = &timer->sampler->least_delay_ns;

    timer->program_ns = sample->program_ns;
    if (sample->place != VT_SAMPLE_IN_HOST && sample->delay_ns)
        *least_ns = MIN(*least_ns ?: UINT64_MAX, sample->delay_ns);
}

/* BPF has neither the TSC nor perf's clock. NTP slews its clock too little to matter in a drain. */
static void take_copy(void *context, struct vt_sample *sample)
{
    struct vt_vcpu_sampler *sampler = context;
    struct timer *timer = &sampler->timers[sample->vcpu];
    int64_t ago_ns = sampler->now_ns - (int64_t)sample->tsc;

    sample->tsc = sampler->now_tsc - (__int128)ago_ns * sampler->options.clock->tsc_hz / NS_PER_S;
    count_lost(timer, sample->n_lost);
    count_cost(timer, sample);
    pass_on(timer, sample);
}

/* A software event ignores exclude_host, so the record's mode tells where the tick fell. */
static void take_record(void *context, const struct perf_event_header *record)
{
    struct timer *timer = context;
    const struct vt_vcpu_sampler_options *options = &timer->sampler->options;
    const uint64_t *fields = (const void *)(record + 1);
    unsigned mode = record->misc & PERF_RECORD_MISC_CPUMODE_MASK;

    if (record->type == PERF_RECORD_LOST)
        count_lost(timer, timer->n_lost + fields[1]);
    if (record->type != PERF_RECORD_SAMPLE)
        return;

    uint64_t rip = fields[0];
    struct vt_sample sample = {.size_bytes = sizeof sample,
                               .tsc = vt_clock_tsc_from_perf(options->clock, fields[1])};

    if (mode != PERF_RECORD_MISC_GUEST_KERNEL && mode != PERF_RECORD_MISC_GUEST_USER) {
        sample.place = VT_SAMPLE_IN_HOST;
    } else if (rip >> 63 ? !options->wants_kernel : !options->wants_user) {
        sample.place = VT_SAMPLE_OUT_OF_SCOPE;
    } else {
        sample.registers[VT_SAMPLE_RIP] = rip;
        sample.cpl = mode == PERF_RECORD_MISC_GUEST_USER ? 3 : 0;
    }
    pass_on(timer, &sample);
}

static bool add_timer(struct vt_vcpu_sampler *sampler, const struct vt_vcpu *vcpu, GError **error)
{
    struct perf_event_attr attr = vt_perf_sampling_attr(sampler->options.clock, 0);
    unsigned slot = sampler->n_timers++;
    struct timer *timer = &sampler->timers[slot];
    unsigned rate_hz = sampler->options.rate_hz;
    unsigned speedup = rate_hz > MAX_FAST_START_RATE_HZ
                           ? 1
                           : CLAMP(FAST_START_HZ / rate_hz, MIN_SPEEDUP, MAX_SPEEDUP);

    attr.type = PERF_TYPE_SOFTWARE;
    attr.config = PERF_COUNT_SW_CPU_CLOCK;
    attr.sample_type = PERF_SAMPLE_IP | PERF_SAMPLE_TIME;
    attr.sample_period = draw_period_ns(sampler, 0, TICKS_PER_PERIOD) / speedup;
    *timer = (struct timer){.sampler = sampler,
                            .vcpu = vcpu->index,
                            .speedup = speedup,
                            .phase = g_random_int_range(0, speedup),
                            .ring.fd = vt_perf_open(&attr, vcpu->tid, -1)};
    if (timer->ring.fd < 0)
        return vt_perf_fail_open(error, "a timer on a vCPU thread", errno);
    return sampler->copier ? vt_copier_attach(sampler->copier, slot, timer->ring.fd, error)
                           : vt_ring_map(&timer->ring, RING_BYTES, error);
}

/* The options allow for the largest samples. Without stacks, a second of them takes far less. */
static size_t copier_buffer_bytes(const struct vt_vcpu_sampler_options *options)
{
    size_t second_bytes = sizeof(struct vt_sample) * options->n_vcpus * options->rate_hz;
    size_t enough_bytes =
        MAX((size_t)1 << g_bit_storage(second_bytes), VT_VCPU_SAMPLER_MIN_BUFFER_BYTES);
    bool has_stacks = !vt_vcpu_sampler_is_on_vmx() || options->kernel_root.gpa;

    return has_stacks ? options->buffer_bytes : MIN(options->buffer_bytes, enough_bytes);
}

struct vt_vcpu_sampler *vt_vcpu_sampler_open(const struct vt_vcpu_sampler_options *options,
                                             GError **error)
{
    g_autoptr(vt_vcpu_sampler) sampler = g_new0(struct vt_vcpu_sampler, 1);
    struct vt_copier_options copying = {.n_slots = options->n_vcpus,
                                        .buffer_bytes = copier_buffer_bytes(options),
                                        .wants_kernel = options->wants_kernel,
                                        .wants_user = options->wants_user,
                                        .is_vmx = vt_vcpu_sampler_is_on_vmx(),
                                        .kernel_root = options->kernel_root,
                                        .fn = take_copy,
                                        .context = sampler};

    sampler->options = *options;
    sampler->timers = g_new(struct timer, options->n_vcpus);
    sampler->copier = vt_copier_open(&copying, &sampler->no_stacks);
    for (unsigned i = 0; i < options->n_vcpus; i++)
        if (!add_timer(sampler, options->vcpus[i], error))
            return NULL;
    return g_steal_pointer(&sampler);
}

void vt_vcpu_sampler_close(struct vt_vcpu_sampler *sampler)
{
    g_clear_pointer(&sampler->copier, vt_copier_close);
    for (unsigned i = 0; i < sampler->n_timers; i++)
        vt_ring_close(&sampler->timers[i].ring);
    g_clear_error(&sampler->no_stacks);
    g_free(sampler->timers);
    g_free(sampler);
}

const GError *vt_vcpu_sampler_why_no_stacks(const struct vt_vcpu_sampler *sampler)
{
    return sampler->no_stacks;
}

/* A guest that has only just started may not have written to all of its RAM's regions yet. */
static void update_regions(const struct vt_vcpu_sampler *sampler)
{
    if (!sampler->copier)
        return;

    g_autoptr(GArray) regions = vt_ram_list_regions(sampler->options.ram);

    vt_copier_set_regions(sampler->copier, regions);
}

bool vt_vcpu_sampler_reaches_all_ram(const struct vt_vcpu_sampler *sampler)
{
    g_autoptr(GArray) regions = vt_ram_list_regions(sampler->options.ram);

    for (unsigned i = 0; i < regions->len; i++)
        if (!g_array_index(regions, struct vt_ram_region, i).hva)
            return false;
    return regions->len <= VT_PROGRAM_MAX_REGIONS;
}

void vt_vcpu_sampler_start(struct vt_vcpu_sampler *sampler)
{
    update_regions(sampler);
    for (unsigned i = 0; i < sampler->n_timers; i++) {
        sampler->timers[i].last_tsc = vt_clock_now_tsc();
        ioctl(sampler->timers[i].ring.fd, PERF_EVENT_IOC_ENABLE, 0);
    }
}

static void drain_buffers(struct vt_vcpu_sampler *sampler)
{
    if (sampler->copier) {
        struct vt_clock_anchor now = vt_clock_monotonic_anchor_now();

        sampler->now_tsc = now.tsc;
        sampler->now_ns = now.realtime_ns;
        vt_copier_drain(sampler->copier);
        return;
    }
    for (unsigned i = 0; i < sampler->n_timers; i++) {
        struct timer *timer = &sampler->timers[i];

        if (vt_ring_drain(&timer->ring, take_record, timer))
            timer->may_have_lost = true;
    }
}

void vt_vcpu_sampler_drain(struct vt_vcpu_sampler *sampler)
{
    drain_buffers(sampler);
    update_regions(sampler);
    for (unsigned i = 0; i < sampler->n_timers; i++)
        vary_period(&sampler->timers[i]);
}

void vt_vcpu_sampler_stop(struct vt_vcpu_sampler *sampler)
{
    for (unsigned i = 0; i < sampler->n_timers; i++)
        ioctl(sampler->timers[i].ring.fd, PERF_EVENT_IOC_DISABLE, 0);
}

void vt_vcpu_sampler_flush(struct vt_vcpu_sampler *sampler)
{
    drain_buffers(sampler);
    for (unsigned i = 0; i < sampler->n_timers; i++) {
        if (sampler->copier)
            count_lost(&sampler->timers[i], vt_copier_count_lost(sampler->copier, i));
        declare_loss(&sampler->timers[i], vt_clock_now_tsc());
    }
}

/* A late timer lets the guest run on, so only the least delay is all exit. The way back into the
 * guest is taken to last as long. */
static int64_t cost_ns(const struct timer *timer)
{
    uint64_t exit_ns = (2 * timer->sampler->least_delay_ns) ?: VT_GUESSED_TICK_NS;

    return timer->program_ns + (timer->n_ticks + 2 * timer->n_changes) * exit_ns;
}

struct vt_tick_usage vt_vcpu_sampler_usage(const struct vt_vcpu_sampler *sampler)
{
    struct vt_tick_usage usage = {0};

    for (unsigned i = 0; i < sampler->n_timers; i++) {
        usage.n_ticks += sampler->timers[i].n_ticks;
        usage.all_ns += cost_ns(&sampler->timers[i]);
        usage.worst_ns = MAX(usage.worst_ns, cost_ns(&sampler->timers[i]));
    }
    return usage;
}

bool vt_vcpu_sampler_check_stacks(GError **error)
{
    g_autoptr(vt_copier) copier = vt_copier_open(
        &(struct vt_copier_options){.n_slots = 1,
                                    .is_vmx = vt_vcpu_sampler_is_on_vmx(),
                                    .buffer_bytes = VT_VCPU_SAMPLER_MIN_BUFFER_BYTES},
        error);

    return copier;
}
