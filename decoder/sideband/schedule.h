#pragma once

/* Which thread had each of a guest's CPUs, and when, by the guest's own word. That may be false or
 * make no sense; then the names are wrong, and nothing worse happens. */

#include "decoder/capture/format.h"

enum vt_record_type {
    VT_RECORD_SWITCH,  /* from `other` to the task; the one left at `before_ns` */
    VT_RECORD_PREEMPT, /* the same, where `other` could have run on */
    VT_RECORD_RUNNING,
    VT_RECORD_FORK, /* `other` has made the task */
    VT_RECORD_RENAME,
    VT_RECORD_EXEC,
    VT_RECORD_LOST,
    VT_RECORD_NAME, /* of a task after the window; it has no CPU */
};

struct vt_task {
    int32_t pid, tid;
};

/* Times are the guest's. */
struct vt_record {
    enum vt_record_type type;
    uint32_t cpu;
    int64_t before_ns, ns;
    struct vt_task task, other;
    const char *name;
};

/* A process, for as long as it runs one program. */
struct vt_program {
    int32_t pid;
    const char *name;
    bool was_there; /* before the first record */
    const struct vt_program *forked_from;
    int64_t begin_ns;
    const struct vt_program *before; /* with the same pid */
};

struct vt_actor {
    int64_t id;
    int32_t tid;
    const char *name;
    struct vt_program *program;
    int64_t n_shifts;
    bool stored;
};

/* A turn of a thread on a CPU. The switch to it came between the two times. */
struct vt_shift {
    enum vt_turn_kind kind; /* FOUND for the first, and after a loss */
    int64_t earliest_ns, latest_ns;
    struct vt_actor *actor; /* NULL if unknown */
    int64_t number;
};

struct vt_schedule {
    GPtrArray *cpus; /* for each, its struct vt_shift in order */
    GHashTable *cpu_of_vcpu;
    GPtrArray *programs, *actors;
    GHashTable *latest_programs; /* by pid */
    int64_t whole_until_ns;      /* records may be missing from then on */

    GArray *records;
    GStringChunk *names;
};

typedef struct vt_schedule vt_schedule;

struct vt_schedule *vt_schedule_new(void);
void vt_schedule_free(struct vt_schedule *schedule);

/* Records come in any order of CPUs. The name is copied. */
void vt_schedule_add(struct vt_schedule *schedule, const struct vt_record *record);

/* Works out the shifts, once all records are in. `names`, by pid, are those of the processes before
 * the first record, which may since have ended or run other programs. */
void vt_schedule_settle(struct vt_schedule *schedule, GHashTable *names);

void vt_schedule_place_vcpu(struct vt_schedule *schedule, unsigned vcpu, unsigned cpu);

/* The struct vt_shift of the CPU that a vCPU is; NULL if that is unknown, or not in the log. */
const GArray *vt_schedule_shifts(const struct vt_schedule *schedule, unsigned vcpu);

/* The last of these that had surely begun by then; or else the first. */
const struct vt_shift *vt_shift_at(const GArray *shifts, int64_t ns);

/* What a pid stood for at a time; NULL if the log does not have it. */
const struct vt_program *vt_schedule_program_at(const struct vt_schedule *schedule, int32_t pid,
                                                int64_t ns);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(vt_schedule, vt_schedule_free)
