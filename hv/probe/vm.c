#include "hv/probe/verdict.h"
#include "hv/vm/ram.h"

#include <unistd.h>

static void probe_ram(GPtrArray *verdicts, const struct vt_vm *vm)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(vt_ram) ram = vt_ram_open(vm, &error);

    if (ram && !vt_ram_is_direct(ram))
        vt_verdict_warn(verdicts, "vm-ram",
                        "its RAM can be read only slowly, through the hypervisor\n"
                        "Allow ptrace access to QEMU, pid %d.",
                        vm->pid);
    else
        vt_verdict_from_error(verdicts, "vm-ram", VT_VERDICT_FAILED, &error, "its RAM can be read");
}

GPtrArray *vt_probe_vm(const struct vt_vm *vm)
{
    GPtrArray *verdicts = vt_verdicts_new();
    g_autoptr(GError) error = NULL;
    bool traceable = vt_vm_check_traceable(vm, &error);

    vt_verdict_from_error(verdicts, "vm", VT_VERDICT_FAILED, &error,
                          "it runs under KVM, and is not confidential");
    if (!traceable)
        return verdicts;
    probe_ram(verdicts, vm);

    int agent = vt_vm_connect_agent(vm, &error);

    if (agent >= 0)
        close(agent);
    vt_verdict_from_error(verdicts, "vm-agent", VT_VERDICT_WARNING, &error,
                          "an agent has its channel open");
    return verdicts;
}
