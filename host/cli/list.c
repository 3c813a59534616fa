#include "decoder/image/module.h"
#include "host/cli/cli.h"
#include "hv/vm/vm.h"

#include <unistd.h>

static const char *agent_state(const struct vt_vm *vm)
{
    return !vm->has_agent_channel ? "no-channel"
           : vm->agent_connected  ? "connected"
                                  : "not-running";
}

/* The CPUs that a vCPU is confined to, as "0,2-3"; NULL if it may use any. */
static char *pinning_of(const struct vt_vcpu *vcpu)
{
    const cpu_set_t *cpus = &vcpu->allowed_cpus;

    if (CPU_COUNT(cpus) >= sysconf(_SC_NPROCESSORS_ONLN))
        return NULL;

    GString *text = g_string_new(NULL);

    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (CPU_ISSET(cpu, cpus) && !(cpu && CPU_ISSET(cpu - 1, cpus)))
            g_string_append_printf(text, "%s%d", text->len ? "," : "", cpu);
        else if (CPU_ISSET(cpu, cpus) && !CPU_ISSET(cpu + 1, cpus))
            g_string_append_printf(text, "-%d", cpu);
    }
    return g_string_free(text, false);
}

static void add_json(json_object *item, const struct vt_vm *vm)
{
    vt_json_text(item, "name", vm->name);
    vt_json_text(item, "uuid", vm->uuid);
    vt_json_text(item, "nova_name", vm->nova_name);
    vt_json_number_if(item, "id", vm->id >= 0, vm->id);
    vt_json_text(item, "state", vt_vm_state_name(vm->state));
    vt_json_bool(item, "kvm", vm->kvm);
    vt_json_number_if(item, "pid", vm->pid, vm->pid);
    vt_json_text(item, "agent", agent_state(vm));
    vt_json_number(item, "vcpus", vm->configured_vcpus);

    json_object *threads = vt_json_array(item, "threads");

    for (unsigned i = 0; i < vm->n_vcpus; i++) {
        json_object *thread = vt_json_item(threads);
        g_autofree char *cpus = pinning_of(&vm->vcpus[i]);

        vt_json_number(thread, "vcpu", vm->vcpus[i].index);
        vt_json_number(thread, "tid", vm->vcpus[i].tid);
        vt_json_text(thread, "pinned_to", cpus);
    }
}

static void print_row(const struct vt_vm *vm, int name_width)
{
    g_autofree char *name = vt_printable(vm->name);
    g_autofree char *nova_name = vm->nova_name ? vt_printable(vm->nova_name) : NULL;
    g_autoptr(GString) pinning = g_string_new(NULL);

    for (unsigned i = 0; i < vm->n_vcpus; i++) {
        g_autofree char *cpus = pinning_of(&vm->vcpus[i]);

        if (cpus)
            g_string_append_printf(pinning, "%s%u:%s", pinning->len ? " " : "", vm->vcpus[i].index,
                                   cpus);
    }
    printf("%-*s  %-7s  %5u  %-11s  %s", name_width, name, vt_vm_state_name(vm->state),
           vm->configured_vcpus, agent_state(vm), pinning->len ? pinning->str : "-");
    printf(nova_name ? "  (%s)\n" : "\n", nova_name);
}

bool vt_command_list(struct vt_cli *cli, GError **error)
{
    g_autoptr(vt_hv) hv = vt_cli_parse(cli, NULL, error) ? vt_hv_new(cli->uri, "", error) : NULL;
    g_autoptr(GPtrArray) vms = hv ? vt_hv_list(hv, error) : NULL;
    int name_width = 4;

    if (!vms)
        return false;
    if (cli->json) {
        json_object *result = json_object_new_object(), *list = vt_json_array(result, "vms");

        for (unsigned i = 0; i < vms->len; i++)
            add_json(vt_json_item(list), vms->pdata[i]);
        vt_json_print(result);
        return true;
    }
    for (unsigned i = 0; i < vms->len; i++)
        name_width = MAX(name_width, (int)strlen(((struct vt_vm *)vms->pdata[i])->name));
    printf("%-*s  %-7s  %5s  %-11s  %s\n", name_width, "NAME", "STATE", "VCPUS", "AGENT",
           "PINNING");
    for (unsigned i = 0; i < vms->len; i++)
        print_row(vms->pdata[i], name_width);
    return true;
}
