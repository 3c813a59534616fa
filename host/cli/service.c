/* The commands that only the daemon can serve. */

#include "decoder/text.h"
#include "host/cli/cli.h"
#include "host/service/client.h"

/* Prints a member in a column, as text that is safe in a terminal. */
static void print_cell(json_object *item, const char *key, int width)
{
    g_autofree char *text = vt_printable(vt_json_get_text(item, key) ?: "-");

    printf(width ? "%-*s  " : "%*s\n", width, text);
}

static void print_sessions(json_object *reply)
{
    json_object *item;

    printf("%-12s  %-9s  %-12s  %-20s  %-6s  %8s  %s\n", "NAME", "STATE", "USER", "VM", "SCOPE",
           "FOR", "REASON");
    for (size_t i = 0; (item = vt_json_get_item(reply, "sessions", i)); i++) {
        print_cell(item, "name", 12);
        print_cell(item, "state", 9);
        print_cell(item, vt_json_get_text(item, "login") ? "login" : "user", 12);
        print_cell(item, "vm", 20);
        print_cell(item, "scope", 6);
        printf("%8s  ", vt_format_duration(vt_json_get_number(item, "window_ns")).text);
        print_cell(item, "reason", 0);
    }
    if (vt_json_get_flag(reply, "paused"))
        puts("Tracing is paused.");
}

static bool is_readable(json_object *item)
{
    return !json_object_object_get(item, "readable") || vt_json_get_flag(item, "readable");
}

/* For root: why some cannot be read, and what else lies in the store. */
static void print_troubles(json_object *reply)
{
    unsigned n_refused = 0;
    json_object *item;

    for (size_t i = 0; (item = vt_json_get_item(reply, "captures", i)); i++) {
        g_autofree char *id = vt_printable(vt_json_get_text(item, "id") ?: "");
        g_autofree char *damage = vt_printable(vt_json_get_text(item, "damage") ?: "");

        if (*damage)
            printf("@%s cannot be read: %s.\n", id, damage);
        else if (vt_json_get_flag(item, "rebuilt") && vt_json_get_flag(item, "kept"))
            printf("@%s is kept, since its entry had to be rebuilt.\n", id);
        n_refused += !*damage && !is_readable(item);
    }
    if (n_refused)
        printf("The policy of their VMs no longer lets %u of these be read. 'virt-trace captures "
               "rm ID' removes one.\n",
               n_refused);
    for (size_t i = 0; (item = vt_json_get_item(reply, "stray_files", i)); i++) {
        if (!i)
            puts("These files in the store are no captures. 'virt-trace captures rm NAME' removes "
                 "one.");
        printf("%8.1fM  ", vt_json_get_number(item, "size_bytes") / 0x1p20);
        print_cell(item, "id", 0);
    }
}

static void print_captures(json_object *reply)
{
    json_object *item;

    printf("%-23s  %-20s  %-6s  %8s  %9s  %-4s  %-8s  %-12s  %s\n", "ID", "VM", "SCOPE", "WINDOW",
           "SIZE", "KEPT", "READABLE", "USER", "REASON");
    for (size_t i = 0; (item = vt_json_get_item(reply, "captures", i)); i++) {
        putchar('@');
        print_cell(item, "id", 22);
        print_cell(item, "vm", 20);
        print_cell(item, "scope", 6);
        printf("%8s  %8.1fM  %-4s  %-8s  ",
               vt_format_duration(vt_json_get_number(item, "window_ns")).text,
               vt_json_get_number(item, "size_bytes") / 0x1p20,
               vt_json_get_flag(item, "kept") ? "yes" : "no", is_readable(item) ? "yes" : "no");
        print_cell(item, "user", 12);
        print_cell(item, "reason", 0);
    }
    print_troubles(reply);
}

/* `print` may be NULL. */
static bool call(const struct vt_cli *cli, json_object *request, void (*print)(json_object *reply),
                 GError **error)
{
    g_autoptr(json_object) reply = vt_client_call(request, cli->uri, error);

    if (reply && cli->json)
        vt_json_print(g_steal_pointer(&reply));
    else if (reply && print)
        print(reply);
    return !*error;
}

/* The first argument, or else the first choice. That one takes no second argument, and the others
 * do. */
static bool choose_action(const struct vt_cli *cli, const char *const *actions, unsigned *action,
                          GError **error)
{
    if (!vt_parse_choice("the action", cli->arguments[0], actions, action, error))
        return false;
    return (cli->n_arguments == 2) == (*action > 0) ||
           vt_cli_fail_usage(cli, error, *action ? "say which one to %s" : "%s takes no argument",
                             actions[*action]);
}

bool vt_command_sessions(struct vt_cli *cli, GError **error)
{
    static const char *const actions[] = {"list", "stop", NULL};
    unsigned action = 0;

    if (!vt_cli_parse(cli, NULL, error) || !choose_action(cli, actions, &action, error))
        return false;

    json_object *request = vt_message_new("op", action ? "stop" : "sessions");

    vt_json_text(request, "name", action ? cli->arguments[1] : NULL);
    return call(cli, request, action ? NULL : print_sessions, error);
}

static bool get_capture(const struct vt_cli *cli, const char *id, const char *output,
                        GError **error)
{
    g_autofree char *name = g_strconcat(id, ".vtrace", NULL);
    g_autoptr(json_object) nothing = json_object_new_object();

    if (!vt_client_fetch(id, output ?: name, error))
        return false;
    vt_cli_print_capture(cli, output ?: name, nothing, NULL);
    return true;
}

bool vt_command_captures(struct vt_cli *cli, GError **error)
{
    static const char *const actions[] = {"list", "get", "rm", "keep", NULL};
    static const char *const ops[] = {"captures", "get", "remove", "keep"};
    g_autofree char *output = NULL;
    gboolean undo = false, rounds = false;
    const GOptionEntry entries[] = {
        VT_OPTION("output", 'o', &output, "FILE", "Where get puts it (ID.vtrace)"),
        VT_FLAG("rounds", &rounds, "With list: the rounds of background profiling instead"),
        VT_FLAG("undo", &undo, "With keep: let it expire again"),
        {0}};
    unsigned action = 0;

    if (!vt_cli_parse(cli, entries, error) || !choose_action(cli, actions, &action, error))
        return false;

    const char *id = action ? cli->arguments[1] + (*cli->arguments[1] == '@') : NULL;

    if (g_str_equal(ops[action], "get"))
        return get_capture(cli, id, output, error);

    json_object *request = vt_message_new("op", ops[action]);

    vt_json_text(request, "id", id);
    vt_json_bool(request, "keep", !undo);
    vt_json_bool(request, "rounds", rounds);
    return call(cli, request, action ? NULL : print_captures, error);
}

/* Also `resume`. */
bool vt_command_pause(struct vt_cli *cli, GError **error)
{
    return vt_cli_parse(cli, NULL, error) &&
           call(cli, vt_message_new("op", cli->command->name), NULL, error);
}
