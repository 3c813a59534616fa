#pragma once

/* One PT event, its sieve, and the thread that drains the one into the other. */

#include "decoder/capture/capture.h"
#include "host/recording/state.h"

/* What PT keeps for a vCPU of the recording. */
struct vt_pt_vcpu {
    const struct vt_vcpu *vcpu;
    struct vt_recorded_vcpu *recorded;
    struct vt_guest_clock clock;
    /* In core mode. The timeline reads these two, so they change under the lock of `recorded`. */
    cpu_set_t traced_cpus;
    GArray *outages;       /* struct vt_cpu_interval: when one of those was not being traced */
    struct vt_gap old_gap; /* of a ring: around all its retired time on untraced CPUs */
    bool is_vmcs_checked;  /* without tracepoints: it is known not to be a nested guest's */
};

/* What the sources of a recording share. */
struct vt_pt_source_setup {
    struct vt_recording *recording;
    const struct vt_pt_pmu *pmu;
    struct vt_pt_event_options event; /* but for its thread and CPU */
    bool is_after_gap;                /* the vCPUs have had a window before */
    bool is_ring; /* it is not drained, and vt_pt_source_fills() will be asked */
};

typedef struct vt_pt_source vt_pt_source;

/* Traces a CPU on which `vcpus` (struct vt_pt_vcpu) may run; or with VT_ANY_CPU, the thread of the
 * one vCPU. */
struct vt_pt_source *vt_pt_source_open(const struct vt_pt_source_setup *setup, int cpu,
                                       GPtrArray *vcpus, GError **error);
void vt_pt_source_close(struct vt_pt_source *source);

int vt_pt_source_cpu(const struct vt_pt_source *source);

/* A descriptor that keeps its event open, though not its buffers; or -1. The caller closes it. */
int vt_pt_source_hold(const struct vt_pt_source *source);

/* In this order. Making 64 threads can take longer than a buffer lasts. */
void vt_pt_source_start_thread(struct vt_pt_source *source);
void vt_pt_source_start(struct vt_pt_source *source);

void vt_pt_source_stop(struct vt_pt_source *source);

/* Until it is resumed, its vCPUs have a gap. The sieve then waits for a PSB+, as after any loss, so
 * it relies on no VMCS from before. Only for VT_PT_FILL_DRAIN. */
void vt_pt_source_pause(struct vt_pt_source *source);
void vt_pt_source_resume(struct vt_pt_source *source);

/* How far a source has come since it was started. */
struct vt_pt_progress {
    int vcpu; /* -1 if it serves several */
    uint64_t started_tsc, buffer_bytes;
    uint64_t written_bytes; /* as far as the kernel has published them */
    uint64_t sieved_bytes;  /* of those, */
    uint64_t sieved_ticks;  /* and the time that they cover, without full buffers and pauses */
    bool has_filled;        /* the sieve has come to a loss for that reason */
};

/* Any thread may ask; but not of a ring. With `publishes`, it interrupts the traced CPU, so that
 * `written_bytes` is up to date. */
struct vt_pt_progress vt_pt_source_progress(struct vt_pt_source *source, bool publishes);

/* How many times its ring has been filled so far. */
double vt_pt_source_fills(const struct vt_pt_source *source);

/* Sieves the rest of a source that has been stopped. Adds its count of raw bytes, and what it has
 * learnt of the guest's clocks, to the recording. */
void vt_pt_source_finish(struct vt_pt_source *source, uint64_t end_tsc);

/* After that, the time up to which it has traced. */
uint64_t vt_pt_source_reached_tsc(const struct vt_pt_source *source);
