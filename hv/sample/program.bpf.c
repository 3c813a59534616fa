/* Runs in the timer's interrupt on a vCPU thread, while that vCPU stands still. The
 * thread has the VMM's address space, so guest RAM is user memory here. bpf_probe_read_user() never
 * faults a page in. Everything that the guest controls is read a bounded number of times.
 *
 * The functions that are not static are verified once each, and not once for each call. They can
 * take only numbers, so each looks up its slot. */

#include "hv/sample/program.h"
#include "hv/sample/kernel-types.h"

#include <linux/bpf.h>
#include <stdbool.h>

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>

#define PAGE VT_PROGRAM_PAGE_BYTES
#define ALL_BYTES (VT_SAMPLE_KERNEL_BYTES + VT_SAMPLE_USER_BYTES)

/* AMD's APM, volume 2: "Page Translation and Protection", and appendices B and C. */
#define ENTRY_PRESENT 1u
#define ENTRY_HUGE (1u << 7)
#define ENTRY_ADDRESS UINT64_C(0x000ffffffffff000)
#define CR3_PCID 0xfffu
#define CR3_NO_FLUSH (UINT64_C(1) << 63)
#define CR4_LA57 (1u << 12)
#define EFER_LMA (1u << 10)
#define SEGMENT_64_BIT (1u << 9)
#define EXIT_INTR 0x60
#define FPU_ALIGNMENT 64u
#define RFLAGS_IF (1u << 9)
#define TSS_RSP0 4
#define TSS_RSP2 20

/* Of a process's two roots under page-table isolation, the program's has this set. */
#define USER_ROOT_BIT UINT64_C(0x1000)

/* enum kvm_reg */
#define KVM_RBP 5

/* Linux's arch/x86/include/asm/segment.h. */
#define KERNEL_CS 0x10
#define USER_SS 0x2b
#define USER_CS 0x33
#define USER_32_BIT_CS 0x23

/* Linux's THREAD_SIZE, to which a thread's stack is aligned. */
#define THREAD_STACK_BYTES (16u << 10)

/* The pages of the kernel's stacks, and the guard page after each. */
#define KERNEL_STEPS (VT_SAMPLE_KERNEL_BYTES / PAGE + 6)

/* In Linux's struct pt_regs, RBP lies this far below the CPU's own frame. */
#define SAVED_RBP_DISTANCE (12 * sizeof(uint64_t))

#define MAX_FRAME_POINTERS 48
#define MAX_FRAME_BYTES (64u << 10)

/* No frame pointer has this value. */
#define NOT_COPIED 1

char program_license[] SEC("license") = "GPL";

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, 1);
    __uint(key_size, sizeof(uint32_t));
    __uint(value_size, sizeof(struct vt_program_settings));
} settings SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(key_size, sizeof(uint32_t));
    __uint(value_size, sizeof(struct vt_program_slot));
} slots SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
} samples SEC(".maps");

/* What an interrupt pushes, and a system call's entry too. */
struct iret_frame {
    uint64_t rip, cs, rflags, rsp, ss;
};

/* The part of Linux's struct sigcontext that ends on a multiple of FPU_ALIGNMENT. */
struct signal_registers {
    uint64_t rsp, rip, rflags, selectors;
};

/* The end of a page of a kernel's stack. */
union stack_top {
    struct {
        uint64_t below[2];
        struct iret_frame frame;
    };
    struct iret_frame padded_frame; /* in a kernel that was built for FRED */
};

static __always_inline const struct vt_program_settings *get_settings(void)
{
    return bpf_map_lookup_elem(&settings, &(uint32_t){0});
}

/* 0 unless it is RAM. */
__noinline uint64_t hva_of_gpa(uint64_t gpa)
{
    const struct vt_program_settings *it = get_settings();

    for (int i = 0; it && i < VT_PROGRAM_MAX_REGIONS; i++)
        if (gpa - it->regions[i].gpa < it->regions[i].size_bytes)
            return it->regions[i].hva ? it->regions[i].hva + (gpa - it->regions[i].gpa) : 0;
    return 0;
}

/* 0 unless it is mapped to RAM. */
__noinline uint64_t hva_of_gva(uint64_t cr3, uint32_t has_five_levels, uint64_t gva)
{
    int64_t sign = (int64_t)gva >> (has_five_levels ? 56 : 47);
    uint64_t entry = cr3;

    if (sign != 0 && sign != -1)
        return 0;
    for (int shift = 48; shift >= 12; shift -= 9) {
        uint64_t within = (UINT64_C(1) << shift) - 1;

        if (shift == 48 && !has_five_levels)
            continue;

        uint64_t hva = hva_of_gpa((entry & ENTRY_ADDRESS) + (gva >> shift) % 512 * sizeof entry);

        if (!hva || bpf_probe_read_user(&entry, sizeof entry, (void *)hva) ||
            !(entry & ENTRY_PRESENT))
            return 0;
        if (shift == 12 || (shift <= 30 && entry & ENTRY_HUGE))
            return hva_of_gpa((entry & ENTRY_ADDRESS & ~within) | (gva & within));
    }
    return 0;
}

/* Appends the rest of a page, if the stacks then have no more than `limit_bytes`. Returns where the
 * page ends in the VMM, or 0. */
__noinline uint64_t copy_page(uint32_t number, uint64_t gva, uint64_t limit_bytes)
{
    struct vt_program_slot *slot = bpf_map_lookup_elem(&slots, &(uint32_t){number});

    if (!slot)
        return 0;

    struct vt_sample *sample = &slot->sample;
    uint64_t hva = hva_of_gva(sample->cr3, sample->flags & VT_SAMPLE_HAS_FIVE_LEVELS, gva);
    uint64_t used = sample->size_bytes - sizeof *sample, size = PAGE - gva % PAGE;
    uint64_t count = sample->n_ranges;

    /* Or else the compiler drops the checks that the verifier needs. */
    barrier_var(used);
    barrier_var(size);
    if (!hva || used + size > limit_bytes || used > ALL_BYTES || size > PAGE ||
        bpf_probe_read_user(slot->stacks + used, size, (void *)hva))
        return 0;

    struct vt_sample_range *range = &sample->ranges[(count - 1) % VT_SAMPLE_MAX_RANGES];

    if (!count || range->gva + range->size_bytes != gva) {
        if (count >= VT_SAMPLE_MAX_RANGES)
            return 0;
        range = &sample->ranges[sample->n_ranges++ % VT_SAMPLE_MAX_RANGES];
        *range = (struct vt_sample_range){gva, 0};
    }
    range->size_bytes += size;
    sample->size_bytes += size;
    return hva + size;
}

/* FRED keeps more in the upper bits of both selectors. */
static __always_inline bool is_of_program(const struct iret_frame *frame)
{
    return (uint16_t)frame->cs == USER_CS && (uint16_t)frame->ss == USER_SS;
}

static __always_inline bool is_of_32_bit_program(const struct iret_frame *frame)
{
    return (uint16_t)frame->cs == USER_32_BIT_CS && (uint16_t)frame->ss == USER_SS;
}

/* copy_thread() zeroes a kernel thread's registers. */
static __always_inline bool ends_kernel_thread(const union stack_top *top, uint64_t gva)
{
    const struct iret_frame *frame = &top->frame;

    return gva % THREAD_STACK_BYTES >= THREAD_STACK_BYTES - PAGE &&
           !(top->below[0] | top->below[1] | frame->rip | frame->cs | frame->rflags | frame->rsp |
             frame->ss);
}

/* Returns the program's stack pointer. */
static __always_inline uint64_t take_program(uint32_t number, const struct iret_frame *frame,
                                             uint64_t frame_hva)
{
    struct vt_program_slot *slot = bpf_map_lookup_elem(&slots, &(uint32_t){number});

    if (slot)
        bpf_probe_read_user(&slot->user_rbp, sizeof slot->user_rbp,
                            (void *)(frame_hva - SAVED_RBP_DISTANCE));
    return frame->rsp;
}

/* A thread's stack ends in its program's registers. That of an exception ends in the frame of what
 * it interrupted, and that of interrupts in the stack pointer before it (call_on_irqstack()). Only
 * a guard page shows where the last two end. Returns the program's stack pointer, or 0. */
__noinline uint64_t copy_kernel_stacks(uint32_t number, uint64_t rsp)
{
    uint64_t outer_rsp = 0;

    for (unsigned i = 0; i < KERNEL_STEPS && rsp >> 63; i++) {
        uint64_t end_hva = copy_page(number, rsp & ~UINT64_C(7), VT_SAMPLE_KERNEL_BYTES);
        union stack_top top;

        if (!end_hva || bpf_probe_read_user(&top, sizeof top, (void *)(end_hva - sizeof top))) {
            rsp = outer_rsp;
            outer_rsp = 0;
        } else if (is_of_program(&top.frame)) {
            return take_program(number, &top.frame, end_hva - sizeof top.frame);
        } else if (is_of_program(&top.padded_frame)) {
            return take_program(number, &top.padded_frame, end_hva - sizeof top);
        } else if (ends_kernel_thread(&top, rsp) || is_of_32_bit_program(&top.frame) ||
                   is_of_32_bit_program(&top.padded_frame)) {
            /* Without CONFIG_VMAP_STACK no guard page follows, and the next may be a program's. */
            return 0;
        } else {
            rsp = (rsp | (PAGE - 1)) + 1;
            outer_rsp =
                top.frame.cs == KERNEL_CS && !(top.frame.ss >> 63) ? top.frame.rsp : top.frame.ss;
        }
    }
    return rsp >> 63 ? 0 : rsp;
}

/* A large buffer that was never touched leaves a hole, beyond which the stack goes on. */
static __always_inline void copy_user_stack(uint32_t number, uint64_t gva, unsigned n_pages)
{
    gva &= ~UINT64_C(7);
    for (unsigned i = 0; i < n_pages && !(gva >> 63); i++) {
        copy_page(number, gva, ALL_BYTES);
        gva = (gva | (PAGE - 1)) + 1;
    }
}

/* A word of the program's stack, or NOT_COPIED. */
__noinline uint64_t copied_word(uint32_t number, uint64_t gva)
{
    const struct vt_program_slot *slot = bpf_map_lookup_elem(&slots, &(uint32_t){number});
    uint64_t before_bytes = 0;

    for (unsigned i = 0; slot && i < VT_SAMPLE_MAX_RANGES; i++) {
        uint64_t offset = gva - slot->sample.ranges[i].gva, at = before_bytes + offset;

        barrier_var(at);
        if (offset < slot->sample.ranges[i].size_bytes && at < ALL_BYTES)
            return *(const uint64_t *)(slot->stacks + at);
        before_bytes += slot->sample.ranges[i].size_bytes;
    }
    return NOT_COPIED;
}

/* The first frame pointer that leads out of the copy, or 0. */
__noinline uint64_t follow_frame_pointers(uint32_t number, uint64_t rbp)
{
    for (unsigned i = 0; i < MAX_FRAME_POINTERS && rbp && !(rbp % 8) && !(rbp >> 63); i++) {
        uint64_t next = copied_word(number, rbp);

        if (next == NOT_COPIED)
            return rbp;
        rbp = next;
    }
    return 0;
}

/* Go runs its garbage collector and the vDSO on another stack than the goroutine's.
 * Other programs keep anything in RBP, so it must at least point to what looks like a frame. */
static __always_inline void copy_other_stack(const struct vt_program_slot *slot)
{
    const struct vt_sample *sample = &slot->sample;
    uint64_t rbp = follow_frame_pointers(sample->vcpu, slot->user_rbp);
    uint64_t hva =
        rbp ? hva_of_gva(sample->cr3, sample->flags & VT_SAMPLE_HAS_FIVE_LEVELS, rbp) : 0;
    uint64_t next;

    if (!hva || bpf_probe_read_user(&next, sizeof next, (void *)hva))
        return;
    if (!next)
        copy_user_stack(sample->vcpu, rbp - VT_SAMPLE_OTHER_FRAME_BYTES, 2);
    else if (next - rbp - 1 < MAX_FRAME_BYTES)
        copy_user_stack(sample->vcpu, rbp - VT_SAMPLE_OTHER_FRAME_BYTES,
                        VT_SAMPLE_OTHER_STACK_BYTES / PAGE);
}

/* vcpu_load() hangs a vCPU's preempt notifier on its thread, and vcpu_put() takes it off. So the
 * vCPU lives for as long as this interrupt lasts, and no pointer is kept. NULL outside KVM. */
static __always_inline struct kvm_vcpu *find_vcpu(void)
{
    struct task_struct *task = (void *)bpf_get_current_task();
    char *notifier = (char *)BPF_CORE_READ(task, preempt_notifiers.first);
    struct kvm_vcpu *vcpu =
        (void *)(notifier - bpf_core_field_offset(struct kvm_vcpu, preempt_notifier));

    return notifier && BPF_CORE_READ(vcpu, pid) == BPF_CORE_READ(task, thread_pid) ? vcpu : NULL;
}

/* vcpu_enter_guest() takes pending interrupts after every exit. If another cause made the exit, the
 * timer expired later, in the host. */
static __always_inline enum vt_sample_place find_place(struct vcpu_svm *svm)
{
    const struct vt_program_settings *it = get_settings();

    if (!it || !svm || !BPF_CORE_READ(svm, vcpu.arch.handling_intr_from_guest))
        return VT_SAMPLE_IN_HOST;

    struct vmcb *vmcb = BPF_CORE_READ(svm, vmcb);

    if (BPF_CORE_READ(vmcb, control.exit_code) != EXIT_INTR)
        return VT_SAMPLE_IN_HOST;
    if (vmcb != BPF_CORE_READ(svm, vmcb01.ptr))
        return VT_SAMPLE_IN_NESTED_GUEST;
    if (BPF_CORE_READ(vmcb, save.rip) >> 63 ? !it->wants_kernel : !it->wants_user)
        return VT_SAMPLE_OUT_OF_SCOPE;
    return VT_SAMPLE_IN_GUEST;
}

/* KVM's copies of RIP, RSP and CR3 can be stale, and the VMCB's are not. */
static __always_inline void read_state(struct vcpu_svm *svm, struct vt_sample *sample)
{
    struct vmcb *vmcb = BPF_CORE_READ(svm, vmcb);
    uint64_t *to = sample->registers, in_kvms_order[16];

    bpf_core_read(in_kvms_order, sizeof in_kvms_order, &svm->vcpu.arch.regs);
    __builtin_memcpy(to, in_kvms_order, sizeof in_kvms_order);
    to[VT_SAMPLE_RCX] = in_kvms_order[1];
    to[VT_SAMPLE_RDX] = in_kvms_order[2];
    to[VT_SAMPLE_RBP] = in_kvms_order[5];
    to[VT_SAMPLE_RSI] = in_kvms_order[6];
    to[VT_SAMPLE_RDI] = in_kvms_order[7];
    to[VT_SAMPLE_RAX] = BPF_CORE_READ(vmcb, save.rax);
    to[VT_SAMPLE_RSP] = BPF_CORE_READ(vmcb, save.rsp);
    to[VT_SAMPLE_RIP] = BPF_CORE_READ(vmcb, save.rip);
    sample->cpl = BPF_CORE_READ(vmcb, save.cpl);
    sample->cr3 = BPF_CORE_READ(vmcb, save.cr3);
    sample->fs_base = BPF_CORE_READ(vmcb, save.fs.base);
    sample->gs_base = BPF_CORE_READ(vmcb, save.gs.base);
    sample->kernel_gs_base = BPF_CORE_READ(vmcb, save.kernel_gs_base);
    sample->flags = VT_SAMPLE_HAS_STATE;
    if (BPF_CORE_READ(vmcb, save.cr4) & CR4_LA57)
        sample->flags |= VT_SAMPLE_HAS_FIVE_LEVELS;
    if (!(BPF_CORE_READ(vmcb, save.efer) & EFER_LMA) ||
        !(BPF_CORE_READ(vmcb, save.cs.attrib) & SEGMENT_64_BIT))
        sample->flags |= VT_SAMPLE_IS_NOT_64_BIT;
}

/* The stack pointer in the innermost signal frame of the copy, from `begin` on; or 0. Linux puts
 * that frame a fixed way below the FPU's state, which is aligned. The copy ends with a page. */
__noinline uint64_t find_signal_frame(uint32_t number, uint64_t begin)
{
    const struct vt_program_slot *slot = bpf_map_lookup_elem(&slots, &(uint32_t){number});

    if (!slot)
        return 0;

    uint64_t end = slot->sample.size_bytes - sizeof slot->sample;
    uint64_t first = begin + (end - begin - sizeof(struct signal_registers)) % FPU_ALIGNMENT;

    for (unsigned i = 0; i < VT_SAMPLE_USER_BYTES / FPU_ALIGNMENT; i++) {
        uint64_t at = first + (uint64_t)i * FPU_ALIGNMENT;

        barrier_var(at);
        if (at >= ALL_BYTES || at >= end)
            return 0;

        const struct signal_registers *it = (const void *)(slot->stacks + at);

        if (it->selectors == ((uint64_t)USER_SS << 48 | USER_CS))
            return it->rsp;
    }
    return 0;
}

/* For a handler that runs on an alternate stack. */
static __always_inline void copy_signalled_stack(uint32_t number, uint64_t begin)
{
    uint64_t rsp = find_signal_frame(number, begin) & ~UINT64_C(7);

    if (rsp && copied_word(number, rsp) == NOT_COPIED)
        copy_user_stack(number, rsp - VT_SAMPLE_RED_ZONE_BYTES, VT_SAMPLE_OTHER_STACK_BYTES / PAGE);
}

static __always_inline uint64_t read_word(const struct vt_sample *sample, uint64_t gva)
{
    uint64_t hva = hva_of_gva(sample->cr3, sample->flags & VT_SAMPLE_HAS_FIVE_LEVELS, gva);
    uint64_t word = 0;

    if (hva && gva % PAGE <= PAGE - sizeof word)
        bpf_probe_read_user(&word, sizeof word, (void *)hva);
    return word;
}

/* With page-table isolation, a system call spends much of its time in the two writes to CR3, and
 * has put the program's stack pointer aside for both (entry_SYSCALL_64). On the way in, RSP holds
 * the new root. On the way out, RSP is on the entry stack, whose first word is the program's. */
static __always_inline void restore_rsp_of_syscall(struct vcpu_svm *svm, struct vt_sample *sample)
{
    uint64_t tss = BPF_CORE_READ(svm, vmcb, save.tr.base), *rsp = &sample->registers[VT_SAMPLE_RSP];

    if (!((*rsp ^ sample->cr3) & ~(CR3_NO_FLUSH | USER_ROOT_BIT | CR3_PCID))) {
        *rsp = read_word(sample, tss + TSS_RSP2);
        return;
    }
    if (*rsp % PAGE < PAGE - 3 * sizeof *rsp)
        return;

    uint64_t top = read_word(sample, tss + TSS_RSP0);

    if (top - *rsp - 1 < PAGE)
        *rsp = read_word(sample, top - sizeof *rsp);
}

static __always_inline void copy_stacks(struct vt_program_slot *slot)
{
    const struct vt_sample *sample = &slot->sample;
    const struct vt_program_settings *it = get_settings();
    uint64_t rsp = sample->registers[VT_SAMPLE_RSP];

    if (!it || sample->flags & VT_SAMPLE_IS_NOT_64_BIT)
        return;
    slot->user_rbp = sample->registers[VT_SAMPLE_RBP];
    if (!sample->cpl && it->wants_kernel)
        rsp = copy_kernel_stacks(sample->vcpu, rsp);
    if (!rsp || !it->wants_user)
        return;

    uint64_t kernel_bytes = sample->size_bytes - sizeof *sample;

    copy_user_stack(sample->vcpu, rsp - VT_SAMPLE_RED_ZONE_BYTES, VT_SAMPLE_USER_BYTES / PAGE);
    copy_other_stack(slot);
    copy_signalled_stack(sample->vcpu, kernel_bytes);
}

/* perf_swevent_hrtimer() moves the expiry on only after the program has run. */
static __always_inline uint64_t find_delay_ns(struct bpf_perf_event_data_kern *context,
                                              uint64_t now_ns)
{
    uint64_t due_ns = BPF_CORE_READ(context, event, hw.hrtimer._softexpires);

    return due_ns && due_ns < now_ns ? now_ns - due_ns : 0;
}

static __always_inline void fill_on_svm(struct kvm_vcpu *vcpu, struct vt_program_slot *slot)
{
    /* to_svm(): KVM insists that the vCPU is the first member. */
    struct vcpu_svm *svm = (void *)vcpu;
    struct vt_sample *sample = &slot->sample;

    sample->place = find_place(svm);
    if (sample->place == VT_SAMPLE_IN_GUEST) {
        read_state(svm, sample);
        if (!sample->cpl && sample->registers[VT_SAMPLE_RIP] >> 63)
            restore_rsp_of_syscall(svm, sample);
        copy_stacks(slot);
    }
}

/* If an interrupt made the exit, KVM calls its handler with interrupts off
 * (handle_external_interrupt_irqoff()). Any other was taken later, in the host. */
static __always_inline bool has_made_vmx_exit(struct bpf_perf_event_data_kern *tick,
                                              struct kvm_vcpu *vcpu)
{
    return vcpu && BPF_CORE_READ(vcpu, arch.handling_intr_from_guest) &&
           !(BPF_CORE_READ(tick, regs, flags) & RFLAGS_IF);
}

/* Since Linux 6.3, perf has had KVM read RIP before the program runs. That release also brought
 * `dyn_size`, so an older kernel refuses the program. */
static __always_inline uint64_t read_vmx_rip(struct bpf_perf_event_data_kern *tick)
{
    uint32_t required = bpf_core_field_offset(struct perf_sample_data, dyn_size);

    barrier_var(required);
    return BPF_CORE_READ(tick, data, ip);
}

/* RSP and CR3 stay in the VMCS, which BPF cannot read, and KVM's copies are stale
 * (VMX_REGS_LAZY_LOAD_SET). RBP is saved at every exit. */
static __always_inline void copy_from_frame_pointer(struct kvm_vcpu *vcpu, struct vt_sample *sample,
                                                    const struct vt_kernel_root *root)
{
    uint64_t rbp = BPF_CORE_READ(vcpu, arch.regs[KVM_RBP]);

    sample->registers[VT_SAMPLE_RBP] = rbp;
    sample->flags =
        VT_SAMPLE_HAS_FRAME_POINTER | (root->has_five_levels ? VT_SAMPLE_HAS_FIVE_LEVELS : 0);
    sample->cr3 = root->gpa;
    copy_kernel_stacks(sample->vcpu, rbp);
    /* It is no process's root. */
    sample->cr3 = 0;
}

static __always_inline void fill_on_vmx(struct bpf_perf_event_data_kern *tick,
                                        struct kvm_vcpu *vcpu, struct vt_sample *sample)
{
    const struct vt_program_settings *it = get_settings();
    uint64_t rip = read_vmx_rip(tick);
    bool is_in_kernel = rip >> 63;

    if (!it || !has_made_vmx_exit(tick, vcpu)) {
        sample->place = VT_SAMPLE_IN_HOST;
    } else if (BPF_CORE_READ(vcpu, stat.guest_mode)) {
        sample->place = VT_SAMPLE_IN_NESTED_GUEST;
    } else if (is_in_kernel ? !it->wants_kernel : !it->wants_user) {
        sample->place = VT_SAMPLE_OUT_OF_SCOPE;
    } else {
        sample->place = VT_SAMPLE_IN_GUEST;
        sample->registers[VT_SAMPLE_RIP] = rip;
        sample->cpl = is_in_kernel ? 0 : 3;
        if (is_in_kernel && it->kernel_root.gpa)
            copy_from_frame_pointer(vcpu, sample, &it->kernel_root);
    }
}

static __always_inline int take_sample(void *context, bool is_vmx)
{
    uint64_t begin_ns = bpf_ktime_get_ns();
    uint32_t number = bpf_get_attach_cookie(context);
    struct vt_program_slot *slot = bpf_map_lookup_elem(&slots, &number);

    if (!slot)
        return 0;

    struct vt_sample *sample = &slot->sample;
    uint32_t n_lost = sample->n_lost;
    uint64_t program_ns = sample->program_ns;

    __builtin_memset(sample, 0, sizeof *sample);
    sample->size_bytes = sizeof *sample;
    sample->vcpu = number;
    sample->tsc = begin_ns;
    sample->delay_ns = find_delay_ns(context, begin_ns);
    sample->program_ns = program_ns;
    sample->n_lost = n_lost;
    if (is_vmx)
        fill_on_vmx(context, find_vcpu(), sample);
    else
        fill_on_svm(find_vcpu(), slot);

    uint64_t size = sample->size_bytes;

    /* The reader comes by itself: waking it would cost the vCPU another interrupt. */
    barrier_var(size);
    if (size > VT_SAMPLE_MAX_BYTES || bpf_ringbuf_output(&samples, slot, size, BPF_RB_NO_WAKEUP))
        sample->n_lost++;
    sample->program_ns += bpf_ktime_get_ns() - begin_ns;
    return 0;
}

SEC("perf_event")
int sample_svm(void *context)
{
    return take_sample(context, false);
}

SEC("perf_event")
int sample_vmx(void *context)
{
    return take_sample(context, true);
}
