#include "host/recording/surroundings/contention.h"

#define UNKNOWN_TASK ((struct vt_host_task){-1, -1})

#define DIGIT_BITS 11

enum state {
    RUNNING,
    WAITING,
    ASLEEP,
};

struct thread {
    unsigned index;
    enum state state;
    bool is_seen; /* until then, its state is the one that it was found in */
    int cpu;
    uint64_t since_tsc; /* all before this has been told, or is in `open` */
    struct {
        int cpu;
        pid_t pid;
        uint64_t begin_tsc, end_tsc;
    } open; /* a wait that may go on */
};

struct contended_cpu {
    struct vt_host_task holder;
    bool is_seen;
    bool is_lost;     /* its switches are missing, so nothing would end a wait there */
    GSList *threads;  /* those that run or wait there */
    GSList *siblings; /* struct contended_cpu */
};

struct vt_contention {
    struct vt_contention_listener listener;
    uint64_t begin_tsc, end_tsc;
    struct contended_cpu cpus[CPU_SETSIZE];
    GPtrArray *threads;
    GHashTable *by_tid;
    pid_t least_tid, most_tid;
    GArray *spare; /* for sorting events */
};

static void flush(const struct vt_contention *contention, struct thread *thread)
{
    const struct vt_contention_listener *listener = &contention->listener;

    if (thread->open.end_tsc > thread->open.begin_tsc)
        listener->waited(listener->context, thread->index, thread->open.cpu, thread->open.pid,
                         thread->open.begin_tsc, thread->open.end_tsc);
    thread->open.begin_tsc = thread->open.end_tsc = 0;
}

static void charge(const struct vt_contention *contention, struct thread *thread, uint64_t tsc)
{
    const struct vt_contention_listener *listener = &contention->listener;
    const struct contended_cpu *cpu = &contention->cpus[thread->cpu];
    uint64_t begin = MAX(thread->since_tsc, contention->begin_tsc);
    uint64_t end = MIN(tsc, contention->end_tsc);

    /* A loss can be reported after later events have been taken. */
    thread->since_tsc = MAX(thread->since_tsc, tsc);
    if (begin < end && thread->state == WAITING) {
        if (thread->open.end_tsc != begin || thread->open.pid != cpu->holder.pid ||
            thread->open.cpu != thread->cpu) {
            flush(contention, thread);
            thread->open.begin_tsc = begin;
        }
        thread->open.cpu = thread->cpu;
        thread->open.pid = cpu->holder.pid;
        thread->open.end_tsc = end;
    }
    for (GSList *it = cpu->siblings; it && begin < end && thread->state == RUNNING; it = it->next) {
        const struct contended_cpu *sibling = it->data;

        if (sibling->holder.pid > 0)
            listener->shared(listener->context, thread->index, sibling - contention->cpus,
                             sibling->holder.pid, begin, end);
    }
}

static void put(struct vt_contention *contention, struct thread *thread, enum state state, int cpu)
{
    GSList **before = &contention->cpus[thread->cpu].threads;
    GSList **after = &contention->cpus[cpu].threads;

    *before = g_slist_remove(*before, thread);
    thread->state = state;
    thread->cpu = cpu;
    if (state != ASLEEP)
        *after = g_slist_prepend(*after, thread);
}

static void place(struct vt_contention *contention, struct thread *thread, enum state state,
                  int cpu, uint64_t tsc)
{
    charge(contention, thread, tsc);
    put(contention, thread, state, cpu);
}

static void charge_all(const struct vt_contention *contention, const struct contended_cpu *cpu,
                       uint64_t tsc)
{
    for (GSList *it = cpu->threads; it; it = it->next)
        charge(contention, it->data, tsc);
}

static void hand_over(const struct vt_contention *contention, struct contended_cpu *cpu,
                      struct vt_host_task holder, uint64_t tsc)
{
    charge_all(contention, cpu, tsc);
    for (GSList *it = cpu->siblings; it; it = it->next)
        charge_all(contention, it->data, tsc);
    cpu->holder = holder;
}

static struct thread *thread_of(const struct vt_contention *contention, struct vt_host_task task)
{
    return task.tid >= contention->least_tid && task.tid <= contention->most_tid
               ? g_hash_table_lookup(contention->by_tid, GINT_TO_POINTER(task.tid))
               : NULL;
}

static bool is_switch(const struct vt_cpu_event *event)
{
    return event->kind == VT_CPU_EVENT_SWITCH || event->kind == VT_CPU_EVENT_PREEMPT;
}

static void take(struct vt_contention *contention, const struct vt_cpu_event *event)
{
    struct thread *thread = thread_of(contention, event->task);
    struct thread *next = thread_of(contention, event->next);
    struct contended_cpu *cpu = &contention->cpus[event->cpu];

    if (event->kind != VT_CPU_EVENT_WAKE && event->kind != VT_CPU_EVENT_MOVE)
        cpu->is_lost = event->kind == VT_CPU_EVENT_LOST;
    if (event->kind == VT_CPU_EVENT_LOST) {
        hand_over(contention, cpu, UNKNOWN_TASK, event->tsc);
        while (cpu->threads)
            place(contention, cpu->threads->data, ASLEEP, event->cpu, event->tsc);
    } else if (is_switch(event)) {
        hand_over(contention, cpu, event->next, event->tsc);
        if (thread)
            place(contention, thread, event->kind == VT_CPU_EVENT_PREEMPT ? WAITING : ASLEEP,
                  event->cpu, event->tsc);
        if (next)
            place(contention, next, RUNNING, event->cpu, event->tsc);
    } else if (event->kind == VT_CPU_EVENT_RUNNING) {
        hand_over(contention, cpu, event->task, event->tsc);
        if (thread)
            place(contention, thread, RUNNING, event->cpu, event->tsc);
    } else if (thread && thread->state == (event->kind == VT_CPU_EVENT_WAKE ? ASLEEP : WAITING)) {
        place(contention, thread, cpu->is_lost ? ASLEEP : WAITING, event->cpu, event->tsc);
    }
}

/* The first event of each CPU and thread tells how things stood before it. A CPU that never
 * switches has one within 50 ms, which on a busy host can be some batches later. */
static void look_back(struct vt_contention *contention, const struct vt_cpu_event *event)
{
    struct thread *thread = thread_of(contention, event->task);
    struct thread *next = thread_of(contention, event->next);
    bool shows_holder = is_switch(event) || event->kind == VT_CPU_EVENT_RUNNING;
    struct contended_cpu *cpu = &contention->cpus[event->cpu];

    if (shows_holder && !cpu->is_seen) {
        cpu->holder = event->task;
        for (GSList *it = cpu->threads; it; it = it->next) {
            struct thread *there = it->data;

            if (there->open.cpu == event->cpu)
                there->open.pid = event->task.pid;
        }
    }
    cpu->is_seen |= shows_holder || event->kind == VT_CPU_EVENT_LOST;
    if (thread && !thread->is_seen && event->kind != VT_CPU_EVENT_MOVE) {
        thread->is_seen = true;
        thread->open.begin_tsc = thread->open.end_tsc = 0;
        put(contention, thread, shows_holder ? RUNNING : ASLEEP, event->cpu);
    }
    if (next)
        next->is_seen = true;
}

/* A stable radix sort. With g_array_sort(), a busy host's events took most of a core. */
static void sort_by_time(GArray *events, GArray *spare)
{
    const unsigned count = events->len, mask = (1u << DIGIT_BITS) - 1;
    struct vt_cpu_event *from = (void *)events->data;
    struct vt_cpu_event *to = (void *)g_array_set_size(spare, count)->data;
    uint64_t least_tsc = UINT64_MAX, most_tsc = 0;

    for (unsigned i = 0; i < count; i++) {
        least_tsc = MIN(least_tsc, from[i].tsc);
        most_tsc = MAX(most_tsc, from[i].tsc);
    }
    for (unsigned shift = 0; count && shift < 64 && (most_tsc - least_tsc) >> shift;
         shift += DIGIT_BITS) {
        unsigned starts[(1 << DIGIT_BITS) + 1] = {0};
        struct vt_cpu_event *sorted = to;

        for (unsigned i = 0; i < count; i++)
            starts[((from[i].tsc - least_tsc) >> shift & mask) + 1]++;
        for (unsigned digit = 1; digit <= mask; digit++)
            starts[digit] += starts[digit - 1];
        for (unsigned i = 0; i < count; i++)
            sorted[starts[(from[i].tsc - least_tsc) >> shift & mask]++] = from[i];
        to = from;
        from = sorted;
    }
    if (from != (void *)events->data)
        memcpy(events->data, from, count * sizeof *from);
}

static void take_until(struct vt_contention *contention, GArray *events, uint64_t whole_tsc)
{
    const struct vt_cpu_event *all = (const void *)events->data;
    unsigned taken = 0;

    sort_by_time(events, contention->spare);
    for (unsigned i = 0; i < events->len; i++)
        look_back(contention, &all[i]);
    while (taken < events->len &&
           (all[taken].tsc <= whole_tsc || events->len - taken > VT_CONTENTION_BATCH_EVENTS / 2))
        take(contention, &all[taken++]);
    if (taken)
        g_array_remove_range(events, 0, taken);
}

struct vt_contention *vt_contention_new(struct vt_contention_listener listener)
{
    struct vt_contention *contention = g_new0(struct vt_contention, 1);

    contention->listener = listener;
    contention->threads = g_ptr_array_new_with_free_func(g_free);
    contention->by_tid = g_hash_table_new(NULL, NULL);
    contention->least_tid = G_MAXINT;
    contention->spare = g_array_new(false, false, sizeof(struct vt_cpu_event));
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
        contention->cpus[cpu].holder = UNKNOWN_TASK;
    return contention;
}

void vt_contention_free(struct vt_contention *contention)
{
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        g_slist_free(contention->cpus[cpu].threads);
        g_slist_free(contention->cpus[cpu].siblings);
    }
    g_array_unref(contention->spare);
    g_hash_table_unref(contention->by_tid);
    g_ptr_array_unref(contention->threads);
    g_free(contention);
}

void vt_contention_add_contender(struct vt_contention *contention,
                                 const struct vt_contender *contender)
{
    struct thread *thread = g_new0(struct thread, 1);

    thread->index = contention->threads->len;
    put(contention, thread, contender->is_runnable ? WAITING : ASLEEP, contender->cpu);
    g_ptr_array_add(contention->threads, thread);
    g_hash_table_insert(contention->by_tid, GINT_TO_POINTER(contender->tid), thread);
    contention->least_tid = MIN(contention->least_tid, contender->tid);
    contention->most_tid = MAX(contention->most_tid, contender->tid);
}

void vt_contention_set_siblings(struct vt_contention *contention, int cpu,
                                const cpu_set_t *siblings)
{
    GSList **list = &contention->cpus[cpu].siblings;

    g_clear_slist(list, NULL);
    for (int other = CPU_SETSIZE; other-- > 0;)
        if (other != cpu && CPU_ISSET(other, siblings))
            *list = g_slist_prepend(*list, &contention->cpus[other]);
}

void vt_contention_set_window(struct vt_contention *contention, uint64_t begin_tsc,
                              uint64_t end_tsc)
{
    contention->begin_tsc = begin_tsc;
    contention->end_tsc = end_tsc;
}

void vt_contention_take(struct vt_contention *contention, GArray *events, uint64_t whole_tsc)
{
    if (events->len >= VT_CONTENTION_BATCH_EVENTS)
        take_until(contention, events, whole_tsc);
}

void vt_contention_finish(struct vt_contention *contention, GArray *events)
{
    take_until(contention, events, UINT64_MAX);
    for (unsigned i = 0; i < contention->threads->len; i++) {
        place(contention, contention->threads->pdata[i], ASLEEP, 0, contention->end_tsc);
        flush(contention, contention->threads->pdata[i]);
    }
}
