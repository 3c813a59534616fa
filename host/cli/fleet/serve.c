#include "host/cli/fleet/fleet.h"

#include "decoder/file.h"
#include "decoder/text.h"
#include "host/cli/record/record.h"
#include "host/fleet/serve/webhook.h"

#include <poll.h>

#define USUAL_PORT "9478"
#define MIN_TOKEN_BYTES 16
#define CHECK_MS 1000

struct options {
    char *listen, *token_file, *cooldown, *window, *deadline, *scope, *max;
    char **maps;
};

static void options_clear(struct options *options)
{
    char *all[] = {options->listen,   options->token_file, options->cooldown, options->window,
                   options->deadline, options->scope,      options->max};

    for (size_t i = 0; i < G_N_ELEMENTS(all); i++)
        g_free(all[i]);
    g_strfreev(options->maps);
}

static void log_line(json_object *outcome, const char *refusal)
{
    g_autofree char *safe = vt_printable_line(outcome ? vt_json_string(outcome) : refusal);

    fprintf(stderr, "%s: %s\n", outcome ? "alert" : "refused", safe);
}

static bool read_maps(json_object *labels, char **maps, GError **error)
{
    static const char *const usual[] = {"vm", "domain=vm", "uuid", "app", "service", NULL};

    for (const char *const *map = maps ? (const char *const *)maps : usual; *map; map++) {
        g_auto(GStrv) names = g_strsplit(*map, "=", 2);

        if (!*names || !**names || !vt_label_is_name(names[1] ?: names[0]))
            return vt_fail(
                error, VT_EXIT_USAGE,
                "--map cannot be '%s'.\nWrite an alert's label, or ALERT_LABEL=VM_LABEL.", *map);
        vt_json_text(labels, names[0], names[1] ?: names[0]);
    }
    return true;
}

/* What is wrong with it must show now, and not when an alert fires. */
static bool read_base(json_object *base, const struct options *options, GError **error)
{
    vt_json_text(base, "selector", "*");
    vt_json_text(base, "window", options->window ?: "1s");
    vt_json_text(base, "max", options->max ?: "100");
    vt_json_text(base, "deadline", options->deadline);
    vt_json_text(base, "scope", options->scope);

    g_autoptr(vt_document) document = vt_document_read(base, false, error);

    return document;
}

static char *read_token(const struct vt_cli *cli, const char *path, GError **error)
{
    g_autofree char *token = path ? vt_file_read(path, VT_MAX_SECRET_BYTES, NULL, error) : NULL;

    if (!path)
        vt_cli_fail_usage(cli, error, "--token-file is missing");
    else if (token && strlen(g_strstrip(token)) < MIN_TOKEN_BYTES)
        vt_fail(
            error, VT_EXIT_USAGE,
            "the token has fewer than %d characters.\nMake one: head -c 24 /dev/urandom | base64",
            MIN_TOKEN_BYTES);
    return *error ? NULL : g_steal_pointer(&token);
}

static bool serve(const struct vt_cli *cli, struct vt_webhook *webhook, const char *listen,
                  GError **error)
{
    struct sockaddr_storage address;

    if (!vt_parse_listener("--listen", listen, &address, error))
        return false;

    struct pollfd signals = {vt_record_take_over_signals(), POLLIN, 0};
    g_autoptr(vt_bus) bus = webhook->bus = vt_fleet_connect(cli, error);

    if (!bus || !vt_webhook_start(webhook, &address, error))
        return false;
    fprintf(stderr, "Listening on %s%s for /record and /snapshot.\n",
            strchr(listen, ':') ? "" : "127.0.0.1:", listen);
    while (poll(&signals, 1, CHECK_MS) <= 0 && vt_bus_is_alive(bus, error))
        ;
    vt_webhook_stop(webhook);
    return !*error;
}

bool vt_fleet_serve_alerts(struct vt_cli *cli, GError **error)
{
    __attribute__((cleanup(options_clear))) struct options options = {0};
    const GOptionEntry entries[] = {
        VT_OPTION("token-file", 0, &options.token_file, "FILE",
                  "The bearer token that Alertmanager sends"),
        VT_OPTION("listen", 0, &options.listen, "[ADDRESS:]PORT",
                  "Where to listen (" USUAL_PORT ", on loopback)"),
        {"map", 0, 0, G_OPTION_ARG_FILENAME_ARRAY, &options.maps,
         "An alert's label that VMs must match; may be repeated (vm, domain=vm, uuid, app, "
         "service)",
         "LABEL[=VM_LABEL]"},
        VT_OPTION("cooldown", 0, &options.cooldown, "DURATION",
                  "Between requests for one selector (10m)"),
        VT_OPTION("for", 0, &options.window, "DURATION", "The window of a recording (1s)"),
        VT_OPTION("deadline", 0, &options.deadline, "DURATION",
                  "How long a host has to begin (2m)"),
        VT_OPTION("scope", 0, &options.scope, "SCOPE",
                  "Of a recording (the most that each host allows)"),
        VT_OPTION("max", 0, &options.max, "N", "Ignore an alert that matches more VMs (100)"),
        {0}};
    g_autoptr(json_object) labels = json_object_new_object(), base = json_object_new_object();
    struct vt_webhook webhook = {.rules = {labels, base, 0}, .log = log_line};

    if (!vt_fleet_parse(cli, entries, error) || !read_maps(labels, options.maps, error) ||
        !read_base(base, &options, error) ||
        !vt_parse_duration("--cooldown", options.cooldown ?: "10m", &webhook.rules.cooldown_ns,
                           error))
        return false;

    g_autofree char *token = read_token(cli, options.token_file, error);

    webhook.token = token;
    return token && serve(cli, &webhook, options.listen ?: USUAL_PORT, error);
}
