#include "decoder/sideband/schedule.h"

#include "decoder/text.h"

#define MAX_RECORDS (1u << 22)
#define MAX_CPUS 4096
#define MAX_NAME_BYTES 256
#define MAX_PROGRAMS_OF_A_PID 4096

/* Linux's name for what an idle CPU runs. It has the ids 0 on every CPU. */
#define IDLE_NAME "swapper"

struct settling {
    struct vt_schedule *schedule;
    GHashTable *actors; /* the latest, by their ids */
    int64_t n_losses;
};

struct vt_schedule *vt_schedule_new(void)
{
    struct vt_schedule *schedule = g_new(struct vt_schedule, 1);

    *schedule = (struct vt_schedule){g_ptr_array_new_with_free_func((GDestroyNotify)g_array_unref),
                                     g_hash_table_new(NULL, NULL),
                                     g_ptr_array_new_with_free_func(g_free),
                                     g_ptr_array_new_with_free_func(g_free),
                                     g_hash_table_new(NULL, NULL),
                                     INT64_MAX,
                                     g_array_new(false, false, sizeof(struct vt_record)),
                                     g_string_chunk_new(4096)};
    return schedule;
}

void vt_schedule_free(struct vt_schedule *schedule)
{
    g_ptr_array_unref(schedule->cpus);
    g_hash_table_unref(schedule->cpu_of_vcpu);
    g_ptr_array_unref(schedule->programs);
    g_ptr_array_unref(schedule->actors);
    g_hash_table_unref(schedule->latest_programs);
    g_array_unref(schedule->records);
    g_string_chunk_free(schedule->names);
    g_free(schedule);
}

static const char *keep_name(struct vt_schedule *schedule, const char *name)
{
    g_autofree char *part = g_strndup(name, MAX_NAME_BYTES);
    g_autofree char *safe = name ? vt_printable(part) : NULL;

    return safe ? g_string_chunk_insert_const(schedule->names, safe) : NULL;
}

void vt_schedule_add(struct vt_schedule *schedule, const struct vt_record *record)
{
    struct vt_record copy = *record;

    if (schedule->records->len == MAX_RECORDS || record->cpu >= MAX_CPUS) {
        schedule->whole_until_ns = INT64_MIN;
        return;
    }
    copy.name = keep_name(schedule, record->name);
    copy.ns = record->type == VT_RECORD_NAME ? INT64_MAX : record->ns;
    g_array_append_val(schedule->records, copy);
}

static struct vt_program *new_program(struct settling *s, struct vt_program model)
{
    struct vt_program *program = g_memdup2(&model, sizeof model);

    program->before = g_hash_table_lookup(s->schedule->latest_programs, GINT_TO_POINTER(model.pid));
    g_ptr_array_add(s->schedule->programs, program);
    g_hash_table_insert(s->schedule->latest_programs, GINT_TO_POINTER(model.pid), program);
    return program;
}

static struct vt_program *program_of(struct settling *s, int32_t pid)
{
    return g_hash_table_lookup(s->schedule->latest_programs, GINT_TO_POINTER(pid))
               ?: new_program(s, (struct vt_program){pid, pid ? NULL : IDLE_NAME, true, NULL,
                                                     INT64_MIN, NULL});
}

static void *key_of(struct vt_task task, unsigned cpu)
{
    return (void *)(task.tid ? (intptr_t)task.tid : -1 - (intptr_t)cpu);
}

static struct vt_actor *new_actor(struct settling *s, struct vt_task task, unsigned cpu,
                                  const char *name)
{
    struct vt_actor *actor = g_new(struct vt_actor, 1);

    *actor = (struct vt_actor){s->schedule->actors->len, task.tid, task.tid ? name : IDLE_NAME,
                               program_of(s, task.pid),  0,        false};
    g_ptr_array_add(s->schedule->actors, actor);
    g_hash_table_insert(s->actors, key_of(task, cpu), actor);
    return actor;
}

/* A task that has been reaped has the ids -1. */
static struct vt_actor *actor_of(struct settling *s, struct vt_task task, unsigned cpu)
{
    if (task.pid < 0 || task.tid < 0)
        return NULL;
    return g_hash_table_lookup(s->actors, key_of(task, cpu)) ?: new_actor(s, task, cpu, NULL);
}

static struct vt_shift *last_shift(struct settling *s, unsigned cpu)
{
    GPtrArray *cpus = s->schedule->cpus;

    while (cpus->len <= cpu) {
        struct vt_shift first = {VT_TURN_FOUND, INT64_MIN, INT64_MIN, NULL, 0};

        g_ptr_array_add(cpus, g_array_append_val(g_array_new(false, false, sizeof first), first));
    }

    GArray *shifts = cpus->pdata[cpu];

    return &g_array_index(shifts, struct vt_shift, shifts->len - 1);
}

/* A loss may hide a shift of any thread, so it puts a gap in all their numbers. */
static void give(struct settling *s, struct vt_shift *shift, struct vt_actor *actor)
{
    shift->actor = actor;
    shift->number = actor ? ++actor->n_shifts + s->n_losses : 0;
}

static void add_shift(struct settling *s, const struct vt_record *record, enum vt_turn_kind kind,
                      int64_t earliest_ns, struct vt_actor *actor)
{
    struct vt_shift shift = {kind, earliest_ns, record->ns, NULL, 0};

    give(s, &shift, actor);
    g_array_append_val(s->schedule->cpus->pdata[record->cpu], shift);
}

static void note_running(struct settling *s, unsigned cpu, struct vt_task task)
{
    struct vt_shift *shift = last_shift(s, cpu);

    if (!shift->actor && shift->kind == VT_TURN_FOUND)
        give(s, shift, actor_of(s, task, cpu));
}

static void set_name(struct vt_actor *actor, const char *name)
{
    if (!actor)
        return;
    actor->name = name;
    if (actor->tid == actor->program->pid)
        actor->program->name = name;
}

static void take_fork(struct settling *s, const struct vt_record *record)
{
    const struct vt_actor *parent = actor_of(s, record->other, record->cpu);
    const char *name = parent ? parent->name : NULL;

    if (record->task.pid == record->task.tid)
        new_program(s, (struct vt_program){record->task.pid, name, false,
                                           parent ? parent->program : NULL, record->ns, NULL});
    new_actor(s, record->task, record->cpu, name);
}

static void take_record(struct settling *s, const struct vt_record *record)
{
    unsigned cpu = record->cpu;
    int64_t last_ns = last_shift(s, cpu)->latest_ns;

    if (record->type != VT_RECORD_LOST && record->type != VT_RECORD_NAME)
        note_running(s, cpu, record->type == VT_RECORD_RUNNING ? record->task : record->other);
    switch (record->type) {
    case VT_RECORD_SWITCH:
    case VT_RECORD_PREEMPT:
        add_shift(s, record, record->type == VT_RECORD_SWITCH ? VT_TURN_SWITCH : VT_TURN_PREEMPT,
                  CLAMP(record->before_ns, last_ns, record->ns), actor_of(s, record->task, cpu));
        break;
    case VT_RECORD_FORK:
        take_fork(s, record);
        break;
    case VT_RECORD_EXEC:
        new_program(
            s, (struct vt_program){record->task.pid, record->name, false, NULL, record->ns, NULL});
        add_shift(s, record, VT_TURN_RENAME, last_ns,
                  new_actor(s, record->task, cpu, record->name));
        break;
    case VT_RECORD_RENAME:
        set_name(actor_of(s, record->task, cpu), record->name);
        add_shift(s, record, VT_TURN_RENAME, last_ns, last_shift(s, cpu)->actor);
        break;
    case VT_RECORD_LOST:
        s->n_losses++;
        s->schedule->whole_until_ns = MIN(s->schedule->whole_until_ns, last_ns);
        add_shift(s, record, VT_TURN_FOUND, last_ns, NULL);
        break;
    case VT_RECORD_NAME:
        set_name(actor_of(s, record->task, cpu), record->name);
        break;
    default:
        break;
    }
}

static int compare_records(const void *left, const void *right)
{
    const struct vt_record *a = left, *b = right;

    return a->ns < b->ns ? -1 : a->ns > b->ns;
}

void vt_schedule_settle(struct vt_schedule *schedule, GHashTable *names)
{
    g_autoptr(GHashTable) actors = g_hash_table_new(NULL, NULL);
    struct settling settling = {schedule, actors, 0};
    struct vt_record *records = (void *)schedule->records->data;

    g_array_sort(schedule->records, compare_records);
    for (unsigned i = 0; i < schedule->records->len; i++)
        take_record(&settling, &records[i]);
    g_array_set_size(schedule->records, 0);

    for (unsigned i = 0; i < schedule->programs->len; i++) {
        struct vt_program *program = schedule->programs->pdata[i];

        if (!program->name && program->was_there)
            program->name =
                keep_name(schedule, g_hash_table_lookup(names, GINT_TO_POINTER(program->pid)));
        else if (!program->name && program->forked_from)
            program->name = program->forked_from->name;
    }
}

void vt_schedule_place_vcpu(struct vt_schedule *schedule, unsigned vcpu, unsigned cpu)
{
    g_hash_table_insert(schedule->cpu_of_vcpu, GUINT_TO_POINTER(vcpu), GUINT_TO_POINTER(cpu));
}

const GArray *vt_schedule_shifts(const struct vt_schedule *schedule, unsigned vcpu)
{
    void *cpu;

    if (!g_hash_table_lookup_extended(schedule->cpu_of_vcpu, GUINT_TO_POINTER(vcpu), NULL, &cpu) ||
        GPOINTER_TO_UINT(cpu) >= schedule->cpus->len)
        return NULL;
    return schedule->cpus->pdata[GPOINTER_TO_UINT(cpu)];
}

const struct vt_program *vt_schedule_program_at(const struct vt_schedule *schedule, int32_t pid,
                                                int64_t ns)
{
    const struct vt_program *program =
        g_hash_table_lookup(schedule->latest_programs, GINT_TO_POINTER(pid));

    for (int age = 0; program && program->begin_ns > ns; age++)
        program = age < MAX_PROGRAMS_OF_A_PID ? program->before : NULL;
    return program;
}

const struct vt_shift *vt_shift_at(const GArray *shifts, int64_t ns)
{
    const struct vt_shift *all = (const void *)shifts->data;
    unsigned low = 0;

    for (unsigned high = shifts->len; high - low > 1;) {
        unsigned middle = (low + high) / 2;

        *(all[middle].latest_ns > ns ? &high : &low) = middle;
    }
    return &all[low];
}
