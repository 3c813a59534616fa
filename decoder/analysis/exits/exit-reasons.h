#pragma once

/* KVM's exit reasons. `isa` is "vmx" or "svm", as in a capture; it may be NULL. */

#include <stdbool.h>
#include <stdint.h>

enum vt_exit_class {
    VT_EXIT_CLASS_OTHER,     /* the guest did something that the hypervisor has to handle */
    VT_EXIT_CLASS_HALT,      /* it has nothing to do */
    VT_EXIT_CLASS_PAUSE,     /* the CPU has found it in a loop of PAUSE instructions */
    VT_EXIT_CLASS_PAGE,      /* it touched memory that the host has not mapped for it */
    VT_EXIT_CLASS_INTERRUPT, /* the host wanted the CPU, whatever the guest was doing */
    VT_EXIT_CLASS_TIMER,     /* the guest's own timer expired. On SVM that is a host's interrupt */
};

/* The kernel's name for it, as perf prints it; or its number. Equal names are the same pointer, and
 * last for ever. */
const char *vt_exit_reason_name(const char *isa, int64_t reason);

enum vt_exit_class vt_exit_reason_class(const char *isa, int64_t reason);

/* Whether such an exit comes at any instruction, which has then not caused it. */
static inline bool vt_exit_class_is_asynchronous(enum vt_exit_class class)
{
    return class == VT_EXIT_CLASS_INTERRUPT || class == VT_EXIT_CLASS_TIMER;
}
