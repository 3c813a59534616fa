#include "hv/vm/disks.h"

#include "hv/vm/origin.h"
#include "hv/vm/qmp.h"

/* A call to libvirt has no time-out, and waits for a QEMU that may be the very trouble. */
#define PATIENCE_US (5 * G_USEC_PER_SEC)

/* The thread that asks may outlive the VM. */
struct question {
    virDomainPtr domain;
    char *qmp_socket;
    GAsyncQueue *answers;
};

struct answer {
    GArray *disks;
    GError *error;
};

static void disk_clear(void *disk)
{
    g_free(((struct vt_disk *)disk)->name);
}

static uint64_t parameter(const virDomainStatsRecord *record, unsigned disk, const char *kind,
                          const char *figure, bool *is_there)
{
    g_autofree char *key = g_strdup_printf("block.%u.%s.%s", disk, kind, figure);
    unsigned long long value = 0;

    *is_there |=
        vt_libvirt.virTypedParamsGetULLong(record->params, record->nparams, key, &value) == 1;
    return value;
}

/* Returns whether it has counters, or no disks. */
static bool add_from_record(const virDomainStatsRecord *record, GArray *disks)
{
    bool has_counters = false;

    for (unsigned i = 0;; i++) {
        g_autofree char *key = g_strdup_printf("block.%u.name", i);
        struct vt_disk disk = {0};
        const char *name;

        if (vt_libvirt.virTypedParamsGetString(record->params, record->nparams, key, &name) != 1)
            return has_counters || !i;
        for (const char *const *kind = (const char *const[]){"rd", "wr", "fl", NULL}; *kind;
             kind++) {
            disk.requests += parameter(record, i, *kind, "reqs", &has_counters);
            disk.busy_ns += parameter(record, i, *kind, "times", &has_counters);
        }
        disk.name = g_strdup(name);
        g_array_append_val(disks, disk);
    }
}

/* NOWAIT: behind another job on the domain, the counters are left out. */
static bool read_from_libvirt(virDomainPtr domain, GArray *disks, GError **error)
{
    virDomainStatsRecordPtr *records = NULL;
    int count =
        vt_libvirt.virDomainListGetStats((virDomainPtr[]){domain, NULL}, VIR_DOMAIN_STATS_BLOCK,
                                         &records, VIR_CONNECT_GET_ALL_DOMAINS_STATS_NOWAIT);

    if (count < 0)
        return vt_hv_fail(error, VT_HV_ERROR_FAILED, "libvirt would not give them: %s",
                          vt_libvirt.virGetLastErrorMessage());

    bool has_counters = count && add_from_record(records[0], disks);

    vt_libvirt.virDomainStatsRecordListFree(records);
    return has_counters || vt_hv_fail(error, VT_HV_ERROR_FAILED,
                                      "libvirt is busy with the domain, or its drives are empty");
}

static uint64_t member(json_object *stats, const char *kind, const char *figure)
{
    g_autofree char *key = g_strconcat(kind, figure, NULL);

    return json_object_get_uint64(json_object_object_get(stats, key));
}

static bool read_from_qmp(const char *socket_path, GArray *disks, GError **error)
{
    g_autoptr(vt_qmp) qmp = vt_qmp_connect(socket_path, VT_QMP_TIMEOUT_MS, error);
    g_autoptr(json_object) list = qmp ? vt_qmp_execute(qmp, "query-blockstats", NULL, error) : NULL;
    size_t count = json_object_is_type(list, json_type_array) ? json_object_array_length(list) : 0;

    for (size_t i = 0; i < count; i++) {
        json_object *item = json_object_array_get_idx(list, i);
        json_object *stats = json_object_object_get(item, "stats");
        const char *name = json_object_get_string(json_object_object_get(item, "device"));
        const char *path = json_object_get_string(json_object_object_get(item, "qdev"));
        struct vt_disk disk = {.name = g_strdup(name && *name ? name : path ?: "")};

        for (const char *const *kind = (const char *const[]){"rd", "wr", "flush", NULL}; *kind;
             kind++) {
            disk.requests += member(stats, *kind, "_operations");
            disk.busy_ns += member(stats, *kind, "_total_time_ns");
        }
        g_array_append_val(disks, disk);
    }
    return list;
}

static void answer_free(void *pointer)
{
    struct answer *answer = pointer;

    g_clear_pointer(&answer->disks, g_array_unref);
    g_clear_error(&answer->error);
    g_free(answer);
}

static void *ask(void *context)
{
    g_autofree struct question *question = context;
    struct answer *answer = g_new0(struct answer, 1);

    answer->disks = g_array_new(false, false, sizeof(struct vt_disk));
    g_array_set_clear_func(answer->disks, disk_clear);
    if (question->domain) {
        read_from_libvirt(question->domain, answer->disks, &answer->error);
        vt_libvirt.virDomainFree(question->domain);
    } else {
        read_from_qmp(question->qmp_socket, answer->disks, &answer->error);
    }
    g_free(question->qmp_socket);
    g_async_queue_push(question->answers, answer);
    g_async_queue_unref(question->answers);
    return NULL;
}

GArray *vt_vm_read_disks(const struct vt_vm *vm, GError **error)
{
    g_autoptr(GAsyncQueue) answers = g_async_queue_new_full(answer_free);
    struct question question = {vm->origin->domain, g_strdup(vm->origin->qmp_socket),
                                g_async_queue_ref(answers)};

    if (question.domain)
        vt_libvirt.virDomainRef(question.domain);
    g_thread_unref(g_thread_new("vt-disks", ask, g_memdup2(&question, sizeof question)));

    struct answer *answer = g_async_queue_timeout_pop(answers, PATIENCE_US);

    if (!answer) {
        vt_hv_fail(error, VT_HV_ERROR_FAILED, "QEMU does not answer");
        return NULL;
    }

    GArray *disks = answer->error ? NULL : g_steal_pointer(&answer->disks);

    if (!disks)
        g_propagate_error(error, g_steal_pointer(&answer->error));
    answer_free(answer);
    return disks;
}
