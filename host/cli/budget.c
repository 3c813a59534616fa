#include "decoder/text.h"
#include "host/cli/cli.h"
#include "host/service/client.h"

static const char *explain(const char *why)
{
    static const char *const reasons[][2] = {
        {"pressure", "backed off: it or the host is short of CPU or memory"},
        {"overhead", "held to its 'overhead'"},
        {"store-rate", "held to the host's 'store-rate'"},
        {"store", "the store has no room beside operators' captures, or its disk is full"},
        {"memory", "held to the host's 'memory'"},
        {"turn", "other VMs have their turn"},
        {"mode", "the host is in a mode that it cannot join"},
        {"request", "a request comes first"},
        {"consent", "its 'allow' is less than kernel"},
        {"paused", "tracing is paused"},
        {"not-running", "it is not running"},
    };

    for (size_t i = 0; i < G_N_ELEMENTS(reasons); i++)
        if (!g_strcmp0(why, reasons[i][0]))
            return reasons[i][1];
    return why ?: "";
}

static double mebibytes(json_object *object, const char *key)
{
    return vt_json_get_number(object, key) / 0x1p20;
}

static void print_vm(json_object *vm)
{
    const char *why = vt_json_get_text(vm, "why"), *trouble = vt_json_get_text(vm, "trouble");
    g_autofree char *name = vt_printable(vt_json_get_text(vm, "name") ?: "");
    g_autofree char *reason =
        vt_printable_line(trouble && !g_strcmp0(why, "failure") ? trouble : explain(why));

    printf("%-20s  %-9s  %6" G_GINT64_FORMAT
           "  %5.2f%%  %7.2f%%  %6.2f%%  %6.1fM  %7s  %8s  %-6s%s%s\n",
           name, vt_json_get_text(vm, "state"), vt_json_get_number(vm, "weight"),
           100 * vt_json_get_real(vm, "share"), 100 * vt_json_get_real(vm, "overhead_used"),
           100 * vt_json_get_real(vm, "overhead_limit"), mebibytes(vm, "memory_bytes"),
           vt_format_count(vt_json_get_number(vm, "windows")).text,
           vt_format_duration(vt_json_get_number(vm, "traced_ns")).text,
           vt_json_get_text(vm, "method") ?: "-", *reason ? "  " : "", reason);
}

static void print_budget(json_object *budget)
{
    json_object *vm;

    printf("Memory %.1fM of %.1fM; store %.2fM/s of %.2fM/s; mode %s\n"
           "Pressure on CPU %.0f%%, on memory %.0f%%; %.0fM free\n\n",
           mebibytes(budget, "memory_used_bytes"), mebibytes(budget, "memory_limit_bytes"),
           mebibytes(budget, "store_used_bytes_per_s"),
           mebibytes(budget, "store_limit_bytes_per_s"), vt_json_get_text(budget, "mode") ?: "none",
           100 * vt_json_get_real(budget, "cpu_pressure"),
           100 * vt_json_get_real(budget, "memory_pressure"), mebibytes(budget, "free_bytes"));
    printf("%-20s  %-9s  %6s  %6s  %8s  %7s  %7s  %7s  %8s  %-6s  %s\n", "VM", "PROFILE", "WEIGHT",
           "SHARE", "OVERHEAD", "LIMIT", "MEMORY", "WINDOWS", "TRACED", "METHOD", "WHY");
    for (size_t i = 0; (vm = vt_json_get_item(budget, "vms", i)); i++)
        print_vm(vm);
}

bool vt_command_budget(struct vt_cli *cli, GError **error)
{
    g_autoptr(json_object) budget =
        vt_cli_parse(cli, NULL, error)
            ? vt_client_call(vt_message_new("op", "budget"), cli->uri, error)
            : NULL;

    if (!budget)
        return false;
    if (cli->json)
        vt_json_print(g_steal_pointer(&budget));
    else
        print_budget(budget);
    return true;
}
