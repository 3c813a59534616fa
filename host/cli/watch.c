/* `watch` and `snapshot`, which only the daemon can serve. */

#include "decoder/text.h"
#include "host/cli/record/record.h"
#include "host/service/client.h"
#include "host/trigger/trigger.h"

#include <inttypes.h>

enum action {
    LIST,
    ADD,
    REMOVE
};

struct options {
    char *when, *max, *cooldown, *expires, *window, *scope, *buffer, *reason;
};

static void options_clear(struct options *options)
{
    char *all[] = {options->when,   options->max,   options->cooldown, options->expires,
                   options->window, options->scope, options->buffer,   options->reason};

    for (size_t i = 0; i < G_N_ELEMENTS(all); i++)
        g_free(all[i]);
}

/* As text that is safe in a terminal. */
static char *text_of(json_object *item, const char *key)
{
    return vt_printable_line(vt_json_get_text(item, key) ?: "-");
}

static struct vt_text duration_of(json_object *item, const char *key)
{
    int64_t ns = vt_json_get_number(item, key);

    return ns ? vt_format_duration(ns) : (struct vt_text){"-"};
}

/* The last reply, however long it takes once the daemon has accepted the request. */
static json_object *await_reply(vt_client *client, GError **error)
{
    g_autoptr(json_object) reply = client ? vt_client_next(client, false, -1, error) : NULL;

    while (reply && !vt_json_get_flag(reply, "done")) {
        json_object_put(reply);
        reply = vt_client_next(client, true, -1, error);
    }
    return g_steal_pointer(&reply);
}

static void print_blocked_reason(json_object *watch, const char *indent)
{
    g_autofree char *why = text_of(watch, "why"), *trouble = text_of(watch, "trouble");

    if (vt_json_get_text(watch, "why"))
        printf("%sIt is not running (%s), and starts when it can.\n", indent, why);
    if (vt_json_get_text(watch, "trouble"))
        printf("%sLast error: %s\n", indent, trouble);
}

static void print_added(json_object *watch)
{
    g_autofree char *vm = text_of(watch, "vm"), *when = text_of(watch, "when");
    g_autofree char *scope = text_of(watch, "scope");
    double share = vt_json_get_real(watch, "max_share");

    printf("Watch %" PRId64 " keeps a ring of %s, at scope %s.\n", vt_json_get_number(watch, "id"),
           vm, scope);
    if (vt_json_get_number(watch, "reach_ns"))
        printf("At the present rate it reaches back about %s.\n",
               duration_of(watch, "reach_ns").text);
    if (vt_json_get_text(watch, "when"))
        printf("It is stored when: %s\n", when);
    else
        printf("Save it with: virt-trace snapshot %s\n", vm);
    if (vt_json_get_number(watch, "window_ns"))
        printf("The ring is emptied after each window of up to %s, and is off while that is "
               "decoded.\n",
               duration_of(watch, "window_ns").text);
    if (share > 0 && share < 1)
        printf("The VM's 'overhead' has room for windows in at most %.2g%% of the time.\n",
               100 * share);
    if (vt_json_get_number(watch, "window_ns"))
        puts("'virt-trace watch list' shows its coverage.");
    print_blocked_reason(watch, "");
}

static void print_firing(json_object *firing)
{
    g_autoptr(GDateTime) time = g_date_time_new_from_unix_utc(vt_json_get_number(firing, "unix_s"));
    g_autofree char *stamp = time ? g_date_time_format(time, "%F %T UTC") : NULL;
    g_autofree char *id = text_of(firing, "capture"), *why = text_of(firing, "why");

    printf("      @%s  %s  %s\n", id, stamp ?: "-", why);
}

static void print_row(json_object *watch)
{
    g_autofree char *vm = text_of(watch, "vm"), *state = text_of(watch, "state");
    g_autofree char *scope = text_of(watch, "scope"), *when = text_of(watch, "when");
    g_autofree char *user = text_of(watch, vt_json_get_text(watch, "login") ? "login" : "user");
    struct vt_text coverage = {"-"}, fired = {"-"};
    json_object *firing;

    if (json_object_object_get(watch, "coverage"))
        g_snprintf(coverage.text, sizeof coverage.text, "%.1f%%",
                   100 * vt_json_get_real(watch, "coverage"));
    if (vt_json_get_number(watch, "max"))
        g_snprintf(fired.text, sizeof fired.text, "%" PRId64 "/%" PRId64,
                   vt_json_get_number(watch, "fired"), vt_json_get_number(watch, "max"));
    else if (vt_json_get_text(watch, "when"))
        fired = vt_format_count(vt_json_get_number(watch, "fired"));
    printf("%-4" PRId64 "  %-20s  %-9s  %-6s  %8s  %8s  %5s  %-12s  %s\n",
           vt_json_get_number(watch, "id"), vm, state, scope, duration_of(watch, "reach_ns").text,
           coverage.text, fired.text, user, when);
    for (size_t i = 0; (firing = vt_json_get_item(watch, "firings", i)); i++)
        print_firing(firing);
    print_blocked_reason(watch, "      ");
    if (vt_json_get_number(watch, "missed"))
        printf("      It has fired without a capture (%" PRId64 " times); see the daemon's log.\n",
               vt_json_get_number(watch, "missed"));
    if (vt_json_get_number(watch, "windows") && !vt_json_get_number(watch, "seen"))
        printf("      It has had nothing to judge in its windows so far (%" PRId64 ").\n",
               vt_json_get_number(watch, "windows"));
}

static bool list(const struct vt_cli *cli, GError **error)
{
    g_autoptr(json_object) reply = vt_client_call(vt_message_new("op", "watches"), cli->uri, error);
    json_object *watch;

    if (!reply)
        return false;
    if (cli->json) {
        vt_json_print(g_steal_pointer(&reply));
        return true;
    }
    printf("%-4s  %-20s  %-9s  %-6s  %8s  %8s  %5s  %-12s  %s\n", "ID", "VM", "STATE", "SCOPE",
           "REACH", "COVERAGE", "FIRED", "USER", "WHEN");
    for (size_t i = 0; (watch = vt_json_get_item(reply, "watches", i)); i++)
        print_row(watch);
    return true;
}

static bool remove_watch(const struct vt_cli *cli, GError **error)
{
    json_object *request = vt_message_new("op", "unwatch");
    guint64 id;

    if (g_ascii_string_to_unsigned(cli->arguments[1], 10, 0, G_MAXINT64, &id, NULL))
        vt_json_number(request, "watch", id);
    else
        vt_json_text(request, "vm", cli->arguments[1]);

    g_autoptr(json_object) reply = vt_client_call(request, cli->uri, error);

    if (reply && cli->json)
        vt_json_print(g_steal_pointer(&reply));
    return !*error;
}

/* A time from now, or a date. */
static bool parse_expiry(const char *text, int64_t *unix_s, GError **error)
{
    int64_t ns;

    if (vt_parse_duration("", text, &ns, NULL))
        *unix_s =
            (g_get_real_time() + ns / 1000 + (ns > 0 ? G_USEC_PER_SEC - 1 : 0)) / G_USEC_PER_SEC;
    else if (!vt_parse_date("", text, unix_s, NULL))
        *unix_s = 0;
    return *unix_s > g_get_real_time() / G_USEC_PER_SEC ||
           vt_fail(error, VT_EXIT_USAGE,
                   "--expires: '%s' is no time in the future.\nGive a duration such as 2h, or a "
                   "date such as '2027-03-01 18:00'.",
                   text);
}

static bool read_options(const struct vt_cli *cli, const struct options *options,
                         json_object *request, GError **error)
{
    g_autoptr(vt_trigger) trigger = NULL;
    int64_t cooldown_ns = 0, window_ns = 0, expires_s = 0;
    uint64_t buffer_bytes = 0;
    guint64 max = 0;
    unsigned scope = VT_SCOPE_ALL;

    if ((options->when && !(trigger = vt_trigger_parse(options->when, error))) ||
        (options->cooldown &&
         !vt_parse_duration("--cooldown", options->cooldown, &cooldown_ns, error)) ||
        (options->window && !vt_parse_duration("--window", options->window, &window_ns, error)) ||
        (options->expires && !parse_expiry(options->expires, &expires_s, error)) ||
        (options->buffer && !g_str_equal(options->buffer, "auto") &&
         !vt_parse_size("--buffer", options->buffer, &buffer_bytes, error)) ||
        !vt_parse_choice("--scope", options->scope, vt_scope_names, &scope, error))
        return false;

    bool decodes = trigger && trigger->kind->evaluate_window;

    if (options->max && !g_ascii_string_to_unsigned(options->max, 10, 0, G_MAXINT32, &max, NULL))
        return vt_cli_fail_usage(cli, error, "--max takes a count, or 0 for no limit");
    if (cooldown_ns < 0)
        return vt_cli_fail_usage(cli, error, "--cooldown cannot be negative");
    if (!trigger && (options->max || options->cooldown))
        return vt_cli_fail_usage(cli, error, "--max and --cooldown need a trigger, with --when");
    if (options->window && !decodes)
        return vt_cli_fail_usage(cli, error, "--window needs a trigger that is judged on windows");
    if (options->window &&
        (window_ns < VT_TRIGGER_MIN_WINDOW_NS || window_ns > VT_TRIGGER_MAX_WINDOW_NS))
        return vt_cli_fail_usage(cli, error, "--window must be from 10ms to 1m");
    if (decodes && scope == VT_SCOPE_HOST)
        return vt_cli_fail_usage(
            cli, error, "that trigger needs the guest's code, which --scope host does not see");
    vt_json_text(request, "when", options->when);
    vt_json_text(request, "scope", options->scope);
    vt_json_text(request, "reason", options->reason);
    vt_json_number(request, "buffer_bytes", buffer_bytes);
    vt_json_number_if(request, "max", options->max, max);
    vt_json_number_if(request, "cooldown_ns", options->cooldown, cooldown_ns);
    vt_json_number_if(request, "window_ns", options->window, window_ns);
    vt_json_number_if(request, "expires_unix_s", options->expires, expires_s);
    return true;
}

static bool check_vm(const struct vt_cli *cli, const char *vm, GError **error)
{
    return !vt_cli_is_file(vm) ||
           vt_cli_fail_usage(cli, error, "%s names a file, not a VM; a QMP socket is qmp:PATH", vm);
}

static bool add(const struct vt_cli *cli, const struct options *options, GError **error)
{
    g_autoptr(json_object) request = vt_message_new("op", "watch");

    vt_json_text(request, "vm", cli->arguments[1]);
    if (!check_vm(cli, cli->arguments[1], error) || !read_options(cli, options, request, error))
        return false;

    g_autoptr(vt_client) client = vt_client_ask(g_steal_pointer(&request), cli->uri, error);
    g_autoptr(json_object) reply = await_reply(client, error);
    json_object *watch = vt_json_get(reply, "watch", json_type_object);

    if (!reply)
        g_prefix_error(error, "cannot watch %s: ", cli->arguments[1]);
    else if (cli->json)
        vt_json_print(json_object_get(watch));
    else
        print_added(watch);
    return reply;
}

bool vt_command_watch(struct vt_cli *cli, GError **error)
{
    static const char *const actions[] = {[LIST] = "list", [ADD] = "add", [REMOVE] = "rm", NULL};
    __attribute__((cleanup(options_clear))) struct options options = {0};
    const GOptionEntry entries[] = {
        VT_OPTION("when", 0, &options.when, "TRIGGER",
                  "Store the ring on 'wait > 5ms', 'exits > 50000/s', panic, 'wall(FUNCTION) > "
                  "10ms', 'chain(a, b)' or 'drift > 20%'"),
        VT_OPTION("max", 0, &options.max, "N", "End after so many captures (10); 0 for no limit"),
        VT_OPTION("cooldown", 0, &options.cooldown, "DURATION", "Rest after each capture (1m)"),
        VT_OPTION("expires", 0, &options.expires, "DURATION|DATE", "End then"),
        VT_OPTION("window", 0, &options.window, "DURATION", "Of wall, chain and drift (1s)"),
        VT_OPTION("scope", 0, &options.scope, "all|kernel|user|host",
                  "What to record; host needs no PT"),
        VT_OPTION("buffer", 0, &options.buffer, "auto|SIZE", "The ring of each vCPU"),
        VT_OPTION("reason", 0, &options.reason, "TEXT", "Why; it is stored in its captures"),
        {0}};
    unsigned action = LIST;

    if (!vt_cli_parse(cli, entries, error) ||
        !vt_parse_choice("the action", cli->arguments[0], actions, &action, error))
        return false;
    if ((cli->n_arguments == 2) != (action != LIST))
        return vt_cli_fail_usage(cli, error, "%s",
                                 action == LIST  ? "list takes no argument"
                                 : action == ADD ? "say which VM to watch"
                                                 : "say which watch to remove, or of which VM");
    for (const GOptionEntry *entry = entries; action != ADD && entry->long_name; entry++)
        if (*(char **)entry->arg_data)
            return vt_cli_fail_usage(cli, error, "--%s goes only with add", entry->long_name);
    return action == ADD    ? add(cli, &options, error)
           : action == LIST ? list(cli, error)
                            : remove_watch(cli, error);
}

bool vt_command_snapshot(struct vt_cli *cli, GError **error)
{
    g_autofree char *output = NULL, *reason = NULL;
    const GOptionEntry entries[] = {
        VT_OPTION("output", 'o', &output, "FILE", "The capture (VM-TIMESTAMP.vtrace)"),
        VT_OPTION("reason", 0, &reason, "TEXT", "Why; it is stored in the capture"),
        {0}};

    if (!vt_cli_parse(cli, entries, error) || !check_vm(cli, cli->arguments[0], error))
        return false;

    json_object *request = vt_message_new("op", "snapshot");

    vt_json_text(request, "vm", cli->arguments[0]);
    vt_json_text(request, "reason", reason);

    g_autoptr(vt_client) client = vt_client_ask(request, cli->uri, error);
    g_autoptr(json_object) reply = await_reply(client, error);
    json_object *entry = vt_json_get(reply, "capture", json_type_object);

    if (!reply) {
        g_prefix_error(error, "cannot take a snapshot of %s: ", cli->arguments[0]);
        return false;
    }

    g_autofree char *path = vt_record_path(output, vt_json_get_text(entry, "vm") ?: "vm");

    vt_json_number(entry, "reach_ns", vt_json_get_number(entry, "window_ns"));
    fprintf(stderr, "It reaches back %s. Stored as @%s.\n", duration_of(entry, "reach_ns").text,
            vt_json_get_text(entry, "id"));
    if (!vt_client_save(client, entry, path, error))
        return false;
    vt_cli_print_capture(cli, path, entry, NULL);
    return true;
}
