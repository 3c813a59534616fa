#pragma once

/* What the commands share. A command parses its arguments, calls a library and prints. */

#include "decoder/capture/writer.h"
#include "host/cli/json.h"
#include "host/policy/policy.h"
#include "host/values.h"

#include <stdio.h>

struct vt_command;

struct vt_cli {
    const struct vt_command *command;
    char **arguments; /* after parsing, those that are not options */
    unsigned n_arguments;
    gboolean json;
    char *uri, *config_path;
    struct vt_config *config; /* NULL until it is read */
    GOptionContext *context;
};

struct vt_command {
    const char *name, *usage, *summary;
    unsigned min_arguments, max_arguments;
    bool (*run)(struct vt_cli *cli, GError **error);
};

bool vt_command_agent(struct vt_cli *cli, GError **error);
bool vt_command_audit(struct vt_cli *cli, GError **error);
bool vt_command_budget(struct vt_cli *cli, GError **error);
bool vt_command_captures(struct vt_cli *cli, GError **error);
bool vt_command_config(struct vt_cli *cli, GError **error);
bool vt_command_diff(struct vt_cli *cli, GError **error);
bool vt_command_doctor(struct vt_cli *cli, GError **error);
bool vt_command_dump(struct vt_cli *cli, GError **error);
bool vt_command_export(struct vt_cli *cli, GError **error);
bool vt_command_fleet(struct vt_cli *cli, GError **error);
bool vt_command_functions(struct vt_cli *cli, GError **error);
bool vt_command_import(struct vt_cli *cli, GError **error);
bool vt_command_list(struct vt_cli *cli, GError **error);
bool vt_command_pause(struct vt_cli *cli, GError **error);
bool vt_command_query(struct vt_cli *cli, GError **error);
bool vt_command_record(struct vt_cli *cli, GError **error);
bool vt_command_report(struct vt_cli *cli, GError **error);
bool vt_command_sessions(struct vt_cli *cli, GError **error);
bool vt_command_top(struct vt_cli *cli, GError **error);
bool vt_command_snapshot(struct vt_cli *cli, GError **error);
bool vt_command_watch(struct vt_cli *cli, GError **error);
bool vt_command_why(struct vt_cli *cli, GError **error);

/* Makes it the command, with options of its own, and runs it. */
bool vt_cli_run(struct vt_cli *cli, const struct vt_command *command, GError **error);

/* Values are taken as bytes, whatever the locale. The caller frees them. */
#define VT_OPTION(name, letter, target, value, help)                \
    {                                                               \
        name, letter, 0, G_OPTION_ARG_FILENAME, target, help, value \
    }
#define VT_FLAG(name, target, help)                       \
    {                                                     \
        name, 0, 0, G_OPTION_ARG_NONE, target, help, NULL \
    }

/* Parses these options, any that were added to `cli->context`, --json, -c and --config. Exits on
 * --help. */
bool vt_cli_parse(struct vt_cli *cli, const GOptionEntry *entries, GError **error);

/* A usage error that points to the command's help. Returns false. */
bool vt_cli_fail_usage(const struct vt_cli *cli, GError **error, const char *format, ...)
    G_GNUC_PRINTF(3, 4);

/* Whether an argument names a file, as opposed to a VM. */
bool vt_cli_is_file(const char *argument);

/* Whether both paths lead to one file that exists. */
bool vt_cli_is_same_file(const char *a, const char *b);

/* Reads the configuration, and shows its warnings. */
bool vt_cli_read_config(struct vt_cli *cli, GError **error);

/* vt_policy_observe(), with a warning if it fails for root. */
void vt_cli_observe(const struct vt_cli *cli, const GPtrArray *vms);

/* Whether the daemon runs, whose configuration then rules: --config is refused. */
bool vt_cli_find_daemon(const struct vt_cli *cli, bool *runs, GError **error);

/* Says who made a capture, commits it, and describes it. */
bool vt_cli_commit(struct vt_writer *writer, struct vt_capture_info *info, json_object *description,
                   GError **error);

/* Shows its warnings, but for one that has been `shown`, which may be NULL; and prints its name. */
void vt_cli_print_capture(const struct vt_cli *cli, const char *path, json_object *description,
                          const char *shown);

void vt_cli_warn(const char *text);
