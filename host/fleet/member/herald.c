#include "host/fleet/member/private.h"

/* Well before the stream forgets them. */
#define RELABEL_US ((int64_t)VT_FLEET_DAY_S / 2 * G_USEC_PER_SEC)

void vt_herald_forget(struct vt_herald *herald)
{
    g_clear_pointer(&herald->said, g_free);
    g_clear_pointer(&herald->labels, g_hash_table_unref);
}

static void post_labels(struct vt_herald *herald, const struct vt_inbox *inbox, json_object *labels)
{
    if (!labels)
        return;
    json_object_object_foreach (labels, name, value) {
        char *subject = vt_label_subject(name, json_object_get_string(value), inbox->host);

        if (g_hash_table_add(herald->labels, subject))
            vt_bus_post(inbox->bus, vt_fleet_message(), "%s", subject);
    }
}

/* A label is never taken back: one that is stale only has a roster read in vain. */
bool vt_herald_announce(struct vt_herald *herald, struct vt_member *member, json_object *roster,
                        GError **error)
{
    const struct vt_inbox *inbox = &member->inbox;
    int64_t now_us = g_get_monotonic_time();
    g_autoptr(json_object) message = vt_fleet_message();
    json_object *vm;

    vt_json_text(message, "version", VT_VERSION);
    vt_json_merge(message, roster);
    if (!g_strcmp0(herald->said, vt_json_string(message)) &&
        now_us - herald->said_us < VT_FLEET_HEARTBEAT_S * G_USEC_PER_SEC)
        return true;
    if (now_us - herald->labelled_us > RELABEL_US)
        vt_herald_forget(herald);
    if (!herald->labels) {
        herald->labels = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
        herald->labelled_us = now_us;
    }
    for (size_t i = 0; (vm = vt_json_get_item(roster, "vms", i)); i++)
        post_labels(herald, inbox, vt_json_get(vm, "labels", json_type_object));
    g_free(herald->said);
    herald->said = g_strdup(vt_json_string(message));
    herald->said_us = now_us;
    if (vt_bus_settle(inbox->bus, error) &&
        vt_bus_store(inbox->bus, g_steal_pointer(&message), error, "vt.host.%s", inbox->host))
        return true;
    vt_herald_forget(herald);
    return false;
}
