#include "host/recording/vcpu.h"

#include "hv/load.h"

#define MAX_SITES 65536

struct vt_recorded_vcpu *vt_recorded_vcpu_open(const struct vt_vcpu *vcpu,
                                               const struct vt_clock *clock,
                                               const struct vt_tracepoints *tracepoints,
                                               size_t ring_bytes, struct vt_spool spool,
                                               GError **error)
{
    struct vt_host_events_options options = {vcpu->tid, tracepoints, ring_bytes};
    struct vt_host_events *events = vt_host_events_open(clock, &options, error);

    if (!events)
        return NULL;

    struct vt_recorded_vcpu *recorded = g_new(struct vt_recorded_vcpu, 1);

    *recorded = (struct vt_recorded_vcpu){
        .vcpu = vcpu,
        .events = events,
        .scope = VT_SCOPE_HOST,
        .node = VT_ANY_NODE,
        .spool = g_memdup2(&spool, sizeof spool),
        .drained = g_array_new(false, false, sizeof(struct vt_capture_event))};
    vt_timeline_init(&recorded->timeline, vcpu->index, tracepoints, options.ring_bytes);
    g_mutex_init(&recorded->lock);
    return recorded;
}

void vt_recorded_vcpu_close(struct vt_recorded_vcpu *recorded)
{
    g_free(recorded->spool);
    g_mutex_clear(&recorded->lock);
    vt_host_events_close(recorded->events);
    vt_timeline_finish(&recorded->timeline);
    g_array_unref(recorded->drained);
    g_free(recorded);
}

static enum vt_event_kind kind_of(const struct vt_host_event *event)
{
    switch (event->kind) {
    case VT_HOST_EVENT_SWITCH_IN:
        return VT_EVENT_SWITCH_IN;
    case VT_HOST_EVENT_SWITCH_OUT:
        return event->preempted ? VT_EVENT_PREEMPTED : VT_EVENT_SWITCH_OUT;
    case VT_HOST_EVENT_KVM_ENTRY:
        return VT_EVENT_ENTRY;
    case VT_HOST_EVENT_KVM_EXIT:
        return VT_EVENT_EXIT;
    default:
        return VT_EVENT_UNKNOWN;
    }
}

static void add_site(struct vt_recorded_vcpu *recorded, uint64_t gva)
{
    uint64_t *recent = &recorded->recent_sites[(gva ^ gva >> 8) % VT_RECENT_SITES];

    if (*recent == gva)
        return;
    *recent = gva;

    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&recorded->exit_sites->lock);

    if (g_hash_table_size(recorded->exit_sites->set) < MAX_SITES)
        g_hash_table_add(recorded->exit_sites->set, (void *)gva);
}

/* A nested guest's addresses would get its host's names. */
static uint64_t note_site(struct vt_recorded_vcpu *recorded, const struct vt_host_event *exit)
{
    if (recorded->scope == VT_SCOPE_HOST || !vt_scope_holds(recorded->scope, exit->guest_ip) ||
        vt_timeline_may_be_nested(&recorded->timeline, exit->tsc, exit->tsc))
        return 0;
    if (recorded->exit_sites && exit->guest_ip >> 63)
        add_site(recorded, exit->guest_ip);
    return exit->guest_ip;
}

/* If the vCPU was in a nested guest from the start, that shows only after the first exit. */
static void forget_last_site(struct vt_recorded_vcpu *recorded)
{
    for (unsigned i = recorded->drained->len; i-- > 0;) {
        struct vt_capture_event *event =
            &g_array_index(recorded->drained, struct vt_capture_event, i);

        if (event->reason >= 0) {
            event->ip = 0;
            return;
        }
    }
}

static const struct vt_capture_event *drained_at(const struct vt_recorded_vcpu *recorded,
                                                 unsigned index)
{
    return &g_array_index(recorded->drained, struct vt_capture_event, index);
}

static void spool_drained(struct vt_recorded_vcpu *recorded)
{
    if (recorded->drained->len)
        vt_spool_add_events(recorded->spool, drained_at(recorded, 0), recorded->drained->len);
    g_array_set_size(recorded->drained, 0);
}

static void overwrite(struct vt_recorded_vcpu *recorded)
{
    size_t count = recorded->drained->len - recorded->ring_events;

    recorded->n_overwritten += count;
    g_array_remove_range(recorded->drained, 0, count);
    recorded->events_since_tsc = drained_at(recorded, 0)->tsc;
}

/* A batch ends before an entry where it can, since forget_last_site() goes back to the last exit.
 */
static void make_room(struct vt_recorded_vcpu *recorded, bool is_entry)
{
    unsigned count = recorded->drained->len;

    if (recorded->listener && count >= 2 * recorded->ring_events)
        overwrite(recorded);
    if (!recorded->listener && count >= VT_WORK_BATCH_EVENTS / (is_entry ? 2 : 1))
        spool_drained(recorded);
}

static void on_event(void *context, const struct vt_host_event *event)
{
    struct vt_recorded_vcpu *recorded = context;
    bool exit = event->kind == VT_HOST_EVENT_KVM_EXIT;

    make_room(recorded, event->kind == VT_HOST_EVENT_KVM_ENTRY);
    if (!recorded->skips_timeline)
        vt_timeline_add(&recorded->timeline, event);
    if (recorded->listener)
        recorded->listener(recorded->context, recorded->vcpu->index, event);
    recorded->exits += exit;
    if (exit)
        recorded->isa = event->isa;
    if (event->kind == VT_HOST_EVENT_NESTED_EXIT_SEEN)
        forget_last_site(recorded);
    if (event->kind == VT_HOST_EVENT_LOST)
        vt_spool_add_gap(recorded->spool, VT_GAP_HOST_EVENTS, event->tsc, event->lost_until_tsc);
    if (kind_of(event) != VT_EVENT_UNKNOWN)
        g_array_append_vals(recorded->drained,
                            (&(struct vt_capture_event){event->tsc, kind_of(event), event->cpu,
                                                        exit ? (int64_t)event->exit_reason : -1,
                                                        exit ? note_site(recorded, event) : 0}),
                            1);
}

void vt_recorded_vcpu_make_ring(struct vt_recorded_vcpu *recorded, size_t n_events,
                                vt_recorded_vcpu_event_fn *listener, void *context)
{
    /* Only the addresses of exits and a trace need the timeline, and this scope has neither. */
    recorded->skips_timeline = recorded->scope == VT_SCOPE_HOST;
    recorded->ring_events = n_events;
    recorded->listener = listener;
    recorded->context = context;
}

double vt_recorded_vcpu_fills(const struct vt_recorded_vcpu *recorded)
{
    return (double)(recorded->n_overwritten + recorded->drained->len) / recorded->ring_events;
}

void vt_recorded_vcpu_spool_ring(struct vt_recorded_vcpu *recorded, uint64_t since_tsc)
{
    unsigned first = 0, count = recorded->drained->len;

    while (first + 1 < count && drained_at(recorded, first + 1)->tsc <= since_tsc)
        first++;
    if (count)
        vt_spool_add_events(recorded->spool, drained_at(recorded, first), count - first);
    g_array_set_size(recorded->drained, 0);
}

void vt_recorded_vcpu_drain(struct vt_recorded_vcpu *recorded)
{
    vt_host_events_drain(recorded->events, on_event, recorded);
    if (!recorded->listener)
        spool_drained(recorded);
}
