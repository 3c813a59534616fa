#include "host/gauge/gauge.h"

#include "decoder/analysis/exits/exit-reasons.h"
#include "hv/perf/exit-counter.h"

#include <math.h>
#include <sys/resource.h>

#define PART_OF_MEMORY 8

struct tally {
    struct vt_exit_counter *counter; /* may be NULL */
    GHashTable *reasons;             /* a double by name */
};

struct subject {
    struct vt_vm_times *times;
    struct tally tallies[];
};

struct vt_gauge {
    const char *root;
    GHashTable *subjects; /* by pid */
    struct vt_tracepoints tracepoints;
    bool has_tracepoints;

    /* Of the last reading. */
    unsigned n_counters, n_rings;
    GError *trouble;
};

static void subject_free(void *pointer)
{
    struct subject *subject = pointer;

    for (unsigned i = 0; i < subject->times->n_vcpus; i++) {
        g_clear_pointer(&subject->tallies[i].counter, vt_exit_counter_close);
        g_hash_table_unref(subject->tallies[i].reasons);
    }
    g_free(subject->times);
    g_free(subject);
}

static struct subject *subject_new(const struct vt_vm_times *times)
{
    struct subject *subject =
        g_malloc0(sizeof *subject + times->n_vcpus * sizeof *subject->tallies);

    subject->times = g_memdup2(times, sizeof *times + times->n_vcpus * sizeof *times->vcpus);
    for (unsigned i = 0; i < times->n_vcpus; i++)
        subject->tallies[i].reasons = g_hash_table_new_full(NULL, NULL, NULL, g_free);
    return subject;
}

struct vt_gauge *vt_gauge_new(const char *root)
{
    struct vt_gauge *gauge = g_new0(struct vt_gauge, 1);

    gauge->root = root;
    gauge->subjects = g_hash_table_new_full(NULL, NULL, NULL, subject_free);
    return gauge;
}

void vt_gauge_free(struct vt_gauge *gauge)
{
    g_hash_table_unref(gauge->subjects);
    g_clear_error(&gauge->trouble);
    g_free(gauge);
}

uint64_t vt_gauge_limit_bytes(const struct vt_config *config)
{
    return config->host[VT_KEY_MEMORY].number / PART_OF_MEMORY;
}

uint64_t vt_gauge_memory_bytes(const struct vt_gauge *gauge)
{
    return gauge->n_rings * VT_EXIT_RING_BYTES;
}

/* Those that go do so before any ring is added, so that the room is never passed. */
static void choose_subjects(struct vt_gauge *gauge, const GPtrArray *targets)
{
    g_autoptr(GHashTable) old = gauge->subjects;

    gauge->subjects = g_hash_table_new_full(NULL, NULL, NULL, subject_free);
    for (unsigned i = 0; i < targets->len; i++) {
        const struct vt_vm_times *times = targets->pdata[i];
        void *key = GINT_TO_POINTER(times->pid);
        struct subject *subject = g_hash_table_lookup(old, key);

        if (subject && vt_times_have_same_threads(subject->times, times))
            g_hash_table_steal(old, key);
        else
            subject = subject_new(times);
        g_hash_table_insert(gauge->subjects, key, subject);
    }
}

/* The daemon needs descriptors for other things too. */
static bool may_open_more(const struct vt_gauge *gauge, GError **error)
{
    struct rlimit files;

    return getrlimit(RLIMIT_NOFILE, &files) || gauge->n_counters < files.rlim_cur / 2 ||
           vt_fail(error, VT_EXIT_FAILED,
                   "there are more vCPUs than descriptors to spare.\nName one VM.");
}

static void open_counters(struct vt_gauge *gauge, struct subject *subject)
{
    for (unsigned i = 0; i < subject->times->n_vcpus; i++) {
        const struct vt_vcpu_times *it = &subject->times->vcpus[i];
        GError **error = gauge->trouble ? NULL : &gauge->trouble;
        struct tally *tally = &subject->tallies[i];

        /* Once a thread has gone, its id may be anyone's. */
        if (!it->is_known)
            g_clear_pointer(&tally->counter, vt_exit_counter_close);
        else if (!tally->counter && gauge->has_tracepoints && may_open_more(gauge, error))
            tally->counter = vt_exit_counter_open(&gauge->tracepoints, it->vcpu.tid, error);
        gauge->n_counters += tally->counter != NULL;
    }
}

/* The first that many counters have one. */
static void set_rings(struct vt_gauge *gauge, const GPtrArray *subjects, uint64_t most,
                      bool may_add)
{
    uint64_t place = 0;

    gauge->n_rings = 0;
    for (unsigned i = 0; i < subjects->len; i++) {
        struct subject *subject = subjects->pdata[i];

        for (unsigned j = 0; j < subject->times->n_vcpus; j++) {
            struct vt_exit_counter *counter = subject->tallies[j].counter;
            bool is_wanted = counter && place++ < most;

            if (counter && (may_add || !is_wanted))
                gauge->n_rings += vt_exit_counter_set_ring(counter, is_wanted);
        }
    }
}

static void add_reason(void *reasons, enum vt_kvm_isa isa, uint32_t reason, double exits)
{
    const char *name = vt_exit_reason_name(isa == VT_KVM_ISA_VMX ? "vmx" : "svm", reason);
    double *count = g_hash_table_lookup(reasons, name);

    if (!count)
        g_hash_table_insert(reasons, (char *)name, count = g_new0(double, 1));
    *count += exits;
}

static void read_exits(struct tally *tally, json_object *item)
{
    json_object *reasons = json_object_new_object();
    GHashTableIter iter;
    void *name, *count;

    vt_json_number(item, "exits", vt_exit_counter_read(tally->counter, add_reason, tally->reasons));
    for (g_hash_table_iter_init(&iter, tally->reasons);
         g_hash_table_iter_next(&iter, &name, &count);)
        vt_json_number(reasons, name, llround(*(double *)count));
    json_object_object_add(item, "reasons", reasons);
}

static json_object *read_subject(const struct vt_gauge *gauge, struct subject *subject)
{
    json_object *counters = json_object_new_object(), *list = vt_json_array(counters, "vcpus");
    struct vt_vm_times *times = subject->times;

    vt_times_read(times, gauge->root, g_get_monotonic_time() * 1000);
    vt_json_number(counters, "first_ns", times->first_ns);
    vt_json_number(counters, "read_ns", times->read_ns);
    for (unsigned i = 0; i < times->n_vcpus; i++) {
        const struct vt_vcpu_times *it = &times->vcpus[i];
        json_object *item = it->is_known ? vt_json_item(list) : NULL;

        if (!item)
            continue;
        vt_json_number(item, "vcpu", it->vcpu.index);
        vt_json_number(item, "running_ns", it->sum.running_ns);
        vt_json_number(item, "waiting_ns", it->sum.waiting_ns);
        vt_json_number(item, "throttled_ns", it->sum.throttled_ns);
        if (subject->tallies[i].counter)
            read_exits(&subject->tallies[i], item);
    }
    return counters;
}

static void add_not_seen(const struct vt_gauge *gauge, json_object *list)
{
    g_autofree char *exits =
        gauge->trouble ? g_strconcat("exits: ", gauge->trouble->message, NULL) : NULL;
    g_autofree char *reasons = g_strdup_printf(
        "the exit reasons of %u of %u vCPUs: 'memory' has no room for their buffers.",
        gauge->n_counters - gauge->n_rings, gauge->n_counters);

    if (exits)
        vt_json_append_text(list, g_strdelimit(exits, "\n", ' '));
    if (gauge->n_rings < gauge->n_counters)
        vt_json_append_text(list, reasons);
}

json_object *vt_gauge_read(struct vt_gauge *gauge, const GPtrArray *targets, uint64_t room_bytes)
{
    json_object *figures = json_object_new_object();
    g_autoptr(GPtrArray) subjects = g_ptr_array_new();

    g_clear_error(&gauge->trouble);
    if (targets->len && !gauge->has_tracepoints)
        gauge->has_tracepoints =
            vt_tracepoints_load(&gauge->tracepoints, gauge->root, &gauge->trouble);
    choose_subjects(gauge, targets);
    gauge->n_counters = 0;
    for (unsigned i = 0; i < targets->len; i++) {
        pid_t pid = ((const struct vt_vm_times *)targets->pdata[i])->pid;

        g_ptr_array_add(subjects, g_hash_table_lookup(gauge->subjects, GINT_TO_POINTER(pid)));
        open_counters(gauge, subjects->pdata[i]);
    }
    set_rings(gauge, subjects, room_bytes / VT_EXIT_RING_BYTES, false);
    set_rings(gauge, subjects, room_bytes / VT_EXIT_RING_BYTES, true);
    for (unsigned i = 0; i < subjects->len; i++) {
        struct subject *subject = subjects->pdata[i];
        g_autofree char *key = g_strdup_printf("%d", subject->times->pid);

        json_object_object_add(figures, key, read_subject(gauge, subject));
    }
    add_not_seen(gauge, vt_json_array(figures, "not_seen"));
    return figures;
}

json_object *vt_gauge_begin_reading(json_object *figures)
{
    json_object *reading = json_object_new_object();

    vt_json_array(reading, "vms");
    json_object_object_add(reading, "not_seen",
                           json_object_get(vt_json_get(figures, "not_seen", json_type_array)));
    return reading;
}

json_object *vt_gauge_describe(json_object *reading, json_object *figures, const struct vt_vm *vm,
                               const struct vt_config *config, enum vt_allow allow)
{
    json_object *item = vt_json_item(vt_json_get(reading, "vms", json_type_array));
    struct vt_subject subject = vt_subject_of_vm(vm);
    g_autofree char *key = g_strdup_printf("%d", vm->pid);

    vt_json_text(item, "name", vm->name);
    vt_json_text(item, "uuid", vm->uuid);
    vt_json_text(item, "state", vt_vm_state_name(vm->state));
    vt_json_text(item, "allow", vt_allow_names[allow]);
    if (allow == VT_ALLOW_NONE)
        return item;
    vt_json_real(item, "overhead_limit", vt_policy_overhead(config, &subject));
    json_object_object_add(item, "counters",
                           json_object_get(vt_json_get(figures, key, json_type_object)));
    return item;
}
