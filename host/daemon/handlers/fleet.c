#include "host/daemon/fleet/roster.h"
#include "host/daemon/fleet/tickets.h"
#include "host/daemon/handlers/captures.h"
#include "host/daemon/handlers/handlers.h"
#include "host/daemon/handlers/pending.h"
#include "host/fleet/labels.h"

#define ONLY_ONCE "\nA request traces a VM only once, so make a new one."

/* Only these options pass, so the fleet cannot go over a budget. */
static bool begin(struct vt_connection *client, json_object *request, GError **error)
{
    static const char *const keys[] = {"vm",     "window_ns",       "scope",
                                       "reason", "deadline_unix_s", "surroundings"};
    struct vt_daemon *daemon = client->daemon;
    g_autoptr(json_object) asked = vt_message_new("op", "record");
    struct vt_subject subject;
    bool is_here = vt_inventory_lookup(daemon->inventory, client->spec, &subject) &&
                   g_str_equal(client->spec, vt_subject_key(&subject));

    for (size_t i = 0; i < G_N_ELEMENTS(keys); i++)
        vt_json_copy(asked, keys[i], request);
    vt_json_text(asked, "method", vt_method_names[VT_METHOD_AUTO]);
    vt_json_number(asked, "rate_hz", vt_request_rate_for(vt_json_get_number(request, "window_ns")));
    if (time(NULL) > vt_json_get_number(request, "deadline_unix_s"))
        return vt_fail(error, VT_EXIT_REFUSED,
                       "the request had expired when the host came to it.\nMake a new one, or "
                       "check the host's clock.");
    if (!is_here && !vt_inventory_is_settled(daemon->inventory)) {
        vt_connection_answer_retry(client);
        return true;
    }
    if (!is_here)
        return vt_fail(error, VT_EXIT_REFUSED,
                       "that VM is not on this host.\nIf it has moved, make a new request.");
    if (!vt_json_get_flag(request, "snapshot"))
        return vt_handle_record(client, asked, error);
    return vt_ticket_spend(daemon, client->caller, client->spec, "", error) &&
           vt_handle_snapshot(client, asked, error);
}

/* The audit log has had the first answer. */
static void answer_again(struct vt_connection *client, const struct vt_ticket *ticket)
{
    g_autoptr(GError) lost = NULL;

    if (!ticket->error && vt_store_find(client->daemon->store, ticket->capture_id)) {
        vt_captures_hand_over(client, ticket->capture_id);
        return;
    }
    vt_fail(&lost, VT_EXIT_FAILED,
            ticket->is_closed
                ? "the host has traced it, but the capture has been removed." ONLY_ONCE
                : "the host's daemon was killed in mid-window, so the recording was "
                  "interrupted and there is no capture." ONLY_ONCE);
    vt_connection_fail(client, ticket->error ?: lost);
}

static bool trace(struct vt_connection *client, json_object *request, GError **error)
{
    const struct vt_daemon *daemon = client->daemon;
    g_auto(vt_ticket) ticket = {0};

    if (vt_pending_rejoin(client))
        return true;
    vt_ticket_drop_namesake(daemon, client->caller, client->spec,
                            vt_json_get_number(request, "deadline_unix_s"));
    if (!vt_ticket_read(daemon, client->caller, client->spec, &ticket, error))
        return false;
    if (ticket.capture_id) {
        answer_again(client, &ticket);
        return true;
    }
    if (begin(client, request, error))
        return true;
    vt_ticket_close(daemon, client->caller, client->spec, NULL, *error);
    return false;
}

static bool fetch(struct vt_connection *client, GError **error)
{
    g_auto(vt_ticket) ticket = {0};

    if (!vt_ticket_read(client->daemon, client->caller, client->spec, &ticket, error))
        return false;
    if (!ticket.capture_id || (ticket.error && ticket.error->code != VT_EXIT_FAILED))
        return vt_fail(error, VT_EXIT_REFUSED,
                       "that request has not traced that VM here.\nSee 'virt-trace fleet status'.");
    if (vt_pending_has(client))
        return vt_fail(error, VT_EXIT_FAILED,
                       "the host is still tracing it.\nTry again in a moment.");
    answer_again(client, &ticket);
    return true;
}

bool vt_handle_fleet(struct vt_connection *client, json_object *request, GError **error)
{
    const char *op = vt_json_get_text(request, "op"), *id = vt_json_get_text(request, "request");
    bool traces = !g_strcmp0(op, "trace");

    if (!g_strcmp0(op, "roster")) {
        json_object *roster = vt_roster_build(client->daemon, client->caller);

        vt_json_bool(roster, "is_known", vt_inventory_is_settled(client->daemon->inventory));
        vt_connection_answer(client, roster, -1);
        return true;
    }
    if (!client->spec || !vt_fleet_is_name(id) || (!traces && g_strcmp0(op, "fetch") != 0))
        return vt_fail(error, VT_EXIT_REFUSED,
                       "the fleet cannot ask that.\nName a request and a VM.");
    vt_caller_act_for(client->caller, id, vt_json_get_text(request, "user"));
    return traces ? trace(client, request, error) : fetch(client, error);
}
