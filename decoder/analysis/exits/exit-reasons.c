#include "decoder/analysis/exits/exit-reasons.h"

#include <asm/kvm.h>
#include <asm/svm.h>
#include <asm/vmx.h>
#include <glib.h>
#include <inttypes.h>
#include <stdbool.h>

/* The rest are flags (SDM vol. 3, "Basic VM-Exit Information"). */
#define VMX_BASIC_REASON 0xffff

struct reason {
    int64_t number;
    const char *name;
};

static const char *find(const struct reason *reasons, size_t count, uint32_t number)
{
    for (size_t i = 0; i < count; i++)
        if ((uint32_t)reasons[i].number == number)
            return reasons[i].name;
    return NULL;
}

const char *vt_exit_reason_name(const char *isa, int64_t reason)
{
    static const struct reason vmx[] = {VMX_EXIT_REASONS}, svm[] = {SVM_EXIT_REASONS};
    const char *name = !g_strcmp0(isa, "vmx")
                           ? find(vmx, G_N_ELEMENTS(vmx), reason & VMX_BASIC_REASON)
                       : !g_strcmp0(isa, "svm") ? find(svm, G_N_ELEMENTS(svm), reason)
                                                : NULL;
    char number[16];

    if (name)
        return name;
    g_snprintf(number, sizeof number, "0x%" PRIx32, (uint32_t)reason);
    return g_intern_string(number);
}

static enum vt_exit_class class_of_vmx(int64_t reason)
{
    switch (reason & VMX_BASIC_REASON) {
    case EXIT_REASON_HLT:
        return VT_EXIT_CLASS_HALT;
    case EXIT_REASON_PAUSE_INSTRUCTION:
        return VT_EXIT_CLASS_PAUSE;
    case EXIT_REASON_EPT_VIOLATION:
        return VT_EXIT_CLASS_PAGE;
    case EXIT_REASON_EXCEPTION_NMI:
    case EXIT_REASON_EXTERNAL_INTERRUPT:
        return VT_EXIT_CLASS_INTERRUPT;
    case EXIT_REASON_PREEMPTION_TIMER: /* vmx_set_hv_timer() */
        return VT_EXIT_CLASS_TIMER;
    default:
        return VT_EXIT_CLASS_OTHER;
    }
}

static enum vt_exit_class class_of_svm(int64_t reason)
{
    /* Later kernels intercept HLT so, where the CPU can; this one's headers may not have it. */
    enum {
        IDLE_HLT = 0xa6
    };

    switch (reason) {
    case SVM_EXIT_HLT:
    case IDLE_HLT:
        return VT_EXIT_CLASS_HALT;
    case SVM_EXIT_PAUSE:
        return VT_EXIT_CLASS_PAUSE;
    case SVM_EXIT_NPF:
        return VT_EXIT_CLASS_PAGE;
    case SVM_EXIT_INTR:
    case SVM_EXIT_NMI:
    case SVM_EXIT_SMI:
        return VT_EXIT_CLASS_INTERRUPT;
    default:
        return VT_EXIT_CLASS_OTHER;
    }
}

enum vt_exit_class vt_exit_reason_class(const char *isa, int64_t reason)
{
    return !g_strcmp0(isa, "vmx")   ? class_of_vmx(reason)
           : !g_strcmp0(isa, "svm") ? class_of_svm(reason)
                                    : VT_EXIT_CLASS_OTHER;
}
