#pragma once

/* KVM's exit reasons. `isa` is "vmx" or "svm", as in a capture; it may be NULL. */

#include <stdint.h>

enum vt_exit_class {
    VT_EXIT_CLASS_OTHER,     /* the guest did something that the hypervisor has to handle */
    VT_EXIT_CLASS_HALT,      /* it has nothing to do */
    VT_EXIT_CLASS_PAUSE,     /* the CPU has found it in a loop of PAUSE instructions */
    VT_EXIT_CLASS_PAGE,      /* it touched memory that the host has not mapped for it */
    VT_EXIT_CLASS_INTERRUPT, /* the host wanted the CPU, whatever the guest was doing */
};

/* The kernel's name for it, as perf prints it; or its number. Equal names are the same pointer, and
 * last for ever. */
const char *vt_exit_reason_name(const char *isa, int64_t reason);

enum vt_exit_class vt_exit_reason_class(const char *isa, int64_t reason);
