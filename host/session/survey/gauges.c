#include "host/session/survey/gauges.h"

#include "hv/load.h"
#include "hv/tasks.h"
#include "hv/vm/disks.h"

struct gauge {
    int vcpu;
    const char *subject, *name; /* interned */
    uint64_t value;
};

struct vt_gauges {
    const struct vt_vm *vm;
    GArray *all;
    GError *no_disks;
};

static void add(struct vt_gauges *gauges, int vcpu, const char *subject, const char *name,
                uint64_t value)
{
    g_autofree char *valid = subject ? g_utf8_make_valid(subject, -1) : NULL;
    struct gauge gauge = {vcpu, g_intern_string(valid), g_intern_static_string(name), value};

    g_array_append_val(gauges->all, gauge);
}

static void read_disks(struct vt_gauges *gauges)
{
    g_autoptr(GArray) disks = vt_vm_read_disks(gauges->vm, &gauges->no_disks);

    for (unsigned i = 0; disks && i < disks->len; i++) {
        const struct vt_disk *disk = &g_array_index(disks, struct vt_disk, i);

        if (!disk->requests)
            continue;
        add(gauges, -1, disk->name, VT_READING_REQUESTS, disk->requests);
        add(gauges, -1, disk->name, VT_READING_BUSY_NS, disk->busy_ns);
    }
    if (disks)
        add(gauges, -1, NULL, VT_READING_DISK_SPAN_NS, g_get_monotonic_time() * 1000);
}

static void read_kernel(struct vt_gauges *gauges)
{
    const struct vt_vm *vm = gauges->vm;
    struct vt_task_status status;
    struct vt_paging_load paging;

    for (unsigned i = 0; i < vm->n_vcpus; i++) {
        g_autoptr(GArray) quotas = vt_load_read_quotas("", vm->pid, vm->vcpus[i].tid);
        int vcpu = vm->vcpus[i].index;
        struct vt_thread_load load;

        if (vt_load_read_thread("", vm->pid, vm->vcpus[i].tid, &load))
            add(gauges, vcpu, NULL, VT_READING_RUNNING_NS, load.running_ns);
        for (unsigned j = 0; j < quotas->len; j++) {
            const struct vt_quota *quota = &g_array_index(quotas, struct vt_quota, j);

            add(gauges, vcpu, quota->cgroup, VT_READING_PERIODS, quota->periods);
            add(gauges, vcpu, quota->cgroup, VT_READING_THROTTLED_PERIODS,
                quota->throttled_periods);
            add(gauges, vcpu, quota->cgroup, VT_READING_THROTTLED_NS, quota->throttled_ns);
        }
    }
    vt_task_read("", vm->pid, 0, &status);
    vt_load_read_paging("", vm->pid, &paging);
    /* What KVM pages in behind a vCPU's back is counted only for the cgroup. */
    add(gauges, -1, NULL, VT_READING_MAJOR_FAULTS,
        paging.is_known ? paging.major_faults : status.major_faults);
    add(gauges, -1, NULL, VT_READING_MEMORY_STALL_NS, paging.stall_ns);
    add(gauges, -1, NULL, VT_READING_SPAN_NS, g_get_monotonic_time() * 1000);
}

static struct vt_gauges *gauges_new(const struct vt_vm *vm)
{
    struct vt_gauges *gauges = g_new(struct vt_gauges, 1);

    *gauges = (struct vt_gauges){vm, g_array_new(false, false, sizeof(struct gauge)), NULL};
    return gauges;
}

/* QEMU can be slow to answer, so it is asked furthest from the window. */
struct vt_gauges *vt_gauges_read(const struct vt_vm *vm)
{
    struct vt_gauges *gauges = gauges_new(vm);

    read_disks(gauges);
    read_kernel(gauges);
    return gauges;
}

void vt_gauges_free(struct vt_gauges *gauges)
{
    g_array_unref(gauges->all);
    g_clear_error(&gauges->no_disks);
    g_free(gauges);
}

void vt_gauges_store_one(struct vt_writer *writer, int vcpu, const char *subject, const char *name,
                         uint64_t value)
{
    vt_writer_add_row(
        writer, VT_TABLE_READINGS,
        g_variant_new(VT_ROW_READINGS, vcpu >= 0, (int64_t)vcpu, subject, name, value));
}

void vt_gauges_store(const struct vt_gauges *before, struct vt_writer *writer)
{
    g_autoptr(vt_gauges) after = gauges_new(before->vm);

    read_kernel(after);
    if (!before->no_disks)
        read_disks(after);
    if (before->no_disks || after->no_disks)
        vt_writer_warn(writer, "the disks' counters were not read: %s",
                       (before->no_disks ?: after->no_disks)->message);
    for (unsigned i = 0; i < after->all->len; i++) {
        const struct gauge *now = &g_array_index(after->all, struct gauge, i);

        for (unsigned j = 0; j < before->all->len; j++) {
            const struct gauge *was = &g_array_index(before->all, struct gauge, j);

            if (was->vcpu == now->vcpu && was->subject == now->subject && was->name == now->name &&
                was->value <= now->value)
                vt_gauges_store_one(writer, now->vcpu, now->subject, now->name,
                                    now->value - was->value);
        }
    }
    vt_gauges_store_one(writer, -1, NULL, VT_READING_SWAPPED_BYTES,
                        vt_task_swapped_bytes("", before->vm->pid));
}
