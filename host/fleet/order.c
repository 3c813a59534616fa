#include "host/fleet/order.h"

#define MAX_WORD_BYTES 255

/* For the clocks of two hosts. */
#define SKEW_S 600

json_object *vt_order_to_json(const struct vt_order *order)
{
    json_object *message = vt_fleet_message(), *vms = vt_json_array(message, "vms");

    for (char **vm = order->vms; *vm; vm++)
        vt_json_append_text(vms, *vm);
    vt_json_text(message, "action", order->is_skip ? "skip" : "trace");
    vt_json_text(message, "request", order->request);
    vt_json_text(message, "host", order->host);
    vt_json_number(message, "round", order->round);
    vt_json_number(message, "start_unix_ns", order->start_unix_ns);
    vt_json_number(message, "deadline_unix_ns", order->deadline_unix_ns);
    vt_json_number(message, "window_ns", order->window_ns);
    vt_json_bool(message, "snapshot", order->is_snapshot);
    vt_json_bool(message, "surroundings", order->has_surroundings);
    vt_json_text(message, "scope", order->scope);
    vt_json_text(message, "reason", order->reason);
    vt_json_text(message, "user", order->user);
    return message;
}

/* A scope that is not a text must not pass for none, which asks for the most. */
static bool read_text(json_object *message, const char *key, size_t max_bytes, char **text)
{
    *text = g_strdup(vt_json_get_text(message, key));
    return *text ? strlen(*text) <= max_bytes : !json_object_object_get(message, key);
}

static char **read_vms(json_object *message)
{
    json_object *list = vt_json_get(message, "vms", json_type_array);
    size_t count = list ? json_object_array_length(list) : 0;
    g_auto(GStrv) vms = count && count <= VT_FLEET_MAX_ORDER_VMS ? g_new0(char *, count + 1) : NULL;

    for (size_t i = 0; vms && i < count; i++) {
        json_object *item = json_object_array_get_idx(list, i);
        int length = json_object_get_string_len(item);

        if (!length || length > MAX_WORD_BYTES ||
            g_strv_contains((const char *const *)vms, json_object_get_string(item)))
            return NULL;
        vms[i] = g_strdup(json_object_get_string(item));
    }
    return g_steal_pointer(&vms);
}

static bool is_between(int64_t value, int64_t least, int64_t most)
{
    return value >= least && value <= most;
}

/* Returns the name of a field that is wrong, or NULL. */
static const char *read_fields(struct vt_order *order, json_object *message)
{
    const char *action = vt_json_get_text(message, "action");
    int64_t round = vt_json_get_number(message, "round");
    int64_t latest_ns = vt_unix_ns() + (VT_FLEET_MAX_DEADLINE_S + SKEW_S) * VT_SECOND_NS;

    order->round = round;
    order->is_skip = !g_strcmp0(action, "skip");
    order->is_snapshot = vt_json_get_flag(message, "snapshot");
    order->has_surroundings = vt_json_get_flag(message, "surroundings");
    order->start_unix_ns = vt_json_get_number(message, "start_unix_ns");
    order->deadline_unix_ns = vt_json_get_number(message, "deadline_unix_ns");
    order->window_ns = vt_json_get_number(message, "window_ns");
    order->vms = read_vms(message);
    if (!order->is_skip && g_strcmp0(action, "trace"))
        return "action";
    if (!is_between(round, 0, VT_FLEET_MAX_ROUNDS - 1))
        return "round";
    if (!is_between(order->deadline_unix_ns, 1, latest_ns))
        return "deadline_unix_ns";
    if (!is_between(order->start_unix_ns, 0, order->deadline_unix_ns))
        return "start_unix_ns";
    if (!is_between(order->window_ns, !order->is_snapshot, VT_FLEET_MAX_WINDOW_S * VT_SECOND_NS))
        return "window_ns";
    if (!read_text(message, "scope", MAX_WORD_BYTES, &order->scope))
        return "scope";
    if (!read_text(message, "reason", VT_FLEET_MAX_REASON_BYTES, &order->reason))
        return "reason";
    if (!read_text(message, "user", MAX_WORD_BYTES, &order->user))
        return "user";
    return order->vms ? NULL : "vms";
}

static char *request_of(json_object *message)
{
    const char *request = vt_json_get_text(message, "request");

    return vt_fleet_is_name(request) ? g_strdup(request) : NULL;
}

char *vt_order_guess_request(const struct vt_letter *letter)
{
    g_autofree char *text = g_strndup(letter->bytes ?: "", MIN(letter->size, VT_FLEET_MAX_BYTES));
    g_autoptr(json_object) message = vt_json_parse(text, VT_FLEET_MAX_VALUES);

    return request_of(message);
}

struct vt_order *vt_order_read(const struct vt_letter *letter, const char *host, GError **error)
{
    g_autoptr(json_object) message = vt_letter_open(letter, VT_FLEET_MAX_ORDER_BYTES, error);

    if (!message)
        return NULL;

    g_autoptr(vt_order) order = g_new0(struct vt_order, 1);

    order->request = request_of(message);
    order->host = g_strdup(host);

    const char *wrong = order->request ? read_fields(order, message) : "request";

    if (wrong)
        vt_fail(error, VT_EXIT_REFUSED,
                "the order's %s is missing, unknown or out of range.\nCheck the versions and the "
                "clocks of this host and of the sender.",
                wrong);
    else if (g_strcmp0(vt_json_get_text(message, "host"), host))
        vt_fail(error, VT_EXIT_REFUSED,
                "the order is for another host.\nFind what else publishes under vt.");
    else
        return g_steal_pointer(&order);
    return NULL;
}

void vt_order_free(struct vt_order *order)
{
    g_free(order->request);
    g_free(order->host);
    g_strfreev(order->vms);
    g_free(order->scope);
    g_free(order->reason);
    g_free(order->user);
    g_free(order);
}
