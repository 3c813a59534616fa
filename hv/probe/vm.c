#include "hv/probe/result.h"
#include "hv/vm/ram.h"

#include <unistd.h>

static void probe_ram(GPtrArray *results, const struct vt_vm *vm)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(vt_ram) ram = vt_ram_open(vm, &error);

    if (ram && !vt_ram_is_direct(ram))
        vt_probe_results_warn(results, "vm-ram",
                              "its RAM can be read only slowly, through the hypervisor, and "
                              "its samples have no callers\n"
                              "Allow ptrace access to QEMU, pid %d.",
                              vm->pid);
    else
        vt_probe_results_from_error(results, "vm-ram", VT_PROBE_FAILED, &error,
                                    "its RAM can be read");
}

GPtrArray *vt_probe_vm(const struct vt_vm *vm)
{
    GPtrArray *results = vt_probe_results_new();
    g_autoptr(GError) error = NULL;
    bool traceable = vt_vm_check_traceable(vm, &error);

    vt_probe_results_from_error(results, "vm", VT_PROBE_FAILED, &error,
                                "it runs under KVM, and is not confidential");
    if (!traceable)
        return results;
    probe_ram(results, vm);

    int agent = vt_vm_connect_agent(vm, &error);

    if (agent >= 0)
        close(agent);
    vt_probe_results_from_error(results, "vm-agent", VT_PROBE_WARNING, &error,
                                "an agent has its channel open");
    return results;
}
