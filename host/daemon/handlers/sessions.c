#include "host/daemon/handlers/handlers.h"
#include "host/daemon/handlers/pending.h"
#include "host/daemon/visibility.h"
#include "host/recording/lock.h"
#include "host/service/wire.h"

/* Takes over the event. */
static void tell(const struct vt_pending *pending, json_object *event)
{
    vt_json_text(event, "vm", pending->session->job.subject->name);
    if (pending->client)
        vt_connection_tell(pending->client, event);
    else
        json_object_put(event);
}

static void on_queued(void *pending, G_GNUC_UNUSED const struct vt_session *session)
{
    tell(pending, vt_message_new("event", "queued"));
}

static void on_opened(void *pending, G_GNUC_UNUSED const struct vt_session *session)
{
    tell(pending, vt_message_new("event", "opened"));
}

static void on_warned(void *pending, G_GNUC_UNUSED const struct vt_session *session,
                      const char *warning)
{
    json_object *event = vt_message_new("event", "warning");

    vt_json_text(event, "text", warning);
    tell(pending, event);
}

static void on_closed(void *pending, const struct vt_session *session,
                      const struct vt_runner_report *report)
{
    json_object *event = vt_message_new("event", "closed");

    vt_json_number(event, "window_ns", report->window_ns);
    vt_json_text(event, "ended_early", report->ended);
    vt_json_number(event, "raw_bytes", report->raw_bytes);
    vt_json_text(event, "mode", report->mode ? vt_mode_names[report->mode] : NULL);
    vt_json_text(event, "scope", vt_scope_names[session->job.request.scope]);
    tell(pending, event);
}

static void on_ended(void *pending, const struct vt_session *session)
{
    const struct vt_job *job = &session->job;

    vt_pending_finish(pending, job->error ? NULL : job->reservation->id, job->error);
}

static int64_t start_within_ns(json_object *request)
{
    int64_t deadline_s = vt_json_get_number(request, "deadline_unix_s");

    return deadline_s ? CLAMP(deadline_s - time(NULL) + 1, 1, G_MAXINT32) * VT_SECOND_NS : 0;
}

bool vt_handle_record(struct vt_connection *client, json_object *asked, GError **error)
{
    static const struct vt_session_listener listener = {on_queued, on_opened, on_closed, on_ended,
                                                        on_warned};
    struct vt_daemon *daemon = client->daemon;
    const char *vm = vt_json_get_text(asked, "vm");
    struct vt_request request;
    struct vt_subject guess;

    if (!vm || strlen(vm) > VT_MAX_SPEC_BYTES)
        return vt_fail(error, VT_EXIT_USAGE, "the request names no VM.\nSee 'virt-trace list'.");
    if (!vt_request_from_json(&request, asked, error))
        return false;

    G_GNUC_UNUSED g_autoptr(GArray) vcpus = (GArray *)request.vcpus;
    g_autofree char *address = vt_inventory_resolve(daemon->inventory, vm, client->caller, error);

    if (!address)
        return false;
    vt_inventory_lookup(daemon->inventory, address, &guess);

    struct vt_pending *pending = vt_pending_new(client);
    struct vt_session_setup setup = {.operation = g_intern_string(vt_audit_operation_of(asked)),
                                     .name = vt_json_get_text(asked, "name"),
                                     .caller = client->caller,
                                     .address = address,
                                     .guess = &guess,
                                     .request = &request,
                                     .start_within_ns = start_within_ns(asked),
                                     .listener = &listener,
                                     .context = pending};

    pending->session = vt_session_submit(&daemon->scheduler, &setup, error);
    if (!pending->session) {
        vt_pending_free(pending);
        return false;
    }
    vt_pending_accept(pending);
    return true;
}

/* A word that the inventory does not know may yet be that of a hidden VM. */
static bool is_hidden(const struct vt_connection *client, const struct vt_job *job)
{
    const struct vt_daemon *daemon = client->daemon;

    if (!job->found && !vt_inventory_find(daemon->inventory, job->subject) &&
        job->caller->uid != client->caller->uid)
        return !vt_caller_is_root(client->caller);
    return vt_visibility_hides(daemon, job->subject, client->caller);
}

bool vt_handle_sessions(struct vt_connection *client, G_GNUC_UNUSED json_object *request,
                        G_GNUC_UNUSED GError **error)
{
    const struct vt_scheduler *scheduler = &client->daemon->scheduler;
    json_object *reply = json_object_new_object(), *list = vt_json_array(reply, "sessions");

    for (unsigned i = 0; i < scheduler->jobs->len; i++) {
        const struct vt_session *session = vt_session_of(vt_scheduler_job(scheduler, i));

        if (!session || is_hidden(client, &session->job))
            continue;

        struct vt_operation operation = vt_job_operation(&session->job);
        g_autoptr(json_object) record = vt_operation_record(&operation);
        json_object *item = vt_json_item(list);

        vt_json_text(item, "name", session->name);
        vt_json_text(item, "state", vt_session_state(session));
        vt_json_number(item, "made_unix_s", session->made_unix_s);
        vt_json_merge(item, record);
        json_object_object_del(item, "session");
    }
    vt_json_bool(reply, "paused", !vt_check_not_paused(NULL));
    vt_connection_answer(client, reply, -1);
    return true;
}

bool vt_handle_stop(struct vt_connection *client, json_object *request, GError **error)
{
    struct vt_session *session =
        vt_session_find(&client->daemon->scheduler, vt_json_get_text(request, "name"));

    if (!session)
        return vt_fail(error, VT_EXIT_FAILED,
                       "there is no such session.\nSee 'virt-trace sessions list'.");
    if (client->caller->uid && client->caller->uid != session->job.caller->uid)
        return vt_fail(error, VT_EXIT_REFUSED, "that session is %s's.\nAsk its owner, or root.",
                       session->job.caller->user);
    vt_session_stop(session);
    vt_connection_answer(client, NULL, -1);
    return true;
}
