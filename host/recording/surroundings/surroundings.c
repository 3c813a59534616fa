#include "host/recording/surroundings/surroundings.h"

#include "host/recording/plan.h"
#include "host/recording/sched-events.h"
#include "host/recording/surroundings/contention-rows.h"
#include "host/recording/surroundings/counters.h"
#include "host/recording/surroundings/holders.h"
#include "hv/cpus.h"
#include "hv/tasks.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define POLL_US 250000

/* An event is in its ring within this part of a second. */
#define DELAYS_PER_S 1000

/* In a ring: a switch has two records of 32 bytes, and a wake-up a larger one. */
#define MIN_EVENT_BYTES 64

struct vt_surroundings_monitor {
    const struct vt_vm *vm;
    struct vt_writer *writer;
    struct vt_counters *counters;
    struct vt_holders *holders;
    struct vt_contention_rows *rows;
    struct vt_contention *contention;
    GArray *tids;
    uint64_t delay_ticks;
    _Atomic uint64_t begin_tsc, end_tsc; /* both are 0 until the window opens */
    _Atomic bool awaits_window;

    struct vt_sched_events *sched_events; /* NULL if they could not be opened */
    bool saw_hotplug;
    GArray *events; /* those that the contention has not taken yet */
    /* Around all losses within the window. The second is 0 if there was none. */
    uint64_t lost_since_tsc, lost_until_tsc;
    unsigned n_polls, n_stuck;
    GThread *thread;
    int stop_fd;
};

uint64_t vt_surroundings_monitor_bytes(unsigned n_vcpus, unsigned n_cpus, size_t ring_bytes)
{
    uint64_t n_events =
        VT_CONTENTION_BATCH_EVENTS + (uint64_t)n_cpus * ring_bytes / MIN_EVENT_BYTES;

    /* Sorting takes a copy of the events. */
    return 2 * n_events * sizeof(struct vt_cpu_event) +
           (uint64_t)n_vcpus * VT_CONTENTION_ROWS_BYTES_PER_VCPU + VT_HOLDERS_BYTES +
           VT_WRITE_QUEUE_ROWS_BYTES;
}

static cpu_set_t note_siblings(struct vt_surroundings_monitor *surroundings, int cpu)
{
    cpu_set_t siblings = vt_cpu_siblings("", cpu);

    vt_contention_set_siblings(surroundings->contention, cpu, &siblings);
    return siblings;
}

static cpu_set_t find_cpus_of_interest(struct vt_surroundings_monitor *surroundings,
                                       cpu_set_t allowed)
{
    cpu_set_t all = allowed;

    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (!CPU_ISSET(cpu, &allowed))
            continue;

        cpu_set_t siblings = note_siblings(surroundings, cpu);

        CPU_OR(&all, &all, &siblings);
    }
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET(cpu, &all) && !CPU_ISSET(cpu, &allowed))
            note_siblings(surroundings, cpu);
    return all;
}

/* Any CPU can wake a vCPU. */
static void open_sched_events(struct vt_surroundings_monitor *surroundings,
                              const struct vt_clock *clock, size_t ring_bytes)
{
    cpu_set_t of_interest =
        find_cpus_of_interest(surroundings, vt_plan_allowed_cpus(surroundings->vm));
    struct vt_sched_tracepoints tracepoints;
    g_autoptr(GError) missing = NULL, error = NULL;

    if (!vt_sched_tracepoints_load(&tracepoints, "", &missing))
        vt_writer_warn(surroundings->writer, "a wait after a wake-up counts as sleep: %s",
                       missing->message);
    surroundings->sched_events = vt_sched_events_open(
        clock,
        &(struct vt_cpu_events_options){.tracepoints = missing ? NULL : &tracepoints,
                                        .tids = surroundings->tids,
                                        .ring_bytes = ring_bytes},
        &of_interest, &error);
    if (error)
        vt_writer_warn(surroundings->writer, "who had the CPUs is not recorded: %s",
                       error->message);
    if (missing || error)
        vt_writer_note_missing_waits(surroundings->writer, VT_WAITS_NOT_RECORDED, 0, INT64_MAX);
}

/* A vCPU whose CPU goes offline is let onto others, and one that comes online may be open to it. */
static void follow_hotplug(struct vt_surroundings_monitor *surroundings)
{
    cpu_set_t allowed, its;

    CPU_ZERO(&allowed);
    for (unsigned i = 0; i < surroundings->tids->len; i++)
        if (!sched_getaffinity(g_array_index(surroundings->tids, pid_t, i), sizeof its, &its))
            CPU_OR(&allowed, &allowed, &its);

    cpu_set_t of_interest = find_cpus_of_interest(surroundings, allowed);

    vt_sched_events_add_switches(surroundings->sched_events, &of_interest, surroundings->events);
    surroundings->saw_hotplug = true;
}

/* A loss has ended once its ring has been drained, or opened anew. */
static void note_loss(struct vt_surroundings_monitor *surroundings, uint64_t tsc)
{
    if (!surroundings->lost_until_tsc || tsc < surroundings->lost_since_tsc)
        surroundings->lost_since_tsc = tsc;
    surroundings->lost_until_tsc = vt_clock_now_tsc();
}

/* A process may be gone by the end, so it is looked up when it is first seen. */
static void look_at_new_events(struct vt_surroundings_monitor *surroundings, unsigned from,
                               uint64_t end_tsc)
{
    for (unsigned i = from; i < surroundings->events->len; i++) {
        const struct vt_cpu_event *event =
            &g_array_index(surroundings->events, struct vt_cpu_event, i);

        vt_holders_look_up(surroundings->holders, event->task.pid);
        if (event->kind == VT_CPU_EVENT_LOST && event->tsc < end_tsc)
            note_loss(surroundings, event->tsc);
    }
}

static void drain(struct vt_surroundings_monitor *surroundings)
{
    unsigned from = surroundings->events->len;
    uint64_t whole_tsc = vt_clock_now_tsc() - surroundings->delay_ticks;

    if (!surroundings->sched_events)
        return;
    if (vt_sched_events_drain(surroundings->sched_events, surroundings->events))
        follow_hotplug(surroundings);

    bool awaits_window = surroundings->awaits_window;
    uint64_t end_tsc = surroundings->end_tsc;

    look_at_new_events(surroundings, from, awaits_window ? UINT64_MAX : end_tsc);
    if (awaits_window)
        return;
    vt_contention_set_window(surroundings->contention, surroundings->begin_tsc, end_tsc);
    vt_contention_take(surroundings->contention, surroundings->events, whole_tsc);
}

static void *keep_draining(void *context)
{
    struct vt_surroundings_monitor *surroundings = context;
    g_autoptr(GArray) waits = g_array_new(false, false, sizeof(struct pollfd));

    g_array_append_vals(waits, (&(struct pollfd){surroundings->stop_fd, POLLIN, 0}), 1);
    for (int64_t poll_us = 0; !g_array_index(waits, struct pollfd, 0).revents;
         drain(surroundings)) {
        g_array_set_size(waits, 1);
        if (surroundings->sched_events)
            vt_sched_events_add_waits(surroundings->sched_events, waits);
        if (g_get_monotonic_time() >= poll_us) {
            poll_us = g_get_monotonic_time() + POLL_US;
            surroundings->n_polls++;
            surroundings->n_stuck +=
                vt_task_any_stuck("", surroundings->vm->pid, surroundings->tids);
        }
        poll((struct pollfd *)waits->data, waits->len, POLL_US / 1000);
    }
    return NULL;
}

/* Each is looked at once the events are on, so that those show any change since. */
static void find_contenders(struct vt_surroundings_monitor *surroundings)
{
    for (unsigned i = 0; i < surroundings->vm->n_vcpus; i++) {
        pid_t tid = surroundings->vm->vcpus[i].tid;
        struct vt_task_status status;

        vt_task_read("", surroundings->vm->pid, tid, &status);
        vt_contention_add_contender(surroundings->contention,
                                    &(struct vt_contender){tid, MIN(status.cpu, CPU_SETSIZE - 1),
                                                           status.state == VT_TASK_RUNNABLE});
    }
}

/* Without KVM, a halted vCPU too sleeps on a futex. */
static void store_blocked(struct vt_surroundings_monitor *surroundings)
{
    for (unsigned i = 0; i < surroundings->vm->n_vcpus; i++) {
        const struct vt_vcpu *vcpu = &surroundings->vm->vcpus[i];
        struct vt_task_status status;

        vt_task_read("", surroundings->vm->pid, vcpu->tid, &status);
        vt_counters_store_one(surroundings->writer, vcpu->index, NULL, VT_READING_BLOCKED_AT_START,
                              status.state >= VT_TASK_LOCKED && surroundings->vm->kvm);
    }
}

struct vt_surroundings_monitor *
vt_surroundings_monitor_start(const struct vt_vm *vm, const GArray *traceable_pids,
                              const struct vt_clock *clock, size_t ring_bytes,
                              struct vt_writer *writer, struct vt_write_queue *queue)
{
    struct vt_surroundings_monitor *surroundings = g_new0(struct vt_surroundings_monitor, 1);

    surroundings->vm = vm;
    surroundings->writer = writer;
    surroundings->holders = vt_holders_new(vm, traceable_pids, writer);
    surroundings->rows = vt_contention_rows_new(vm, surroundings->holders, queue);
    surroundings->contention = vt_contention_new(vt_contention_rows_listener(surroundings->rows));
    surroundings->delay_ticks = clock->tsc_hz / DELAYS_PER_S;
    surroundings->tids = g_array_new(false, false, sizeof(pid_t));
    for (unsigned i = 0; i < vm->n_vcpus; i++)
        g_array_append_val(surroundings->tids, vm->vcpus[i].tid);
    surroundings->events = g_array_new(false, false, sizeof(struct vt_cpu_event));
    surroundings->stop_fd = eventfd(0, EFD_CLOEXEC);
    open_sched_events(surroundings, clock, ring_bytes);
    if (surroundings->sched_events)
        find_contenders(surroundings);
    surroundings->thread = g_thread_new("vt-surround", keep_draining, surroundings);
    surroundings->counters = vt_counters_read(vm);
    store_blocked(surroundings);
    return surroundings;
}

void vt_surroundings_monitor_await_window(struct vt_surroundings_monitor *surroundings)
{
    surroundings->awaits_window = true;
}

/* The thread reads them in the other order, so it never has an end without a beginning. */
void vt_surroundings_monitor_set_window(struct vt_surroundings_monitor *surroundings,
                                        uint64_t begin_tsc, uint64_t end_tsc)
{
    surroundings->begin_tsc = begin_tsc;
    surroundings->end_tsc = end_tsc;
    surroundings->awaits_window = false;
}

void vt_surroundings_monitor_finish(struct vt_surroundings_monitor *surroundings,
                                    vt_neighbour_fn *named, void *context)
{
    eventfd_write(surroundings->stop_fd, 1);
    g_thread_join(surroundings->thread);
    vt_counters_store(surroundings->counters, surroundings->writer);
    vt_counters_store_one(surroundings->writer, -1, NULL, VT_READING_LOOKS, surroundings->n_polls);
    vt_counters_store_one(surroundings->writer, -1, NULL, VT_READING_STUCK_LOOKS,
                          surroundings->n_stuck);
    if (surroundings->lost_until_tsc)
        vt_writer_note_missing_waits(surroundings->writer, VT_WAITS_LOST,
                                     surroundings->lost_since_tsc, surroundings->lost_until_tsc);
    if (surroundings->saw_hotplug)
        vt_writer_warn(surroundings->writer,
                       "a CPU of the host went offline or came online, so waits "
                       "for a CPU are missing for a moment after that");
    else if (surroundings->lost_until_tsc)
        vt_writer_warn(surroundings->writer,
                       "some of the host's switches were lost, so some waits for a CPU count as "
                       "sleep or have no holder. Run virt-trace on a CPU that is less busy.");
    vt_contention_set_window(surroundings->contention, surroundings->begin_tsc,
                             surroundings->end_tsc);
    vt_contention_finish(surroundings->contention, surroundings->events);
    vt_contention_rows_close(surroundings->rows);
    vt_holders_store(surroundings->holders);
    if (named)
        vt_holders_list_named(surroundings->holders, named, context);

    close(surroundings->stop_fd);
    g_clear_pointer(&surroundings->sched_events, vt_sched_events_close);
    g_array_unref(surroundings->events);
    g_array_unref(surroundings->tids);
    vt_contention_free(surroundings->contention);
    vt_holders_free(surroundings->holders);
    vt_counters_free(surroundings->counters);
    g_free(surroundings);
}
