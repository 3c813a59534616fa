#include "host/recording/timeline.h"

#include "decoder/capture/format.h"
#include "decoder/pt/packet.h"

#define OPEN UINT64_MAX

/* A list that reaches its limit is halved. `on_cpu` has to outlast the delay of the sieve, which
 * can be a whole window. A sleep with its exit takes about 230 bytes of the ring, so it has room
 * for nearly two rings of them. */
#define RING_BYTES_PER_INTERVAL 128
#define MAX_OTHERS 512

/* After this exit KVM can resume a nested guest with no tracepoint that says so
 * (vmx_exit_handlers_fastpath()). */
#define VMX_EXIT_PREEMPTION_TIMER 52

uint64_t vt_timeline_bytes(size_t ring_bytes)
{
    return (ring_bytes / RING_BYTES_PER_INTERVAL + (size_t)3 * MAX_OTHERS) *
               sizeof(struct vt_cpu_interval) +
           CPU_SETSIZE * sizeof(uint64_t);
}

void vt_timeline_init(struct vt_timeline *timeline, unsigned vcpu, bool sees_nesting,
                      size_t ring_bytes)
{
    *timeline = (struct vt_timeline){
        .vcpu = vcpu,
        .sees_nesting = sees_nesting,
        .max_on_cpu = ring_bytes / RING_BYTES_PER_INTERVAL,
        .on_cpu = g_array_new(false, false, sizeof(struct vt_cpu_interval)),
        .losses = g_array_new(false, false, sizeof(struct vt_cpu_interval)),
        .nestings = g_array_new(false, false, sizeof(struct vt_cpu_interval)),
        .doubts = g_array_new(false, false, sizeof(struct vt_cpu_interval)),
    };
}

void vt_timeline_finish(struct vt_timeline *timeline)
{
    g_array_unref(timeline->on_cpu);
    g_free(timeline->left_tscs);
    g_array_unref(timeline->losses);
    g_array_unref(timeline->nestings);
    g_array_unref(timeline->doubts);
}

static struct vt_cpu_interval *last_of(const GArray *intervals)
{
    return intervals->len ? &g_array_index(intervals, struct vt_cpu_interval, intervals->len - 1)
                          : NULL;
}

static bool is_open(const GArray *intervals)
{
    return intervals->len && last_of(intervals)->end_tsc == OPEN;
}

static void begin(GArray *intervals, uint64_t tsc, int cpu)
{
    const struct vt_cpu_interval *last = last_of(intervals);
    struct vt_cpu_interval interval = {tsc, OPEN, cpu, last ? last->turn + (last->cpu != cpu) : 0};

    if (!is_open(intervals))
        g_array_append_val(intervals, interval);
}

static void end(GArray *intervals, uint64_t tsc)
{
    if (is_open(intervals))
        last_of(intervals)->end_tsc = MAX(tsc, last_of(intervals)->begin_tsc);
}

/* To take more time for lost, nested or doubtful than was is the safe side. */
static void join_older_half(GArray *intervals)
{
    struct vt_cpu_interval *all = (void *)intervals->data;

    if (intervals->len < MAX_OTHERS - 1)
        return;
    for (unsigned i = 1; i <= MAX_OTHERS / 2; i++) {
        all[0].begin_tsc = MIN(all[0].begin_tsc, all[i].begin_tsc);
        all[0].end_tsc = MAX(all[0].end_tsc, all[i].end_tsc);
    }
    g_array_remove_range(intervals, 1, MAX_OTHERS / 2);
}

/* The latest interval on the CPU that overlaps the two times. */
static const struct vt_cpu_interval *find(const GArray *intervals, int cpu, uint64_t from_tsc,
                                          uint64_t to_tsc)
{
    const struct vt_cpu_interval *all = (const void *)intervals->data;
    unsigned low = 0, high = intervals->len;

    while (low < high) {
        unsigned middle = (low + high) / 2;

        if (all[middle].begin_tsc <= to_tsc)
            low = middle + 1;
        else
            high = middle;
    }
    while (low-- > 0 && all[low].end_tsc >= from_tsc)
        if (cpu == VT_ANY_CPU || all[low].cpu == cpu)
            return &all[low];
    return NULL;
}

static void tell_if_untraced(const struct vt_traced_cpus *traced,
                             const struct vt_cpu_interval *interval)
{
    const char *cause = VT_GAP_MOVED;

    if (!traced->fn)
        return;
    for (unsigned i = 0; i < traced->outages->len; i++) {
        const struct vt_cpu_interval *outage =
            &g_array_index(traced->outages, struct vt_cpu_interval, i);
        uint64_t begin_tsc = MAX(interval->begin_tsc, outage->begin_tsc);
        uint64_t end_tsc = MIN(interval->end_tsc, outage->end_tsc);

        if (begin_tsc >= end_tsc)
            continue;
        cause = VT_GAP_CPU_OFFLINE;
        if (outage->cpu == interval->cpu)
            traced->fn(traced->context, cause, begin_tsc, end_tsc);
    }
    if (!CPU_ISSET(interval->cpu, traced->cpus))
        traced->fn(traced->context, cause, interval->begin_tsc, interval->end_tsc);
}

/* Neighbours on one CPU have no flow between them, and are told as one, so that a vCPU that stays
 * on an untraced CPU does not make a gap for each wake-up. */
static void retire_older_half(struct vt_timeline *timeline)
{
    const struct vt_cpu_interval *all = (const void *)timeline->on_cpu->data;
    unsigned count = timeline->max_on_cpu / 2;

    timeline->left_tscs = timeline->left_tscs ?: g_new0(uint64_t, CPU_SETSIZE);
    for (unsigned i = 0; i < count;) {
        struct vt_cpu_interval stay = all[i++];

        while (i < count && all[i].cpu == stay.cpu &&
               !find(timeline->losses, VT_ANY_CPU, stay.end_tsc, all[i].begin_tsc))
            stay.end_tsc = all[i++].end_tsc;
        tell_if_untraced(&timeline->traced, &stay);
        timeline->retired_tsc = timeline->left_tscs[stay.cpu % CPU_SETSIZE] = stay.end_tsc;
    }
    g_array_remove_range(timeline->on_cpu, 0, count);
}

static void keep_bounded(struct vt_timeline *timeline)
{
    if (timeline->on_cpu->len >= timeline->max_on_cpu)
        retire_older_half(timeline);
    join_older_half(timeline->losses);
    join_older_half(timeline->nestings);
    join_older_half(timeline->doubts);
}

static bool is_retired(const struct vt_timeline *timeline, uint64_t tsc)
{
    return timeline->retired_tsc && tsc <= timeline->retired_tsc;
}

/* Takes back the VMCS, if it was given to a span on which the events had not yet spoken. */
static void doubt_vmcs(struct vt_timeline *timeline, uint64_t tsc)
{
    if (!timeline->has_vmcs || timeline->adopted_tsc < timeline->settled_tsc)
        return;
    begin(timeline->doubts, timeline->vmcs_since_tsc, 0);
    end(timeline->doubts, tsc);
    timeline->has_vmcs = false;
}

/* KVM says that an exit was a nested guest's before the thread sleeps or enters again. */
static void settle(struct vt_timeline *timeline, const struct vt_host_event *event)
{
    bool goes_on = event->kind == VT_HOST_EVENT_KVM_ENTRY ||
                   (event->kind == VT_HOST_EVENT_SWITCH_OUT && !event->preempted);

    if (event->kind > VT_HOST_EVENT_NESTED_ENTER && !is_open(timeline->nestings))
        doubt_vmcs(timeline, event->tsc);
    if ((goes_on && timeline->has_exited) || event->kind >= VT_HOST_EVENT_NESTED_ENTER) {
        timeline->settled_tsc = event->tsc;
        timeline->is_settled = true;
    }
    if (goes_on || event->kind == VT_HOST_EVENT_KVM_EXIT)
        timeline->has_exited = !goes_on && !(event->isa == VT_KVM_ISA_VMX &&
                                             event->exit_reason == VMX_EXIT_PREEMPTION_TIMER);
}

void vt_timeline_add(struct vt_timeline *timeline, const struct vt_host_event *event)
{
    keep_bounded(timeline);
    if (event->kind == VT_HOST_EVENT_LOST) {
        end(timeline->on_cpu, event->tsc);
        begin(timeline->losses, event->tsc, 0);
        end(timeline->losses, event->lost_until_tsc);
        timeline->unknown_since_tsc = event->lost_until_tsc;
        return;
    }
    settle(timeline, event);
    /* Any event but a switch in shows that the thread was already there. */
    begin(timeline->on_cpu,
          event->kind == VT_HOST_EVENT_SWITCH_IN ? event->tsc
                                                 : MIN(timeline->unknown_since_tsc, event->tsc),
          event->cpu);
    if (event->kind == VT_HOST_EVENT_SWITCH_OUT) {
        end(timeline->on_cpu, event->tsc);
        timeline->unknown_since_tsc = event->tsc;
    }
    if (event->kind >= VT_HOST_EVENT_NESTED_ENTER) {
        const struct vt_cpu_interval *last = last_of(timeline->nestings);

        /* Without an entry before it, the nested guest has run since we last knew. */
        begin(timeline->nestings,
              event->kind == VT_HOST_EVENT_NESTED_ENTER ? event->tsc
              : last                                    ? last->end_tsc
                                                        : 0,
              0);
    }
    if (event->kind == VT_HOST_EVENT_NESTED_LEFT)
        end(timeline->nestings, event->tsc);
}

void vt_timeline_skip(struct vt_timeline *timeline, uint64_t from_tsc, uint64_t to_tsc)
{
    end(timeline->on_cpu, from_tsc);
    timeline->unknown_since_tsc = timeline->settled_tsc = to_tsc;
    timeline->has_exited = timeline->is_settled = false;
    timeline->vmcs_since_tsc = to_tsc;
}

void vt_timeline_stop(struct vt_timeline *timeline, uint64_t tsc)
{
    if (timeline->sees_nesting && !timeline->is_settled)
        doubt_vmcs(timeline, tsc);
}

bool vt_timeline_may_be_on(const struct vt_timeline *timeline, int cpu, uint64_t from_tsc,
                           uint64_t to_tsc)
{
    return cpu == VT_ANY_CPU || is_retired(timeline, from_tsc) ||
           find(timeline->on_cpu, cpu, from_tsc, to_tsc) ||
           find(timeline->losses, VT_ANY_CPU, from_tsc, to_tsc);
}

bool vt_timeline_may_be_nested(const struct vt_timeline *timeline, uint64_t from_tsc,
                               uint64_t to_tsc)
{
    return find(timeline->nestings, VT_ANY_CPU, from_tsc, to_tsc) ||
           ((timeline->nestings->len || timeline->has_vmcs) &&
            find(timeline->losses, VT_ANY_CPU, from_tsc, to_tsc));
}

void vt_timeline_find_untraced(const struct vt_timeline *timeline)
{
    for (unsigned i = 0; i < timeline->on_cpu->len; i++)
        tell_if_untraced(&timeline->traced,
                         &g_array_index(timeline->on_cpu, struct vt_cpu_interval, i));
}

void vt_timeline_note_late_outage(const struct vt_timeline *timeline, int cpu, uint64_t since_tsc)
{
    const struct vt_traced_cpus *traced = &timeline->traced;

    if (traced->fn && timeline->left_tscs && timeline->left_tscs[cpu] > since_tsc)
        traced->fn(traced->context, VT_GAP_CPU_OFFLINE, since_tsc, timeline->left_tscs[cpu]);
}

static bool owns(const struct vt_timeline *timeline, uint64_t vmcs)
{
    return timeline->has_vmcs && timeline->vmcs == vmcs;
}

static struct vt_owner adopt(struct vt_timeline *timeline, const struct vt_span *span,
                             uint64_t turn)
{
    if (!owns(timeline, span->vmcs))
        timeline->vmcs_since_tsc = span->from_tsc;
    timeline->adopted_tsc = span->to_tsc;
    timeline->has_vmcs = true;
    timeline->vmcs = span->vmcs;
    return (struct vt_owner){VT_OWNER_TARGET, timeline->vcpu, turn};
}

/* Here the VMCS can be stale, since other threads load theirs unseen, so it decides only where the
 * tracepoints leave doubt. Without them, the first VMCS to be entered is taken for the vCPU's own,
 * and the caller has to confirm that. */
struct vt_owner vt_timeline_thread_owner(struct vt_timeline *timeline, const struct vt_span *span)
{
    uint64_t vmcs = span->vmcs, from_tsc = span->from_tsc, to_tsc = span->to_tsc;
    bool doubt = timeline->sees_nesting ? vt_timeline_may_be_nested(timeline, from_tsc, to_tsc)
                                        : timeline->has_vmcs;

    if (!doubt || owns(timeline, vmcs))
        return adopt(timeline, span, 0);
    return (struct vt_owner){.kind = timeline->sees_nesting ? VT_OWNER_NESTED : VT_OWNER_UNKNOWN};
}

/* A VMCS becomes a vCPU's only if it ran while that thread held the CPU throughout, and it remains
 * that vCPU's only while the thread may have been there: the page can go to another VM. */
struct vt_owner vt_timeline_core_owner(GPtrArray *timelines, GHashTable *foreign, int cpu,
                                       const struct vt_span *span)
{
    uint64_t vmcs = span->vmcs, from_tsc = span->from_tsc, to_tsc = span->to_tsc;
    bool is_foreign = g_hash_table_contains(foreign, (void *)vmcs);
    enum vt_owner_kind kind = VT_OWNER_FOREIGN;

    for (unsigned i = 0; i < timelines->len; i++) {
        struct vt_timeline *timeline = timelines->pdata[i];
        const struct vt_cpu_interval *interval = find(timeline->on_cpu, cpu, from_tsc, to_tsc);

        if (!owns(timeline, vmcs))
            continue;
        if (!vt_timeline_may_be_on(timeline, cpu, from_tsc, to_tsc) ||
            (!interval && is_retired(timeline, from_tsc)))
            return (struct vt_owner){.kind = VT_OWNER_UNKNOWN};
        interval = interval ?: find(timeline->on_cpu, VT_ANY_CPU, 0, to_tsc);
        return adopt(timeline, span, interval ? interval->turn : 0);
    }
    /* Or a guest could set its TSC so that a neighbour's entry fell into its own interval. */
    if (span->by_guest_clock)
        return (struct vt_owner){.kind = is_foreign ? VT_OWNER_FOREIGN : VT_OWNER_UNKNOWN};
    for (unsigned i = 0; i < timelines->len; i++) {
        struct vt_timeline *timeline = timelines->pdata[i];
        const struct vt_cpu_interval *interval = find(timeline->on_cpu, cpu, from_tsc, to_tsc);
        bool throughout =
            interval && interval->begin_tsc <= from_tsc && interval->end_tsc >= to_tsc;
        bool nested = vt_timeline_may_be_nested(timeline, from_tsc, to_tsc);

        if (throughout && nested)
            return (struct vt_owner){.kind = VT_OWNER_NESTED};
        if (throughout && !timeline->has_vmcs && !is_foreign && vmcs != VT_NO_VMCS)
            return adopt(timeline, span, interval->turn);
        if (throughout || (vt_timeline_may_be_on(timeline, cpu, from_tsc, to_tsc) && !is_foreign &&
                           (nested || !timeline->has_vmcs || is_retired(timeline, from_tsc))))
            kind = VT_OWNER_UNKNOWN;
    }
    if (kind == VT_OWNER_FOREIGN)
        g_hash_table_add(foreign, (void *)vmcs);
    return (struct vt_owner){.kind = kind};
}
