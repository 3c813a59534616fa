#include "host/cli/record/record.h"

#include "host/service/client.h"
#include "host/service/wire.h"

#include <sys/signalfd.h>
#include <unistd.h>

static void show(const struct vt_request *request, json_object *event, struct vt_recorded *recorded)
{
    const char *what = vt_json_get_text(event, "event");

    if (!g_strcmp0(what, "queued"))
        vt_record_say_queued();
    else if (!g_strcmp0(what, "opened"))
        vt_record_say_opened(vt_json_get_text(event, "vm") ?: "", request->window_ns);
    else if (!g_strcmp0(what, "warning"))
        vt_record_say_warning(recorded, vt_json_get_text(event, "text") ?: "");
    else if (!g_strcmp0(what, "closed"))
        vt_record_say_closed(vt_json_get_text(event, "ended_early"),
                             vt_json_get_text(event, "mode"),
                             vt_json_get_number(event, "raw_bytes"));
}

/* A signal ends the window, and a later one our waiting. */
static json_object *follow(vt_client *client, const struct vt_request *request,
                           struct vt_recorded *recorded, GError **error)
{
    g_autoptr(json_object) reply = vt_client_next(client, false, -1, error);
    int signals = reply ? vt_record_take_over_signals() : -1;
    int64_t signalled_us = 0;
    struct signalfd_siginfo signal;

    while (!*error && !vt_json_get_flag(reply, "done")) {
        json_object_put(reply);
        reply = vt_client_next(client, true, signals, error);
        show(request, reply, recorded);
        recorded->has_begun |= !g_strcmp0(vt_json_get_text(reply, "event"), "opened");
        if (reply || *error || read(signals, &signal, sizeof signal) <= 0)
            continue;
        recorded->has_begun = true;
        signalled_us = signalled_us ?: g_get_monotonic_time();
        vt_line_send(client, vt_message_new("op", "stop"), -1);
        if (g_get_monotonic_time() - signalled_us > G_USEC_PER_SEC)
            vt_fail(error, VT_EXIT_FAILED,
                    "interrupted while the daemon was at work.\nIts capture will be in 'virt-trace "
                    "captures list'.");
    }
    close(signals);
    return *error ? NULL : g_steal_pointer(&reply);
}

bool vt_record_by_daemon(const struct vt_cli *cli, const struct vt_request *request,
                         const char *name, const char *output, struct vt_recorded *recorded,
                         GError **error)
{
    json_object *asked = vt_message_new("op", "record");

    vt_json_text(asked, "vm", cli->arguments[0]);
    vt_json_text(asked, "name", name);
    vt_json_text(asked, "command", cli->command->name);
    vt_request_to_json(request, asked);

    g_autoptr(vt_client) client = vt_client_ask(asked, cli->uri, error);
    g_autoptr(json_object) reply = client ? follow(client, request, recorded, error) : NULL;
    json_object *entry = vt_json_get(reply, "capture", json_type_object);

    if (!reply)
        return false;

    g_autofree char *path = vt_record_path(output, vt_json_get_text(entry, "vm") ?: "vm");

    fprintf(stderr, "Stored as @%s.\n", vt_json_get_text(entry, "id"));
    if (!vt_client_save(client, entry, path, error))
        return false;
    vt_recorded_set(recorded, path, entry);
    return true;
}
