#include "host/recording/state.h"

#include "host/error.h"
#include "host/recording/lock.h"

#include <poll.h>

void vt_recording_name_exits(struct vt_recording *recording)
{
    for (unsigned i = 0; i < recording->vcpus->len; i++)
        vt_recording_vcpu(recording, i)->exit_sites = &recording->exit_sites;
}

/* A sieve that has a vCPU's lock may be waiting for a CPU, so that vCPU comes last. */
void vt_recording_drain_vcpus(struct vt_recording *recording)
{
    g_autoptr(GPtrArray) order = g_ptr_array_copy(recording->vcpus, NULL, NULL);

    g_ptr_array_set_free_func(order, NULL);
    for (unsigned i = 0; i < order->len; i++) {
        struct vt_recorded_vcpu *recorded = order->pdata[i];

        vt_placement_begin_urgent(recording->placement);
        if (i >= recording->vcpus->len) {
            g_mutex_lock(&recorded->lock);
        } else if (!g_mutex_trylock(&recorded->lock)) {
            g_ptr_array_add(order, recorded);
            continue;
        }
        vt_recorded_vcpu_drain(recorded);
        g_mutex_unlock(&recorded->lock);
    }
    vt_placement_end_urgent(recording->placement);
}

void vt_recording_flush_vcpus(struct vt_recording *recording)
{
    g_clear_pointer(&recording->compressors, vt_compressors_free);
    g_clear_pointer(&recording->write_queue, vt_write_queue_free);
}

void vt_recording_poll_commands(struct vt_recording *recording)
{
    recording->hooks->poll_commands(recording->hooks->context, &recording->commands);
}

static bool takes_locks(const struct vt_recording *recording)
{
    return !vt_recording_is_round(recording) && !recording->ring;
}

static bool wait_to_retry(struct vt_recording *recording, GError **error)
{
    poll(&(struct pollfd){recording->hooks->fd, POLLIN, 0}, 1, VT_RECORDING_POLL_US / 1000);
    vt_recording_poll_commands(recording);
    return !recording->commands.end ||
           vt_fail(
               error, VT_EXIT_FAILED,
               "interrupted while waiting for another recording.\nTry again when that has ended.");
}

bool vt_recording_lock_vm(struct vt_recording *recording, GError **error)
{
    if (!takes_locks(recording) || vt_lock_try_vm(recording->lock, recording->vm))
        return true;
    if (recording->hooks->queued)
        recording->hooks->queued(recording->hooks->context);
    while (wait_to_retry(recording, error))
        if (vt_lock_try_vm(recording->lock, recording->vm))
            return true;
    return false;
}

bool vt_recording_lock_hardware(struct vt_recording *recording, GError **error)
{
    while (takes_locks(recording) && !vt_lock_try_hardware(recording->lock))
        if (!wait_to_retry(recording, error))
            return false;
    return true;
}
