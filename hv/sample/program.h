#pragma once

/* Private to this folder: the values in the BPF program's maps. */

#include "hv/sample/sample.h"

#define VT_PROGRAM_MAX_REGIONS 32
#define VT_PROGRAM_PAGE_BYTES 4096u

/* The one entry of the map `settings`. */
struct vt_program_settings {
    uint32_t wants_kernel, wants_user;
    struct vt_kernel_root kernel_root;
    struct vt_program_region {
        uint64_t gpa, size_bytes, hva;
    } regions[VT_PROGRAM_MAX_REGIONS];
};

/* The map `slots` has one for each vCPU, in which its next sample is put together. The program
 * leaves the slot's number in the sample's `vcpu`, and CLOCK_MONOTONIC in its `tsc`. */
struct vt_program_slot {
    struct vt_sample sample;
    /* With a page to spare, by which the verifier sees that each copy fits. */
    uint8_t stacks[VT_SAMPLE_KERNEL_BYTES + VT_SAMPLE_USER_BYTES + VT_PROGRAM_PAGE_BYTES];
    uint64_t user_rbp;
};
