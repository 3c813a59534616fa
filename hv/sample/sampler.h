#pragma once

/* A timer on each vCPU thread, which runs while that thread is on a CPU. Its interrupt makes the
 * vCPU exit, so no PMU is needed. Nothing runs on any other exit. */

#include "hv/perf/clock.h"
#include "hv/sample/sample.h"
#include "hv/sample/usage.h"
#include "hv/vm/ram.h"

#define VT_VCPU_SAMPLER_MIN_BUFFER_BYTES (64u << 10)

/* Each vCPU's times rise. */
struct vt_sample_sink {
    void (*sample)(void *context, const struct vt_sample *sample);
    void (*lost)(void *context, unsigned vcpu, uint64_t since_tsc, uint64_t until_tsc);
    void *context;
};

struct vt_vcpu_sampler_options {
    const struct vt_clock *clock;
    const struct vt_vcpu *const *vcpus;
    unsigned n_vcpus;
    unsigned rate_hz;
    size_t buffer_bytes; /* for all vCPUs together; a power of two */
    bool wants_kernel, wants_user;
    const struct vt_ram *ram;
    struct vt_kernel_root kernel_root; /* on VMX, for a kernel with frame pointers */
    struct vt_sample_sink sink;
};

typedef struct vt_vcpu_sampler vt_vcpu_sampler;

/* Why there is no whole stack on Intel. */
#define VT_VCPU_SAMPLER_VMX_LIMIT \
    "KVM on Intel does not show a guest's stack pointer or page tables"

/* Whether this host has that limit. Its samples have at most the kernel's stacks. */
bool vt_vcpu_sampler_is_on_vmx(void);

/* Opens the timers, disabled. */
struct vt_vcpu_sampler *vt_vcpu_sampler_open(const struct vt_vcpu_sampler_options *options,
                                             GError **error);
void vt_vcpu_sampler_close(struct vt_vcpu_sampler *sampler);

/* NULL if the BPF program takes its samples. Otherwise they have only the instruction pointer,
 * and those of a nested guest pass for the guest's own. */
const GError *vt_vcpu_sampler_why_no_stacks(const struct vt_vcpu_sampler *sampler);

/* Whether stacks can be copied from anywhere in the guest's RAM. */
bool vt_vcpu_sampler_reaches_all_ram(const struct vt_vcpu_sampler *sampler);

void vt_vcpu_sampler_start(struct vt_vcpu_sampler *sampler);

/* Call it about ten times a second: it also varies the periods. */
void vt_vcpu_sampler_drain(struct vt_vcpu_sampler *sampler);

void vt_vcpu_sampler_stop(struct vt_vcpu_sampler *sampler);

/* The last drain, once it has stopped. */
void vt_vcpu_sampler_flush(struct vt_vcpu_sampler *sampler);

/* As of the last drain. It is measured where the BPF program runs, and otherwise guessed. */
struct vt_tick_usage vt_vcpu_sampler_usage(const struct vt_vcpu_sampler *sampler);

/* Whether a sampler could use the BPF program on this host. It loads the program to find out. */
bool vt_vcpu_sampler_check_stacks(GError **error);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(vt_vcpu_sampler, vt_vcpu_sampler_close)
