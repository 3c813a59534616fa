#include "host/cli/cli.h"

#include "decoder/text.h"
#include "host/service/client.h"
#include "hv/vm/provider.h"

#include <sys/stat.h>
#include <unistd.h>

bool vt_cli_run(struct vt_cli *cli, const struct vt_command *command, GError **error)
{
    g_autofree char *name = g_strconcat("virt-trace ", command->name, NULL);
    g_autoptr(GOptionContext) context = g_option_context_new(command->usage);

    cli->command = command;
    cli->context = context;
    g_set_prgname(name);
    g_option_context_set_summary(context, command->summary);
    return command->run(cli, error);
}

bool vt_cli_fail_usage(const struct vt_cli *cli, GError **error, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    g_autofree char *cause = g_strdup_vprintf(format, args);
    va_end(args);

    return vt_fail(error, VT_EXIT_USAGE, "%s.\nUsage: virt-trace %s %s (see --help)", cause,
                   cli->command->name, cli->command->usage);
}

bool vt_cli_parse(struct vt_cli *cli, const GOptionEntry *entries, GError **error)
{
    const GOptionEntry common[] = {
        VT_FLAG("json", &cli->json, "Print JSON"),
        VT_OPTION("connect", 'c', &cli->uri, "URI", "libvirt's local URI (qemu:///system)"),
        VT_OPTION("config", 0, &cli->config_path, "FILE", "Instead of those in " VT_CONFIG_FOLDER),
        {0},
    };
    g_autoptr(GError) failure = NULL;

    if (entries)
        g_option_context_add_main_entries(cli->context, entries, NULL);
    g_option_context_add_main_entries(cli->context, common, NULL);
    if (!g_option_context_parse_strv(cli->context, &cli->arguments, &failure)) {
        failure->message[0] = g_ascii_tolower(failure->message[0]);
        return vt_cli_fail_usage(cli, error, "%s", failure->message);
    }

    /* Drop the command's name, and a "--" that GLib has left. */
    char **kept = cli->arguments;

    for (char **word = cli->arguments; *word; word++) {
        if (word == cli->arguments || g_str_equal(*word, "--"))
            g_free(*word);
        else
            *kept++ = *word;
    }
    *kept = NULL;
    cli->n_arguments = kept - cli->arguments;
    if (cli->n_arguments < cli->command->min_arguments)
        return vt_cli_fail_usage(cli, error, "an argument is missing");
    if (cli->n_arguments > cli->command->max_arguments)
        return vt_cli_fail_usage(cli, error, "'%s' is one argument too many",
                                 cli->arguments[cli->command->max_arguments]);
    return true;
}

bool vt_cli_is_file(const char *argument)
{
    return !vt_spec_has_prefix(argument) &&
           (strchr(argument, '/') || g_str_has_suffix(argument, ".vtrace"));
}

void vt_cli_warn(const char *text)
{
    fprintf(stderr, "virt-trace: warning: %s\n", text);
}

bool vt_cli_is_same_file(const char *a, const char *b)
{
    struct stat one, other;

    return !stat(a, &one) && !stat(b, &other) && one.st_dev == other.st_dev &&
           one.st_ino == other.st_ino;
}

bool vt_cli_read_config(struct vt_cli *cli, GError **error)
{
    cli->config = vt_config_read(cli->config_path, error);
    for (unsigned i = 0; cli->config && i < cli->config->warnings->len; i++)
        vt_cli_warn(cli->config->warnings->pdata[i]);
    return cli->config;
}

void vt_cli_observe(const struct vt_cli *cli, const GPtrArray *vms)
{
    g_autoptr(GError) error = NULL;

    if (!vt_policy_observe(cli->config, vms, &error) && !geteuid()) {
        g_autofree char *line = vt_printable_line(error->message);

        vt_cli_warn(line);
    }
}

bool vt_cli_find_daemon(const struct vt_cli *cli, bool *runs, GError **error)
{
    *runs = vt_daemon_is_running();
    return !*runs || !cli->config_path ||
           vt_fail(error, VT_EXIT_REFUSED,
                   "the daemon runs, and its configuration rules.\nLeave out --config, or stop "
                   "virt-traced.");
}

bool vt_cli_commit(struct vt_writer *writer, struct vt_capture_info *info, json_object *description,
                   GError **error)
{
    g_autoptr(vt_caller) caller = vt_caller_of_self();

    info->user = g_strdup(vt_caller_name(caller));
    if (!vt_writer_commit(writer, info, error))
        return false;
    vt_json_describe_capture(description, info, vt_writer_warnings(writer));
    return true;
}

void vt_cli_print_capture(const struct vt_cli *cli, const char *path, json_object *description,
                          const char *shown)
{
    json_object *warning;

    for (size_t i = 0; (warning = vt_json_get_item(description, "warnings", i)); i++)
        if (g_strcmp0(json_object_get_string(warning), shown) != 0)
            vt_cli_warn(json_object_get_string(warning));
    if (!cli->json) {
        if (vt_json_get_text(description, "no_flow")) {
            g_autofree char *why = vt_printable(vt_json_get_text(description, "no_flow"));

            fprintf(stderr, "The capture has %s: %s\n",
                    vt_json_get_number(description, "rate_hz") ? "samples, and no flow" : "no flow",
                    why);
        }
        puts(path);
        return;
    }

    json_object *result = json_object_new_object();

    vt_json_text(result, "path", path);
    vt_json_merge(result, description);
    vt_json_print(result);
}
