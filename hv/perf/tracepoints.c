#include "hv/perf/tracepoints.h"

#include "hv/files.h"

#include <event-parse.h>
#include <string.h>

typedef struct tep_handle tep_handle;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(tep_handle, tep_free)

static struct tep_event *parse(struct tep_handle *tep, const char *root, const char *system,
                               const char *name)
{
    static const char *const mounts[] = {"tracing", "debug/tracing"};
    struct tep_event *event = NULL;

    for (size_t i = 0; i < G_N_ELEMENTS(mounts) && !event; i++) {
        g_autofree char *format =
            vt_read_text("%s/sys/kernel/%s/events/%s/%s/format", root, mounts[i], system, name);

        /* This may fail on the print format, which comes after all that we need. */
        if (format)
            tep_parse_format(tep, &event, format, strlen(format), system);
    }
    return event;
}

static bool find_offset(struct tep_event *event, const char *name, int size_bytes, unsigned *offset)
{
    const struct tep_format_field *field = tep_find_field(event, name);

    *offset = field ? field->offset : 0;
    return field && field->size == size_bytes;
}

bool vt_tracepoints_load(struct vt_tracepoints *tracepoints, const char *root, GError **error)
{
    /* Linux 6.1 renamed kvm_nested_vmrun, and first used it on VMX too. */
    static const char *const names[VT_N_TRACEPOINTS][2] = {
        {"kvm_entry"},
        {"kvm_exit"},
        {"kvm_nested_vmenter", "kvm_nested_vmrun"},
        {"kvm_nested_vmexit"},
        {"kvm_nested_vmexit_inject"},
    };
    g_autoptr(tep_handle) tep = tep_alloc();

    tep_set_loglevel(TEP_LOG_NONE);
    for (int i = 0; i < VT_N_TRACEPOINTS; i++) {
        struct tep_event *event = parse(tep, root, "kvm", names[i][0]);

        if (!event && names[i][1])
            event = parse(tep, root, "kvm", names[i][1]);
        if (!event || (i == VT_TRACEPOINT_EXIT &&
                       !(find_offset(event, "exit_reason", 4, &tracepoints->exit_reason_offset) &&
                         find_offset(event, "isa", 4, &tracepoints->isa_offset) &&
                         find_offset(event, "guest_rip", 8, &tracepoints->ip_offset))))
            return vt_hv_fail(error, VT_HV_ERROR_UNSUPPORTED,
                              "the tracepoint kvm:%s cannot be read.\nAs root, load KVM and run: "
                              "mount -t tracefs tracefs /sys/kernel/tracing",
                              names[i][0]);
        tracepoints->ids[i] = event->id;
    }
    return true;
}

bool vt_sched_tracepoints_load(struct vt_sched_tracepoints *tracepoints, const char *root,
                               GError **error)
{
    static const char *const names[VT_N_SCHED_TRACEPOINTS][2] = {
        {"sched_wakeup", "target_cpu"},
        {"sched_migrate_task", "dest_cpu"},
    };
    g_autoptr(tep_handle) tep = tep_alloc();

    tep_set_loglevel(TEP_LOG_NONE);
    for (int i = 0; i < VT_N_SCHED_TRACEPOINTS; i++) {
        struct vt_sched_tracepoint *point = &tracepoints->points[i];
        struct tep_event *event = parse(tep, root, "sched", names[i][0]);

        if (!event || !find_offset(event, "pid", 4, &point->tid_offset) ||
            !find_offset(event, names[i][1], 4, &point->cpu_offset))
            return vt_hv_fail(error, VT_HV_ERROR_UNSUPPORTED,
                              "the tracepoint sched:%s cannot be read.\nAs root, run: "
                              "mount -t tracefs tracefs /sys/kernel/tracing",
                              names[i][0]);
        point->id = event->id;
    }
    return true;
}
