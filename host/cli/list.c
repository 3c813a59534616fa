#include "decoder/text.h"
#include "host/cli/cli.h"
#include "host/service/client.h"
#include "host/service/listing.h"

static void print_row(json_object *vm, int name_width)
{
    const char *nova = vt_json_get_text(vm, "nova_name");
    g_autofree char *name = vt_printable(vt_json_get_text(vm, "name"));
    g_autofree char *nova_name = nova ? vt_printable(nova) : NULL;
    g_autoptr(GString) pinning = g_string_new(NULL);
    json_object *thread;

    for (size_t i = 0; (thread = vt_json_get_item(vm, "threads", i)); i++)
        if (vt_json_get_text(thread, "pinned_to"))
            g_string_append_printf(pinning, "%s%d:%s", pinning->len ? " " : "",
                                   (int)vt_json_get_number(thread, "vcpu"),
                                   vt_json_get_text(thread, "pinned_to"));
    printf("%-*s  %-7s  %5d  %-11s  %-6s  %s", name_width, name, vt_json_get_text(vm, "state"),
           (int)vt_json_get_number(vm, "vcpus"), vt_json_get_text(vm, "agent"),
           vt_json_get_text(vm, "allow"), pinning->len ? pinning->str : "-");
    printf(nova_name ? "  (%s)\n" : "\n", nova_name);
}

static json_object *list_here(struct vt_cli *cli, GError **error)
{
    g_autoptr(vt_hv) hv = vt_cli_read_config(cli, error) ? vt_hv_new(cli->uri, "", error) : NULL;
    g_autoptr(GPtrArray) vms = hv ? vt_list_vms(cli->config, hv, error) : NULL;
    g_autoptr(vt_caller) caller = vt_caller_of_self();

    if (!vms)
        return NULL;

    json_object *result = json_object_new_object(), *list = vt_json_array(result, "vms");

    for (unsigned i = 0; i < vms->len; i++) {
        struct vt_subject subject = vt_subject_of_vm(vms->pdata[i]);

        vt_vm_to_json(vms->pdata[i],
                      vt_policy_grant(cli->config, &subject, caller, time(NULL)).allow, list);
    }
    return result;
}

bool vt_command_list(struct vt_cli *cli, GError **error)
{
    bool has_daemon;

    if (!vt_cli_parse(cli, NULL, error) || !vt_cli_find_daemon(cli, &has_daemon, error))
        return false;

    g_autoptr(json_object) result =
        has_daemon ? vt_client_call(vt_message_new("op", "list"), cli->uri, error)
                   : list_here(cli, error);
    json_object *vm;
    int name_width = 4;

    if (!result)
        return false;
    if (cli->json) {
        vt_json_print(g_steal_pointer(&result));
        return true;
    }
    for (size_t i = 0; (vm = vt_json_get_item(result, "vms", i)); i++)
        name_width = MAX(name_width, (int)strlen(vt_json_get_text(vm, "name")));
    printf("%-*s  %-7s  %5s  %-11s  %-6s  %s\n", name_width, "NAME", "STATE", "VCPUS", "AGENT",
           "ALLOW", "PINNING");
    for (size_t i = 0; (vm = vt_json_get_item(result, "vms", i)); i++)
        print_row(vm, name_width);
    return true;
}
