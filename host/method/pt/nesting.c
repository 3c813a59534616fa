#include "host/method/pt/nesting.h"

#include "host/error.h"
#include "host/method/pt/state.h"

void vt_nesting_check_start(struct vt_pt_recording *pt)
{
    pt->nesting.is_needed = !pt->recording->has_tracepoints;
    if (pt->nesting.is_needed)
        vt_vm_read_nesting(pt->recording->vm, &pt->nesting.before, &pt->nesting.failure);
}

static GPtrArray *unchecked_vcpus(struct vt_pt_recording *pt)
{
    GPtrArray *vcpus = g_ptr_array_new();

    for (unsigned i = 0; i < pt->vcpus->len; i++) {
        struct vt_pt_vcpu *traced = vt_pt_recording_vcpu(pt, i);
        G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&traced->recorded->lock);

        if (traced->recorded->timeline.has_vmcs && !traced->is_vmcs_checked)
            g_ptr_array_add(vcpus, traced);
    }
    return vcpus;
}

/* Their first spans lie between the first reading and this one. */
void vt_nesting_check_vcpus(struct vt_pt_recording *pt)
{
    struct vt_nesting_check *check = &pt->nesting;
    struct vt_nesting now;

    if (!check->is_needed || check->failure)
        return;

    g_autoptr(GPtrArray) vcpus = unchecked_vcpus(pt);

    if (!vcpus->len || !vt_vm_read_nesting(pt->recording->vm, &now, &check->failure))
        return;
    if (!vt_nesting_was_absent(&check->before, &now))
        vt_fail(&check->failure, VT_EXIT_FAILED, "the guest has run a guest of its own");
    for (unsigned i = 0; i < vcpus->len; i++)
        ((struct vt_pt_vcpu *)vcpus->pdata[i])->is_vmcs_checked = !check->failure;
}

void vt_nesting_check_finish(struct vt_pt_recording *pt)
{
    bool has_dropped_all = false;

    for (unsigned i = 0; i < pt->vcpus->len; i++) {
        const struct vt_pt_vcpu *traced = vt_pt_recording_vcpu(pt, i);
        const GArray *doubts = traced->recorded->timeline.doubts;

        for (unsigned j = 0; j < doubts->len; j++)
            vt_writer_drop_trace(pt->recording->writer, traced->vcpu->index, VT_GAP_UNKNOWN_OWNER,
                                 g_array_index(doubts, struct vt_cpu_interval, j).begin_tsc,
                                 g_array_index(doubts, struct vt_cpu_interval, j).end_tsc);
        if (pt->nesting.is_needed && traced->recorded->timeline.has_vmcs &&
            !traced->is_vmcs_checked) {
            vt_writer_drop_trace(pt->recording->writer, traced->vcpu->index, VT_GAP_UNKNOWN_OWNER,
                                 0, vt_clock_now_tsc());
            has_dropped_all = true;
        }
    }
    if (has_dropped_all)
        vt_writer_warn(pt->recording->writer,
                       "trace was dropped, since it may be a nested guest's: %s. KVM's tracepoints "
                       "tell the two apart. As root, run: mount -t tracefs tracefs "
                       "/sys/kernel/tracing",
                       pt->nesting.failure->message);
}
