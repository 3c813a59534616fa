#include "host/gauge/times.h"

#include "hv/files.h"
#include "hv/load.h"

/* On a nohz_full CPU, a running thread's time is counted only once in a second. */
#define STARVED_NS INT64_C(1500000000)

/* Throttling takes a dozen files to read, and a VM whose vCPUs all waited less has had none that
 * matters. */
#define NOTABLE_WAIT 0.001

struct vt_vm_times *vt_times_new(const struct vt_vm *vm)
{
    struct vt_vm_times *times = g_malloc0(sizeof *times + vm->n_vcpus * sizeof *times->vcpus);

    times->pid = vm->pid;
    times->n_vcpus = vm->n_vcpus;
    for (unsigned i = 0; i < vm->n_vcpus; i++)
        times->vcpus[i] = (struct vt_vcpu_times){.vcpu = vm->vcpus[i], .is_known = true};
    return times;
}

bool vt_times_have_same_threads(const struct vt_vm_times *a, const struct vt_vm_times *b)
{
    bool same = a->pid == b->pid && a->n_vcpus == b->n_vcpus;

    for (unsigned i = 0; same && i < a->n_vcpus; i++)
        same = a->vcpus[i].vcpu.tid == b->vcpus[i].vcpu.tid;
    return same;
}

/* A thread that has moved to another cgroup can count backwards. */
static uint64_t advance(uint64_t *counter, uint64_t now)
{
    uint64_t grown = now > *counter ? now - *counter : 0;

    *counter = now;
    return grown;
}

static bool is_runnable(const char *root, pid_t pid, pid_t tid)
{
    g_autofree char *status = vt_read_text("%s/proc/%d/task/%d/stat", root, pid, tid);

    return status && g_str_has_prefix(strrchr(status, ')') ?: "", ") R");
}

/* The kernel counts a wait when it ends (sched_info_arrive), so a vCPU that never gets a CPU would
 * look idle. `stuck_ns` is when it was first found runnable without having run, or 0. */
static void read_schedule(struct vt_vcpu_times *it, const char *root, pid_t pid, int64_t now_ns)
{
    g_autofree char *text = vt_read_text("%s/proc/%d/task/%d/schedstat", root, pid, it->vcpu.tid);
    char *rest = text;

    it->last = (struct vt_times){0};
    it->is_known &= text != NULL;
    if (!it->is_known)
        return;
    it->last.running_ns = advance(&it->raw.running_ns, g_ascii_strtoull(rest, &rest, 10));

    uint64_t waited_ns = advance(&it->raw.waiting_ns, g_ascii_strtoull(rest, &rest, 10));

    if (it->last.running_ns || waited_ns || !is_runnable(root, pid, it->vcpu.tid)) {
        it->last.waiting_ns = waited_ns - MIN(it->advance_ns, waited_ns);
        it->advance_ns = it->stuck_ns = 0;
    } else if (!it->stuck_ns) {
        it->stuck_ns = now_ns;
    } else if (now_ns - it->stuck_ns >= STARVED_NS) {
        it->last.waiting_ns = advance(&it->advance_ns, now_ns - it->stuck_ns);
    }
}

/* To the scheduler's statistics, a throttled thread waits. A cgroup's count covers all its threads,
 * so no more of it is this one's than it waited. */
static void read_throttling(struct vt_vcpu_times *it, const char *root, pid_t pid)
{
    struct vt_thread_load load;

    if (!it->is_known || !vt_load_read_thread(root, pid, it->vcpu.tid, &load))
        return;

    uint64_t throttled_ns = advance(&it->raw.throttled_ns, load.throttled_ns);

    it->last.throttled_ns = MIN(throttled_ns, it->last.waiting_ns);
    it->last.waiting_ns -= it->last.throttled_ns;
}

void vt_times_read(struct vt_vm_times *times, const char *root, int64_t now_ns)
{
    bool is_first = !times->first_ns, has_waited = is_first;

    times->elapsed_ns = is_first ? 0 : now_ns - times->read_ns;
    times->first_ns = is_first ? now_ns : times->first_ns;
    times->read_ns = now_ns;
    for (unsigned i = 0; i < times->n_vcpus; i++) {
        read_schedule(&times->vcpus[i], root, times->pid, now_ns);
        has_waited |= times->vcpus[i].last.waiting_ns > NOTABLE_WAIT * times->elapsed_ns;
    }
    for (unsigned i = 0; i < times->n_vcpus; i++) {
        struct vt_vcpu_times *it = &times->vcpus[i];

        if (has_waited)
            read_throttling(it, root, times->pid);
        if (is_first)
            it->last = (struct vt_times){0};
        it->sum.running_ns += it->last.running_ns;
        it->sum.waiting_ns += it->last.waiting_ns;
        it->sum.throttled_ns += it->last.throttled_ns;
    }
}
