#include "host/session/timeline.h"

#include "decoder/pt/packet.h"

#define OPEN UINT64_MAX

void vt_timeline_init(struct vt_timeline *timeline, unsigned vcpu, bool sees_nesting)
{
    *timeline = (struct vt_timeline){
        .vcpu = vcpu,
        .sees_nesting = sees_nesting,
        .stays = g_array_new(false, false, sizeof(struct vt_stay)),
        .losses = g_array_new(false, false, sizeof(struct vt_stay)),
        .nestings = g_array_new(false, false, sizeof(struct vt_stay)),
    };
}

void vt_timeline_finish(struct vt_timeline *timeline)
{
    g_array_unref(timeline->stays);
    g_array_unref(timeline->losses);
    g_array_unref(timeline->nestings);
}

static struct vt_stay *last_of(const GArray *stays)
{
    return stays->len ? &g_array_index(stays, struct vt_stay, stays->len - 1) : NULL;
}

static bool is_open(const GArray *stays)
{
    return stays->len && last_of(stays)->end_tsc == OPEN;
}

static void begin(GArray *stays, uint64_t tsc, int cpu)
{
    const struct vt_stay *last = last_of(stays);
    struct vt_stay stay = {tsc, OPEN, cpu, last ? last->turn + (last->cpu != cpu) : 0};

    if (!is_open(stays))
        g_array_append_val(stays, stay);
}

static void end(GArray *stays, uint64_t tsc)
{
    if (is_open(stays))
        last_of(stays)->end_tsc = MAX(tsc, last_of(stays)->begin_tsc);
}

void vt_timeline_add(struct vt_timeline *timeline, const struct vt_host_event *event)
{
    if (event->kind == VT_HOST_EVENT_LOST) {
        end(timeline->stays, event->tsc);
        begin(timeline->losses, event->tsc, 0);
        end(timeline->losses, event->lost_until_tsc);
        timeline->unknown_since_tsc = event->lost_until_tsc;
        return;
    }
    /* Any event but a switch in shows that the thread was already there. */
    begin(timeline->stays,
          event->kind == VT_HOST_EVENT_SWITCH_IN ? event->tsc
                                                 : MIN(timeline->unknown_since_tsc, event->tsc),
          event->cpu);
    if (event->kind == VT_HOST_EVENT_SWITCH_OUT) {
        end(timeline->stays, event->tsc);
        timeline->unknown_since_tsc = event->tsc;
    }
    if (event->kind >= VT_HOST_EVENT_NESTED_ENTER) {
        const struct vt_stay *last = last_of(timeline->nestings);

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
    end(timeline->stays, from_tsc);
    timeline->unknown_since_tsc = to_tsc;
}

/* The latest stay on the CPU that overlaps the interval. */
static const struct vt_stay *find(const GArray *stays, int cpu, uint64_t from_tsc, uint64_t to_tsc)
{
    const struct vt_stay *all = (const void *)stays->data;
    unsigned low = 0, high = stays->len;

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

bool vt_timeline_may_be_on(const struct vt_timeline *timeline, int cpu, uint64_t from_tsc,
                           uint64_t to_tsc)
{
    return cpu == VT_ANY_CPU || find(timeline->stays, cpu, from_tsc, to_tsc) ||
           find(timeline->losses, VT_ANY_CPU, from_tsc, to_tsc);
}

bool vt_timeline_may_be_nested(const struct vt_timeline *timeline, uint64_t from_tsc,
                               uint64_t to_tsc)
{
    return find(timeline->nestings, VT_ANY_CPU, from_tsc, to_tsc) ||
           ((timeline->nestings->len || timeline->has_vmcs) &&
            find(timeline->losses, VT_ANY_CPU, from_tsc, to_tsc));
}

static bool owns(const struct vt_timeline *timeline, uint64_t vmcs)
{
    return timeline->has_vmcs && timeline->vmcs == vmcs;
}

static struct vt_owner adopt(struct vt_timeline *timeline, uint64_t vmcs, uint64_t turn)
{
    timeline->has_vmcs = true;
    timeline->vmcs = vmcs;
    return (struct vt_owner){VT_OWNER_TARGET, timeline->vcpu, turn};
}

/* Here the VMCS can be stale, since other threads load theirs unseen, so it decides only where the
 * tracepoints leave doubt. Without them, the first VMCS to be entered is taken for the vCPU's own.
 */
struct vt_owner vt_timeline_thread_owner(struct vt_timeline *timeline, const struct vt_span *span)
{
    uint64_t vmcs = span->vmcs, from_tsc = span->from_tsc, to_tsc = span->to_tsc;
    bool doubt = timeline->sees_nesting ? vt_timeline_may_be_nested(timeline, from_tsc, to_tsc)
                                        : timeline->has_vmcs;

    if (!doubt || owns(timeline, vmcs))
        return adopt(timeline, vmcs, 0);
    return (struct vt_owner){.kind = timeline->sees_nesting ? VT_OWNER_NESTED : VT_OWNER_UNKNOWN};
}

/* A VMCS becomes a vCPU's only if it ran while that thread held the CPU throughout, and it stays
 * that vCPU's only while the thread may have been there: the page can go to another VM. */
struct vt_owner vt_timeline_core_owner(GPtrArray *timelines, GHashTable *foreign, int cpu,
                                       const struct vt_span *span)
{
    uint64_t vmcs = span->vmcs, from_tsc = span->from_tsc, to_tsc = span->to_tsc;
    bool is_foreign = g_hash_table_contains(foreign, (void *)vmcs);
    enum vt_owner_kind kind = VT_OWNER_FOREIGN;

    for (unsigned i = 0; i < timelines->len; i++) {
        struct vt_timeline *timeline = timelines->pdata[i];
        const struct vt_stay *stay = find(timeline->stays, cpu, from_tsc, to_tsc);

        if (!owns(timeline, vmcs))
            continue;
        if (!vt_timeline_may_be_on(timeline, cpu, from_tsc, to_tsc))
            return (struct vt_owner){.kind = VT_OWNER_UNKNOWN};
        stay = stay ?: find(timeline->stays, VT_ANY_CPU, 0, to_tsc);
        return adopt(timeline, vmcs, stay ? stay->turn : 0);
    }
    /* Or a guest could set its TSC so that a neighbour's entry fell into its own stay. */
    if (span->by_guest_clock)
        return (struct vt_owner){.kind = is_foreign ? VT_OWNER_FOREIGN : VT_OWNER_UNKNOWN};
    for (unsigned i = 0; i < timelines->len; i++) {
        struct vt_timeline *timeline = timelines->pdata[i];
        const struct vt_stay *stay = find(timeline->stays, cpu, from_tsc, to_tsc);
        bool throughout = stay && stay->begin_tsc <= from_tsc && stay->end_tsc >= to_tsc;
        bool nested = vt_timeline_may_be_nested(timeline, from_tsc, to_tsc);

        if (throughout && nested)
            return (struct vt_owner){.kind = VT_OWNER_NESTED};
        if (throughout && !timeline->has_vmcs && !is_foreign && vmcs != VT_NO_VMCS)
            return adopt(timeline, vmcs, stay->turn);
        if (throughout || (vt_timeline_may_be_on(timeline, cpu, from_tsc, to_tsc) && !is_foreign &&
                           (nested || !timeline->has_vmcs)))
            kind = VT_OWNER_UNKNOWN;
    }
    if (kind == VT_OWNER_FOREIGN)
        g_hash_table_add(foreign, (void *)vmcs);
    return (struct vt_owner){.kind = kind};
}
