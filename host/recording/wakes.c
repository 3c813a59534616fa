#include "host/recording/wakes.h"

#include "host/recording/sched-events.h"
#include "hv/cpus.h"
#include "hv/perf/pt-sink.h"

#define RING_BYTES (32u << 10)

/* Of a vCPU, whose events are drained every 20 ms. Those of one that is not recorded pile up. */
#define MAX_WAKES 4096

/* The times that no switch has passed yet, in a circle. */
struct queue {
    uint64_t n_added, n_taken;
    uint64_t times[MAX_WAKES];
};

struct vt_wakes {
    const struct vt_vm *vm;
    struct vt_sched_events *sched_events;
    GArray *drained;              /* struct vt_cpu_event */
    GHashTable *by_vcpu, *by_tid; /* struct queue */
    uint64_t drained_tsc;
};

static bool open_sched_events(struct vt_wakes *wakes, GError **error)
{
    g_autoptr(GArray) tids = g_array_new(false, false, sizeof(pid_t));
    struct vt_sched_tracepoints tracepoints;
    struct vt_clock clock;

    if (!vt_clock_init(&clock, error) || !vt_sched_tracepoints_load(&tracepoints, "", error))
        return false;
    for (unsigned i = 0; i < wakes->vm->n_vcpus; i++)
        g_array_append_val(tids, wakes->vm->vcpus[i].tid);
    wakes->sched_events = vt_sched_events_open(
        &clock,
        &(struct vt_cpu_events_options){
            .tracepoints = &tracepoints, .tids = tids, .ring_bytes = RING_BYTES},
        &(cpu_set_t){0}, error);
    return wakes->sched_events;
}

struct vt_wakes *vt_wakes_open(const struct vt_vm *vm, GError **error)
{
    struct vt_wakes *wakes = g_new(struct vt_wakes, 1);

    *wakes = (struct vt_wakes){vm,
                               NULL,
                               g_array_new(false, false, sizeof(struct vt_cpu_event)),
                               g_hash_table_new_full(NULL, NULL, NULL, g_free),
                               g_hash_table_new(NULL, NULL),
                               0};
    for (unsigned i = 0; i < vm->n_vcpus; i++) {
        struct queue *queue = g_new0(struct queue, 1);

        g_hash_table_insert(wakes->by_vcpu, GUINT_TO_POINTER(vm->vcpus[i].index), queue);
        g_hash_table_insert(wakes->by_tid, GINT_TO_POINTER(vm->vcpus[i].tid), queue);
    }
    if (!open_sched_events(wakes, error))
        g_clear_pointer(&wakes, vt_wakes_close);
    return wakes;
}

void vt_wakes_close(struct vt_wakes *wakes)
{
    g_clear_pointer(&wakes->sched_events, vt_sched_events_close);
    g_array_unref(wakes->drained);
    g_hash_table_unref(wakes->by_tid);
    g_hash_table_unref(wakes->by_vcpu);
    g_free(wakes);
}

uint64_t vt_wakes_memory_bytes(unsigned n_vcpus)
{
    cpu_set_t online = vt_cpus_online("");

    /* A ring's events, and the copy that sorts them, take no more than the ring. */
    return (uint64_t)CPU_COUNT(&online) * (2 * RING_BYTES + VT_PERF_PAGE_BYTES) +
           n_vcpus * sizeof(struct queue);
}

static void push(struct queue *queue, uint64_t tsc)
{
    queue->n_taken += queue->n_added - queue->n_taken == MAX_WAKES;
    queue->times[queue->n_added++ % MAX_WAKES] = tsc;
}

void vt_wakes_drain(struct vt_wakes *wakes)
{
    wakes->drained_tsc = vt_clock_now_tsc();
    vt_sched_events_drain(wakes->sched_events, wakes->drained);
    g_array_sort(wakes->drained, vt_cpu_event_compare_times);
    for (unsigned i = 0; i < wakes->drained->len; i++) {
        const struct vt_cpu_event *event = &g_array_index(wakes->drained, struct vt_cpu_event, i);
        struct queue *queue = g_hash_table_lookup(wakes->by_tid, GINT_TO_POINTER(event->task.tid));

        if (queue && event->kind == VT_CPU_EVENT_WAKE)
            push(queue, event->tsc);
    }
    g_array_set_size(wakes->drained, 0);
}

/* A thread can be woken before it has left its CPU, and the next event then uses that up. */
void vt_wakes_annotate(struct vt_wakes *wakes, unsigned vcpu, struct vt_host_event *event)
{
    struct queue *queue = g_hash_table_lookup(wakes->by_vcpu, GUINT_TO_POINTER(vcpu));
    uint64_t tsc = event->kind == VT_HOST_EVENT_LOST ? event->lost_until_tsc : event->tsc;

    if (tsc > wakes->drained_tsc)
        vt_wakes_drain(wakes);
    while (queue->n_taken < queue->n_added && queue->times[queue->n_taken % MAX_WAKES] <= tsc)
        event->woken_tsc = queue->times[queue->n_taken++ % MAX_WAKES];
}
