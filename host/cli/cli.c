#include "host/cli/cli.h"

#include <inttypes.h>
#include <unistd.h>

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
    return !g_str_has_prefix(argument, "qmp:") &&
           (strchr(argument, '/') || g_str_has_suffix(argument, ".vtrace"));
}

void vt_cli_warn(const char *text)
{
    fprintf(stderr, "virt-trace: warning: %s\n", text);
}

bool vt_cli_finish_capture(const struct vt_cli *cli, const char *path, struct vt_writer *writer,
                           struct vt_capture_info *info, GError **error)
{
    const char *behind_sudo = getuid() ? NULL : g_getenv("SUDO_USER");
    GPtrArray *warnings = vt_writer_warnings(writer);

    info->user = g_strdup(behind_sudo ?: g_get_user_name());
    info->host = g_strdup(g_get_host_name());
    info->version = g_strdup(VT_VERSION);
    if (!vt_writer_commit(writer, info, error))
        return false;
    for (unsigned i = 0; i < warnings->len; i++)
        vt_cli_warn(warnings->pdata[i]);
    if (!cli->json) {
        puts(path);
        return true;
    }

    json_object *result = json_object_new_object();

    vt_json_text(result, "path", path);
    vt_json_describe_capture(result, info, warnings);
    vt_json_print(result);
    return true;
}

void vt_json_text(json_object *object, const char *key, const char *text)
{
    g_autofree char *valid = text ? g_utf8_make_valid(text, -1) : NULL;

    json_object_object_add(object, key, valid ? json_object_new_string(valid) : NULL);
}

void vt_json_number(json_object *object, const char *key, uint64_t value)
{
    json_object_object_add(object, key, json_object_new_uint64(value));
}

void vt_json_number_if(json_object *object, const char *key, bool known, int64_t value)
{
    json_object_object_add(object, key, known ? json_object_new_int64(value) : NULL);
}

void vt_json_bool(json_object *object, const char *key, bool value)
{
    json_object_object_add(object, key, json_object_new_boolean(value));
}

void vt_json_hex(json_object *object, const char *key, uint64_t value)
{
    g_autofree char *text = g_strdup_printf("0x%" PRIx64, value);

    vt_json_text(object, key, text);
}

json_object *vt_json_array(json_object *object, const char *key)
{
    json_object *array = json_object_new_array();

    json_object_object_add(object, key, array);
    return array;
}

json_object *vt_json_item(json_object *array)
{
    json_object *item = json_object_new_object();

    json_object_array_add(array, item);
    return item;
}

static const char *to_text(json_object *object)
{
    return json_object_to_json_string_ext(object,
                                          JSON_C_TO_STRING_PLAIN | JSON_C_TO_STRING_NOSLASHESCAPE);
}

void vt_json_print(json_object *object)
{
    puts(to_text(object));
    json_object_put(object);
}

void vt_json_print_open(json_object *object)
{
    const char *text = to_text(object);

    fwrite(text, 1, strlen(text) - 1, stdout);
    json_object_put(object);
}

void vt_json_open_list(const char *key)
{
    printf(",\"%s\":[", key);
}

void vt_json_print_item(json_object *item, size_t index)
{
    if (index)
        putchar(',');
    fputs(to_text(item), stdout);
    json_object_put(item);
}

void vt_json_describe_capture(json_object *object, const struct vt_capture_info *info,
                              GPtrArray *warnings)
{
    vt_json_text(object, "vm", info->vm_name);
    vt_json_text(object, "uuid", info->vm_uuid);
    vt_json_text(object, "host", info->host);
    vt_json_text(object, "user", info->user);
    vt_json_text(object, "reason", info->reason);
    vt_json_text(object, "scope", info->scope);
    vt_json_text(object, "mode", info->mode);
    vt_json_text(object, "only_function", info->only_function);
    vt_json_text(object, "ended_early", info->ended);
    vt_json_number_if(object, "start_unix_ns", info->begin_unix_ns, info->begin_unix_ns);
    vt_json_number_if(object, "window_ns", info->tsc_hz && info->end_tsc,
                      vt_capture_time_ns(info, info->end_tsc));
    vt_json_number_if(object, "raw_bytes", info->raw_bytes, info->raw_bytes);

    json_object *list = vt_json_array(object, "warnings");

    for (unsigned i = 0; i < warnings->len; i++)
        json_object_array_add(list, json_object_new_string(warnings->pdata[i]));
}
