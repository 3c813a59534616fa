#include "host/watch/file.h"

#include "host/inventory/inventory.h"
#include "host/service/wire.h"
#include "host/values.h"

#include <errno.h>
#include <unistd.h>

#define FILE_VERSION 1
#define DEFAULT_MAX 10
#define DEFAULT_COOLDOWN_NS VT_MINUTE_NS
#define DEFAULT_WINDOW_NS VT_SECOND_NS

/* What a request says of a watch. */
static const struct {
    const char *key;
    json_type type;
} members[] = {
    {"vm", json_type_string},        {"when", json_type_string},
    {"scope", json_type_string},     {"reason", json_type_string},
    {"max", json_type_int},          {"window_ns", json_type_int},
    {"cooldown_ns", json_type_int},  {"expires_unix_s", json_type_int},
    {"buffer_bytes", json_type_int},
};

/* The member that is wrong, or NULL. */
static const char *find_fault(const struct vt_watch *watch, json_object *record)
{
    for (size_t i = 0; i < G_N_ELEMENTS(members); i++)
        if (json_object_object_get(record, members[i].key) &&
            !vt_json_get(record, members[i].key, members[i].type))
            return members[i].key;
    if (!watch->address || !watch->subject->name || strlen(watch->address) > VT_MAX_SPEC_BYTES)
        return "vm";
    if (watch->max < 0)
        return "max";
    if (watch->cooldown_ns < 0)
        return "cooldown";
    if (watch->request.window_ns < VT_TRIGGER_MIN_WINDOW_NS ||
        watch->request.window_ns > VT_TRIGGER_MAX_WINDOW_NS)
        return "window";
    return NULL;
}

static struct vt_watch *parse(json_object *record, const char *address, GError **error)
{
    g_autoptr(vt_watch) watch = vt_watch_new();
    struct vt_subject subject = vt_subject_of_json(record);
    const char *when = vt_json_get_text(record, "when");
    struct vt_request request;

    if ((when && !(watch->trigger = vt_trigger_parse(when, error))) ||
        !vt_request_from_json(&request, record, error))
        return NULL;
    if (request.vcpus)
        g_array_unref((GArray *)request.vcpus);
    watch->request = (struct vt_request){.window_ns = request.window_ns,
                                         .has_scope = request.has_scope,
                                         .scope = request.scope,
                                         .method = request.method,
                                         .buffer_bytes = request.buffer_bytes,
                                         .reason = g_strdup(request.reason)};
    watch->address = g_strdup(address);
    watch->max = vt_json_get_number(record, "max");
    watch->cooldown_ns = vt_json_get_number(record, "cooldown_ns");
    watch->expires_unix_s = vt_json_get_number(record, "expires_unix_s");
    vt_watch_set_subject(watch, &subject);
    if (!find_fault(watch, record))
        return g_steal_pointer(&watch);
    vt_fail(error, VT_EXIT_USAGE,
            "the watch's %s is missing or out of range.\nSee 'virt-trace watch --help'.",
            find_fault(watch, record));
    return NULL;
}

struct vt_watch *vt_watch_from_request(json_object *request, struct vt_caller *owner,
                                       GError **error)
{
    g_autoptr(json_object) record = json_object_new_object();

    vt_json_number(record, "max", DEFAULT_MAX);
    vt_json_number(record, "cooldown_ns", DEFAULT_COOLDOWN_NS);
    vt_json_number(record, "window_ns", DEFAULT_WINDOW_NS);
    for (size_t i = 0; i < G_N_ELEMENTS(members); i++)
        if (json_object_object_get(request, members[i].key))
            vt_json_copy(record, members[i].key, request);

    struct vt_watch *watch = parse(record, vt_json_get_text(request, "vm"), error);

    if (watch) {
        watch->owner = vt_caller_ref(owner);
        watch->added_unix_s = time(NULL);
    }
    return watch;
}

static struct vt_caller *read_owner(json_object *record)
{
    g_autoptr(GArray) gids = g_array_new(false, false, sizeof(gid_t));
    json_object *gid;

    while ((gid = vt_json_get_item(record, "gids", gids->len)))
        g_array_append_vals(gids, &(gid_t){json_object_get_int64(gid)}, 1);
    return vt_caller_recall(vt_json_get_number(record, "uid"), vt_json_get_text(record, "user"),
                            vt_json_get_text(record, "login"), gids);
}

static struct vt_watch *read_watch(json_object *record, int64_t last_id)
{
    g_autoptr(vt_watch) watch = parse(record, vt_json_get_text(record, "spec"), NULL);
    int64_t id = vt_json_get_number(record, "id");
    json_object *item;

    if (!watch || id <= 0 || id > last_id || !watch->request.has_scope ||
        (vt_watch_decodes(watch) && watch->request.scope == VT_SCOPE_HOST) ||
        (watch->request.method != VT_METHOD_PT && !vt_watch_takes_samples(watch)) ||
        !vt_json_get(record, "uid", json_type_int) || !vt_json_get_text(record, "user") ||
        !vt_json_get(record, "firings", json_type_array))
        return NULL;
    watch->id = id;
    watch->owner = read_owner(record);
    watch->added_unix_s = vt_json_get_number(record, "added_unix_s");
    watch->n_fired = vt_json_get_number(record, "fired");
    watch->last_fired_unix_ns = vt_json_get_number(record, "last_fired_unix_ns");
    while ((item = vt_json_get_item(record, "firings", watch->firings->len))) {
        struct vt_firing firing = {vt_json_get_number(item, "unix_s"),
                                   g_strdup(vt_json_get_text(item, "capture")),
                                   g_strdup(vt_json_get_text(item, "why"))};

        g_array_append_val(watch->firings, firing);
    }
    return g_steal_pointer(&watch);
}

static bool read_watches(json_object *file, GPtrArray *all)
{
    json_object *records = vt_json_get(file, "watches", json_type_array);

    for (size_t i = 0; records && i < json_object_array_length(records); i++) {
        struct vt_watch *watch =
            read_watch(json_object_array_get_idx(records, i), vt_json_get_number(file, "last_id"));

        if (!watch)
            return false;
        g_ptr_array_add(all, watch);
    }
    return records && vt_json_get_number(file, "version") == FILE_VERSION;
}

GPtrArray *vt_watch_file_read(const char *path, int64_t *last_id, GError **error)
{
    g_autoptr(GPtrArray) all = g_ptr_array_new_with_free_func((GDestroyNotify)vt_watch_free);

    if (access(path, F_OK) && errno == ENOENT)
        return g_steal_pointer(&all);

    g_autoptr(json_object) file = json_object_from_file(path);

    if (vt_json_get_number(file, "version") > FILE_VERSION) {
        vt_fail(error, VT_EXIT_FAILED,
                "%s is of a later version, so no watch runs.\nUpgrade virt-traced; or remove that "
                "file, and restart it.",
                path);
        return NULL;
    }
    if (!read_watches(file, all)) {
        vt_fail(error, VT_EXIT_FAILED,
                "%s is damaged, so no watch runs.\nMend or remove it, and restart virt-traced.",
                path);
        return NULL;
    }
    *last_id = vt_json_get_number(file, "last_id");
    return g_steal_pointer(&all);
}

json_object *vt_watch_to_json(const struct vt_watch *watch)
{
    json_object *object = json_object_new_object();

    vt_json_number(object, "id", watch->id);
    vt_json_text(object, "vm", watch->subject->name);
    vt_json_text(object, "uuid", watch->subject->uuid);
    vt_json_text(object, "scope", vt_scope_names[watch->request.scope]);
    vt_json_text(object, "method",
                 watch->request.scope == VT_SCOPE_HOST ? NULL
                                                       : vt_method_names[watch->request.method]);
    vt_json_text(object, "user", watch->owner->user);
    vt_json_text(object, "login", watch->owner->login);
    vt_json_number(object, "uid", watch->owner->uid);
    vt_json_text(object, "reason", watch->request.reason);
    vt_json_number(object, "added_unix_s", watch->added_unix_s);
    vt_json_text(object, "when", watch->trigger ? watch->trigger->text : NULL);
    vt_json_number_if(object, "expires_unix_s", watch->expires_unix_s, watch->expires_unix_s);
    vt_json_number(object, "fired", watch->n_fired);

    json_object *firings = vt_json_array(object, "firings");

    for (unsigned i = 0; i < watch->firings->len; i++) {
        const struct vt_firing *firing = &g_array_index(watch->firings, struct vt_firing, i);
        json_object *item = vt_json_item(firings);

        vt_json_number(item, "unix_s", firing->unix_s);
        vt_json_text(item, "capture", firing->capture);
        vt_json_text(item, "why", firing->why);
    }
    return object;
}

static json_object *to_record(const struct vt_watch *watch)
{
    json_object *record = vt_watch_to_json(watch), *gids = vt_json_array(record, "gids");

    for (unsigned i = 0; i < watch->owner->gids->len; i++)
        json_object_array_add(gids,
                              json_object_new_int64(g_array_index(watch->owner->gids, gid_t, i)));
    vt_subject_to_json(watch->subject, record);
    vt_json_text(record, "spec", watch->address);
    vt_json_number(record, "max", watch->max);
    vt_json_number(record, "cooldown_ns", watch->cooldown_ns);
    vt_json_number(record, "window_ns", watch->request.window_ns);
    vt_json_number(record, "buffer_bytes", watch->request.buffer_bytes);
    vt_json_number(record, "last_fired_unix_ns", watch->last_fired_unix_ns);
    return record;
}

bool vt_watch_file_write(const char *path, const GPtrArray *watches, int64_t last_id,
                         GError **error)
{
    g_autoptr(json_object) file = json_object_new_object();
    g_autoptr(GError) failure = NULL;

    vt_json_number(file, "version", FILE_VERSION);
    vt_json_number(file, "last_id", last_id);

    json_object *records = vt_json_array(file, "watches");

    for (unsigned i = 0; i < watches->len; i++)
        json_object_array_add(records, to_record(watches->pdata[i]));
    return g_file_set_contents_full(path, vt_json_string(file), -1,
                                    G_FILE_SET_CONTENTS_CONSISTENT | G_FILE_SET_CONTENTS_DURABLE,
                                    0600, &failure) ||
           vt_fail(error, VT_EXIT_FAILED, "cannot save the watches: %s.\nFree some space there.",
                   failure->message);
}
