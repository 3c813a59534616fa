#pragma once

/* The BPF program that copies a vCPU's registers and stacks at each tick, and its buffer. */

#include "hv/error.h"
#include "hv/sample/sample.h"

/* The sample may be changed. It is as the program left it: see program.h. */
typedef void vt_copier_fn(void *context, struct vt_sample *sample);

struct vt_copier_options {
    unsigned n_slots;
    size_t buffer_bytes; /* a power of two */
    bool wants_kernel, wants_user;
    bool is_vmx;
    struct vt_kernel_root kernel_root; /* on VMX; only with one are stacks copied */
    vt_copier_fn *fn;
    void *context;
};

typedef struct vt_copier vt_copier;

/* Fails, with the cause and its fix, wherever this host cannot run the program. */
struct vt_copier *vt_copier_open(const struct vt_copier_options *options, GError **error);
void vt_copier_close(struct vt_copier *copier);

/* From now on, the timer's ticks go to this slot and not to the timer's own ring. */
bool vt_copier_attach(struct vt_copier *copier, unsigned slot, int timer_fd, GError **error);

/* Stacks are copied only from these, which are struct vt_ram_region. */
void vt_copier_set_regions(struct vt_copier *copier, const GArray *regions);

void vt_copier_drain(struct vt_copier *copier);

/* How many of the slot's ticks have found the buffer full so far. */
uint32_t vt_copier_count_lost(const struct vt_copier *copier, unsigned slot);

/* The program, as an ELF file. */
extern const unsigned char vt_copier_program[];
extern const size_t vt_copier_program_bytes;

G_DEFINE_AUTOPTR_CLEANUP_FUNC(vt_copier, vt_copier_close)
