#pragma once

/* The fields of the host's kernel that the BPF program reads. libbpf finds each by its name in the
 * running kernel's BTF, so neither their order nor the fields between them matter. */

#include <stdint.h>

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct pt_regs {
    unsigned long flags;
};

struct perf_sample_data {
    uint64_t dyn_size, ip;
};

struct hlist_head {
    struct hlist_node *first;
};

struct task_struct {
    struct hlist_head preempt_notifiers;
    struct pid *thread_pid;
};

struct hrtimer {
    int64_t _softexpires;
};

struct hw_perf_event {
    struct hrtimer hrtimer;
};

struct perf_event {
    struct hw_perf_event hw;
};

struct bpf_perf_event_data_kern {
    struct pt_regs *regs;
    struct perf_sample_data *data;
    struct perf_event *event;
};

struct preempt_notifier {
    struct preempt_ops *ops;
};

struct kvm_vcpu_arch {
    unsigned long regs[16];
    uint8_t handling_intr_from_guest;
};

struct kvm_vcpu_stat {
    uint64_t guest_mode;
};

struct kvm_vcpu {
    struct preempt_notifier preempt_notifier;
    struct pid *pid;
    struct kvm_vcpu_arch arch;
    struct kvm_vcpu_stat stat;
};

struct vmcb_seg {
    uint16_t attrib;
    uint64_t base;
};

struct vmcb_control_area {
    uint32_t exit_code;
};

struct vmcb_save_area {
    struct vmcb_seg cs, fs, gs, tr;
    uint8_t cpl;
    uint64_t efer, cr4, cr3, rip, rsp, rax, kernel_gs_base;
};

struct vmcb {
    struct vmcb_control_area control;
    struct vmcb_save_area save;
};

struct kvm_vmcb_info {
    struct vmcb *ptr;
};

struct vcpu_svm {
    struct kvm_vcpu vcpu;
    struct vmcb *vmcb;
    struct kvm_vmcb_info vmcb01;
};

#pragma clang attribute pop
