#pragma once

/* Private to this folder and to host/method/: all that is set up to record one VM. */

#include "host/method/method.h"
#include "host/recording/recording.h"
#include "host/recording/vcpu.h"
#include "host/worker/supervisor.h"

/* How often a full disk or a command is looked for. */
#define VT_RECORDING_POLL_US 100000

struct vt_recording {
    /* The caller sets these, and zeroes the rest. */
    const struct vt_request *request;
    struct vt_vm *vm;
    struct vt_writer *writer;
    const struct vt_recording_hooks *hooks;
    struct vt_capture_info *info;
    bool is_round;
    const struct vt_ring_hooks *ring; /* only a ring has them */

    const struct vt_method *method;
    void *method_state;

    struct vt_clock clock;
    bool has_tracepoints;
    bool skips_host_events; /* the method may set it as it opens */
    GPtrArray *vcpus;       /* struct vt_recorded_vcpu */
    struct vt_placement *placement;
    struct vt_work work;
    struct vt_compressors *compressors; /* and the queue: the vCPUs' spools lead through both */
    struct vt_write_queue *write_queue;
    _Atomic bool is_behind; /* the compressors are, so the worker is to leave them the CPU */
    struct vt_surroundings_monitor *surroundings; /* only that of `why` has one */
    struct vt_recording_commands commands;
    struct vt_rate_monitor *rates; /* of a request other than `why`; otherwise NULL */
    int lock, pidfd;

    /* Of the worker, which runs if the method holds the agent. */
    struct vt_worker_job job;
    struct vt_ram *ram;
    struct vt_supervisor *supervisor;
    const GArray *function_ranges;   /* struct vt_pt_range: where `only_function` lies */
    struct vt_exit_sites exit_sites; /* which no flow may have named */
    GArray *guest_clocks; /* struct vt_guest_clock: what the method learnt in the last window */

    /* Of the last window. */
    struct vt_clock_anchor opened;
    struct vt_clock_slew slew; /* before the first window */
    uint64_t stopped_tsc;
};

static inline struct vt_recorded_vcpu *vt_recording_vcpu(const struct vt_recording *recording,
                                                         unsigned index)
{
    return recording->vcpus->pdata[index];
}

static inline bool vt_recording_is_round(const struct vt_recording *recording)
{
    return recording->is_round;
}

/* Has the worker name the kernel's addresses at which the vCPUs exit from now on. */
void vt_recording_name_exits(struct vt_recording *recording);

/* Takes in each vCPU's host events so far. */
void vt_recording_drain_vcpus(struct vt_recording *recording);

/* Waits until all that the vCPUs hold has reached the writer. Nothing more may be added to them. */
void vt_recording_flush_vcpus(struct vt_recording *recording);

/* Brings `commands` up to date. */
void vt_recording_poll_commands(struct vt_recording *recording);

/* These wait for a part of the host-wide lock, and fail if the recording is told to end first. A
 * round or a ring takes neither: the daemon gives it its mode, and ends it for a request. */
bool vt_recording_lock_vm(struct vt_recording *recording, GError **error);
bool vt_recording_lock_hardware(struct vt_recording *recording, GError **error);
