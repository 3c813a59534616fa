#include "host/cli/find.h"
#include "host/cli/sections.h"
#include "hv/probe/result.h"
#include "hv/vm/provider.h"

#include <unistd.h>

static bool can_trace(GPtrArray *results)
{
    for (unsigned i = 0; i < results->len; i++)
        if (((struct vt_probe_result *)results->pdata[i])->status == VT_PROBE_FAILED)
            return false;
    return true;
}

/* What only PT needs does not keep a host from sampling. */
static bool can_sample(GPtrArray *results)
{
    bool has_sampling = false;

    for (unsigned i = 0; i < results->len; i++) {
        const struct vt_probe_result *result = results->pdata[i];

        has_sampling |= g_str_equal(result->id, "sampling");
        if (result->status == VT_PROBE_FAILED && !g_str_has_prefix(result->id, "pt") &&
            !g_str_equal(result->id, "nested-paging"))
            return false;
    }
    return has_sampling;
}

/* What `record` would use; NULL if it would fail. */
static const char *method_of(GPtrArray *results)
{
    if (can_trace(results))
        return "pt";
    return can_sample(results) ? "sample" : NULL;
}

static void print_json(GPtrArray *results)
{
    json_object *report = json_object_new_object();

    vt_json_bool(report, "can_record", method_of(results));
    vt_json_text(report, "method", method_of(results));

    json_object *checks = vt_json_array(report, "checks");

    for (unsigned i = 0; i < results->len; i++) {
        const struct vt_probe_result *result = results->pdata[i];
        json_object *check = vt_json_item(checks);

        vt_json_text(check, "id", result->id);
        vt_json_text(check, "status", vt_probe_status_name(result->status));
        vt_json_text(check, "found", result->found);
        vt_json_text(check, "fix", result->fix);
    }
    vt_json_print(report);
}

static void print_text(GPtrArray *results)
{
    for (unsigned i = 0; i < results->len; i++) {
        const struct vt_probe_result *result = results->pdata[i];

        printf("%-8s %-16s %s\n", vt_probe_status_name(result->status), result->id, result->found);
        if (result->fix)
            printf("%-25s %s\n", "", result->fix);
    }
    if (can_trace(results))
        puts("\nGuests can be traced.");
    else if (can_sample(results))
        puts("\nGuests can be sampled. Tracing every call needs what has failed.");
    else
        puts("\nTracing will not work until what failed is fixed.");
}

static void check_config(const struct vt_cli *cli, struct vt_hv *hv, GPtrArray *results)
{
    const GPtrArray *warnings = cli->config->warnings;
    g_autoptr(GPtrArray) notes = vt_cli_check_sections(cli, hv, false, NULL);

    for (unsigned i = 0; i < warnings->len; i++)
        vt_probe_results_warn(results, "config", "%s\nCorrect that, or remove it.",
                              (char *)warnings->pdata[i]);
    for (unsigned i = 0; notes && i < notes->len; i++)
        vt_probe_results_warn(results, "config", "%s\nCompare it with 'virt-trace list'.",
                              (char *)notes->pdata[i]);
    if (vt_cli_may_hide(cli))
        vt_probe_results_ok(results, "config",
                            "it can be used; only root can compare it with the VMs");
    else if (!notes)
        vt_probe_results_warn(
            results, "config",
            "its sections cannot be compared with the VMs\nStart libvirtd, or set qmp-sockets.");
    else if (!notes->len && !warnings->len)
        vt_probe_results_ok(results, "config", "it can be used, and each section matches a VM");
}

bool vt_command_doctor(struct vt_cli *cli, GError **error)
{
    g_autoptr(vt_hv) hv = vt_cli_parse(cli, NULL, error) ? vt_hv_new(cli->uri, "", error) : NULL;

    if (!hv)
        return false;

    g_autoptr(GError) bad_config = NULL;

    /* A host can be checked while its configuration is wrong. */
    cli->config = vt_config_read(cli->config_path, &bad_config);

    const char *name = cli->arguments[0];
    g_autoptr(vt_vm) vm = name ? vt_cli_find_vm(cli, hv, name, error) : NULL;

    if (name && !vm) {
        g_prefix_error(error, "cannot check %s: ", name);
        return false;
    }

    bool needs_libvirt = !vm || vt_provider_of(vm->address)->needs_libvirt;
    g_autoptr(GPtrArray) results = vt_probe_host(needs_libvirt ? hv : NULL, "");

    if (bad_config)
        vt_probe_results_from_error(
            results, "config", geteuid() ? VT_PROBE_WARNING : VT_PROBE_FAILED, &bad_config, NULL);
    else
        check_config(cli, hv, results);
    if (vm)
        g_ptr_array_extend_and_steal(results, vt_probe_vm(vm));
    (cli->json ? print_json : print_text)(results);
    return true;
}
