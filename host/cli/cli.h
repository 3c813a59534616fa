#pragma once

/* What the commands share. A command parses its arguments, calls a library and prints. */

#include "decoder/capture/writer.h"
#include "host/cli/values.h"

#include <json.h>
#include <stdio.h>

struct vt_command;

struct vt_cli {
    const struct vt_command *command;
    char **arguments; /* after parsing, those that are not options */
    unsigned n_arguments;
    gboolean json;
    char *uri;
    GOptionContext *context;
};

struct vt_command {
    const char *name, *usage, *summary;
    unsigned min_arguments, max_arguments;
    bool (*run)(struct vt_cli *cli, GError **error);
};

bool vt_command_agent(struct vt_cli *cli, GError **error);
bool vt_command_doctor(struct vt_cli *cli, GError **error);
bool vt_command_dump(struct vt_cli *cli, GError **error);
bool vt_command_export(struct vt_cli *cli, GError **error);
bool vt_command_functions(struct vt_cli *cli, GError **error);
bool vt_command_import(struct vt_cli *cli, GError **error);
bool vt_command_list(struct vt_cli *cli, GError **error);
bool vt_command_record(struct vt_cli *cli, GError **error);
bool vt_command_report(struct vt_cli *cli, GError **error);

/* Values are taken as bytes, whatever the locale. The caller frees them. */
#define VT_OPTION(name, letter, target, value, help)                \
    {                                                               \
        name, letter, 0, G_OPTION_ARG_FILENAME, target, help, value \
    }
#define VT_FLAG(name, target, help)                       \
    {                                                     \
        name, 0, 0, G_OPTION_ARG_NONE, target, help, NULL \
    }

/* Parses these options, any that were added to `cli->context`, --json and -c. Exits on --help. */
bool vt_cli_parse(struct vt_cli *cli, const GOptionEntry *entries, GError **error);

/* A usage error that points to the command's help. Returns false. */
bool vt_cli_fail_usage(const struct vt_cli *cli, GError **error, const char *format, ...)
    G_GNUC_PRINTF(3, 4);

/* Whether an argument names a file, as opposed to a VM. */
bool vt_cli_is_file(const char *argument);

/* Says who made a capture, commits it, shows its warnings and prints its name. */
bool vt_cli_finish_capture(const struct vt_cli *cli, const char *path, struct vt_writer *writer,
                           struct vt_capture_info *info, GError **error);

void vt_cli_warn(const char *text);

/* Each adds a member; a NULL text is null. */
void vt_json_text(json_object *object, const char *key, const char *text);
void vt_json_number(json_object *object, const char *key, uint64_t value);
void vt_json_number_if(json_object *object, const char *key, bool known, int64_t value);
void vt_json_bool(json_object *object, const char *key, bool value);
void vt_json_hex(json_object *object, const char *key, uint64_t value);
json_object *vt_json_array(json_object *object, const char *key);

/* Appends a new object to an array. */
json_object *vt_json_item(json_object *array);

/* Prints it on one line, and drops it. */
void vt_json_print(json_object *object);

/* For an object that is too large to hold: prints its first members, and drops them. Lists follow,
 * item by item. The caller closes each list, and the object. */
void vt_json_print_open(json_object *object);
void vt_json_open_list(const char *key);
void vt_json_print_item(json_object *item, size_t index);

void vt_json_describe_capture(json_object *object, const struct vt_capture_info *info,
                              GPtrArray *warnings);
