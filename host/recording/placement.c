#include "host/recording/placement.h"

#include "host/recording/spare-cpus.h"
#include "hv/cpus.h"
#include "hv/files.h"
#include "hv/tasks.h"

#include <linux/capability.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

#define TICK_US 25000
#define LONG_TICK_US 1000000

/* A look reads two files for each vCPU, and should take under 1% of a CPU. */
#define LOOK_US 50000
#define LOOK_US_PER_VCPU 5000

/* A vCPU that ran for less of the time than this is in nobody's way. */
#define RUNNING_SHARE 0.01
#define BUSY_SHARE 0.4

/* At idle priority a thread gets 0.3% of a busy CPU, and no time limit would be kept. So if the
 * background has had less than this share of a CPU, it gets the usual priority for a while. */
#define STARVED_SHARE 0.25
#define STARVED_US 200000
#define RELIEF_US 50000

#define YIELDING_NICE 15

struct vt_placement {
    const struct vt_vm *vm;
    GPtrArray *vcpus;
    bool lasts_long, may_idle;
    GThread *thread;
    _Atomic int64_t urgent_since_us; /* 0 if nothing is urgent */
    _Atomic unsigned n_spare;

    /* The thread's own. */
    struct vt_cpu_use use;
    cpu_set_t siblings[CPU_SETSIZE], has_siblings;
    uint64_t *ran_ns; /* by each vCPU, at the last look */
    int64_t looked_us, measured_us, relief_until_us, used_ns;

    GMutex lock;
    GCond changed;
    enum vt_urgency urgency;
    cpu_set_t cpus;
    bool is_idle, has_new_thread, is_ending;
    GHashTable *background; /* thread ids */
    pid_t worker;
};

/* Whether this thread is nicer than the process. */
static _Thread_local bool yields;

/* From before any recording of this process narrowed them. */
static cpu_set_t own_cpus(void)
{
    static cpu_set_t cpus;
    static size_t once;

    if (g_once_init_enter(&once)) {
        sched_getaffinity(0, sizeof cpus, &cpus);
        g_once_init_leave(&once, 1);
    }

    cpu_set_t online = vt_cpus_online("");

    CPU_AND(&online, &online, &cpus);
    return CPU_COUNT(&online) ? online : cpus;
}

static void find_allowed(struct vt_placement *placement)
{
    cpu_set_t *allowed = &placement->use.allowed, its;

    CPU_ZERO(allowed);
    for (unsigned i = 0; i < placement->vcpus->len; i++)
        if (!sched_getaffinity(((struct vt_vcpu *)placement->vcpus->pdata[i])->tid, sizeof its,
                               &its))
            CPU_OR(allowed, allowed, &its);
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (CPU_ISSET(cpu, allowed) && !CPU_ISSET(cpu, &placement->has_siblings)) {
            placement->siblings[cpu] = vt_cpu_siblings("", cpu);
            CPU_SET(cpu, &placement->has_siblings);
        }
    }
}

/* At the first look, nothing tells for how long each has run. */
static void find_running(struct vt_placement *placement, int64_t since_us)
{
    CPU_ZERO(&placement->use.running);
    CPU_ZERO(&placement->use.busy);
    for (unsigned i = 0; i < placement->vcpus->len; i++) {
        g_autofree char *folder =
            g_strdup_printf("/proc/%d/task/%d", placement->vm->pid,
                            ((struct vt_vcpu *)placement->vcpus->pdata[i])->tid);
        uint64_t ran_ns = vt_read_number(0, 10, "%s/schedstat", folder);
        g_auto(GStrv) stat = vt_task_read_stat(folder);

        if (!stat)
            continue;

        int cpu = strtol(stat[VT_STAT_PROCESSOR], NULL, 10);
        bool is_runnable = *stat[VT_STAT_STATE] == 'R', is_known = since_us && ran_ns;
        double share = is_known ? (ran_ns - placement->ran_ns[i]) / (1e3 * since_us) : 0;

        placement->ran_ns[i] = ran_ns;
        if (is_runnable || !is_known || share > RUNNING_SHARE)
            CPU_SET(cpu, &placement->use.running);
        if (is_known ? share > BUSY_SHARE : is_runnable)
            CPU_SET(cpu, &placement->use.busy);
    }
}

static cpu_set_t look(struct vt_placement *placement, int64_t now_us)
{
    cpu_set_t cpus;

    placement->use.own = own_cpus();
    find_allowed(placement);
    if (!vt_spare_cpus_are_fixed(&placement->use))
        find_running(placement, placement->looked_us ? now_us - placement->looked_us : 0);
    placement->looked_us = now_us;
    placement->n_spare = vt_spare_cpus_choose(&placement->use, &cpus) ? CPU_COUNT(&cpus) : 0;
    return cpus;
}

static void set_priority(pid_t tid, bool is_idle)
{
    sched_setscheduler(tid, is_idle ? SCHED_IDLE : SCHED_OTHER, &(struct sched_param){0});
}

/* A thread that is started later is like the one that starts it. */
static void move_process(const struct vt_placement *placement, pid_t pid)
{
    g_auto(GStrv) tasks = vt_glob("/proc/%d/task/*", pid);

    for (char **task = tasks; *task; task++)
        sched_setaffinity(vt_last_number(*task), sizeof placement->cpus, &placement->cpus);
}

static void set_cpus(struct vt_placement *placement, cpu_set_t cpus)
{
    if (CPU_EQUAL(&cpus, &placement->cpus))
        return;
    placement->cpus = cpus;
    move_process(placement, getpid());
    if (placement->worker)
        move_process(placement, placement->worker);
}

static void set_worker_priority(const struct vt_placement *placement)
{
    g_auto(GStrv) tasks = vt_glob("/proc/%d/task/*", placement->worker);

    for (char **task = tasks; *task; task++)
        set_priority(vt_last_number(*task), placement->is_idle);
}

static void set_idle(struct vt_placement *placement, bool is_idle)
{
    GHashTableIter iter;
    void *tid;

    if (is_idle == placement->is_idle && !(is_idle && placement->has_new_thread))
        return;
    placement->has_new_thread = false;
    placement->is_idle = is_idle;
    g_hash_table_iter_init(&iter, placement->background);
    while (g_hash_table_iter_next(&iter, &tid, NULL))
        set_priority(GPOINTER_TO_INT(tid), is_idle);
    if (placement->worker)
        set_worker_priority(placement);
}

static int64_t cpu_time_ns(pid_t pid)
{
    struct timespec time = {0};
    clockid_t clock;

    if (pid && !clock_getcpuclockid(pid, &clock))
        clock_gettime(clock, &time);
    return time.tv_sec * INT64_C(1000000000) + time.tv_nsec;
}

static bool needs_relief(struct vt_placement *placement, int64_t now_us)
{
    int64_t since_us = now_us - placement->measured_us;
    bool is_relieved = now_us < placement->relief_until_us;

    if (!placement->is_idle || since_us >= STARVED_US) {
        int64_t used_ns = cpu_time_ns(getpid()) + cpu_time_ns(placement->worker);

        if (placement->is_idle && used_ns - placement->used_ns < STARVED_SHARE * 1e3 * since_us) {
            placement->relief_until_us = now_us + RELIEF_US;
            is_relieved = true;
        }
        placement->used_ns = used_ns;
        placement->measured_us = now_us;
    }
    return is_relieved;
}

static bool should_idle(struct vt_placement *placement, int64_t now_us)
{
    if (placement->n_spare || !placement->may_idle || placement->urgency == VT_URGENCY_TRACE)
        return false;
    if (placement->urgency == VT_URGENCY_NONE)
        return !needs_relief(placement, now_us);
    return now_us - (placement->urgent_since_us ?: now_us) < TICK_US;
}

static int64_t look_interval_us(const struct vt_placement *placement)
{
    if (placement->lasts_long && placement->urgency == VT_URGENCY_TRACE)
        return LONG_TICK_US;
    return MAX(LOOK_US, LOOK_US_PER_VCPU * placement->vcpus->len);
}

static void *keep_placing(void *context)
{
    struct vt_placement *placement = context;
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&placement->lock);

    while (!placement->is_ending) {
        int64_t now_us = g_get_monotonic_time();

        if (now_us >= placement->looked_us + look_interval_us(placement))
            set_cpus(placement, look(placement, now_us));
        set_idle(placement, should_idle(placement, now_us));

        bool may_starve = !placement->n_spare && placement->urgency != VT_URGENCY_TRACE;

        g_cond_wait_until(&placement->changed, &placement->lock,
                          may_starve ? now_us + TICK_US
                                     : placement->looked_us + look_interval_us(placement));
    }
    set_idle(placement, false);
    return NULL;
}

struct vt_placement *vt_placement_start(const struct vt_vm *vm, GPtrArray *vcpus,
                                        unsigned n_wanted_cpus, bool lasts_long)
{
    struct vt_placement *placement = g_new0(struct vt_placement, 1);

    placement->vm = vm;
    placement->vcpus = g_ptr_array_ref(vcpus);
    placement->lasts_long = lasts_long;
    /* Without the capability there is no way back. Any other policy is the operator's choice. */
    placement->may_idle =
        vt_has_capability("", CAP_SYS_NICE) && sched_getscheduler(0) == SCHED_OTHER;
    placement->use.n_wanted = n_wanted_cpus;
    placement->use.siblings = placement->siblings;
    placement->ran_ns = g_new0(uint64_t, vcpus->len);
    placement->background = g_hash_table_new(NULL, NULL);
    g_mutex_init(&placement->lock);
    g_cond_init(&placement->changed);
    set_cpus(placement, look(placement, g_get_monotonic_time()));
    placement->thread = g_thread_new("vt-place", keep_placing, placement);
    return placement;
}

void vt_placement_free(struct vt_placement *placement)
{
    g_mutex_lock(&placement->lock);
    placement->is_ending = true;
    g_cond_signal(&placement->changed);
    g_mutex_unlock(&placement->lock);
    g_thread_join(placement->thread);
    g_mutex_clear(&placement->lock);
    g_cond_clear(&placement->changed);
    g_hash_table_unref(placement->background);
    g_ptr_array_unref(placement->vcpus);
    g_free(placement->ran_ns);
    g_free(placement);
}

void vt_placement_set_urgency(struct vt_placement *placement, enum vt_urgency urgency)
{
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&placement->lock);

    placement->urgency = urgency;
    g_cond_signal(&placement->changed);
}

/* The thread that relieves the background needs this lock, so no thread may hold it while it is
 * idle. A thread can be so from its start, if an idle one has started it. */
static void lock_from_background(struct vt_placement *placement)
{
    if (placement->may_idle)
        set_priority(0, false);
    g_mutex_lock(&placement->lock);
}

void vt_placement_add_background(struct vt_placement *placement)
{
    lock_from_background(placement);
    g_hash_table_add(placement->background, GINT_TO_POINTER(gettid()));
    placement->has_new_thread = true;
    /* On a few spare CPUs, one thread that drains host events competes with every sieve. */
    yields = placement->may_idle && placement->urgency == VT_URGENCY_EVENTS;
    g_mutex_unlock(&placement->lock);
    vt_placement_set_yielding(true);
}

void vt_placement_set_yielding(bool is_yielding)
{
    if (yields)
        setpriority(PRIO_PROCESS, gettid(),
                    getpriority(PRIO_PROCESS, getpid()) + (is_yielding ? YIELDING_NICE : 0));
}

void vt_placement_remove_background(struct vt_placement *placement)
{
    lock_from_background(placement);
    if (placement->is_idle)
        set_priority(0, false);
    g_hash_table_remove(placement->background, GINT_TO_POINTER(gettid()));
    g_mutex_unlock(&placement->lock);
}

void vt_placement_set_worker(struct vt_placement *placement, pid_t pid)
{
    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&placement->lock);

    placement->worker = pid;
    if (pid)
        move_process(placement, pid);
    if (placement->worker && placement->is_idle)
        set_worker_priority(placement);
}

void vt_placement_begin_urgent(struct vt_placement *placement)
{
    placement->urgent_since_us = g_get_monotonic_time();
}

void vt_placement_end_urgent(struct vt_placement *placement)
{
    placement->urgent_since_us = 0;
}

unsigned vt_placement_count_spare(struct vt_placement *placement)
{
    return placement->n_spare;
}
