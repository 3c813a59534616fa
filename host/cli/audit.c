#include "host/policy/audit.h"
#include "decoder/text.h"
#include "host/cli/cli.h"

struct search {
    const char *vm;
    int64_t since_s, until_s;
    bool for_tenant;
    json_object *records;
    GHashTable *uuids;
};

/* Named one by one, so that a new key stays with the operator until someone decides otherwise. */
static json_object *for_tenant(json_object *record)
{
    static const char *const keys[] = {"time",
                                       "event",
                                       "user",
                                       "login",
                                       "vm",
                                       "uuid",
                                       "operation",
                                       "scope",
                                       "reason",
                                       "window_ns",
                                       "shared_window_ns",
                                       "background",
                                       "windows",
                                       "over_budget",
                                       "capture",
                                       "trace_bytes",
                                       "ram_bytes",
                                       "sha256"};
    json_object *part = json_object_new_object(), *value;

    for (size_t i = 0; i < G_N_ELEMENTS(keys); i++)
        if (json_object_object_get_ex(record, keys[i], &value))
            json_object_object_add(part, keys[i], json_object_get(value));
    return part;
}

static void consider(void *context, json_object *record)
{
    struct search *search = context;
    struct vt_subject subject = vt_subject_of_json(record);
    g_autoptr(GDateTime) time =
        g_date_time_new_from_iso8601(vt_json_get_text(record, "time"), NULL);
    int64_t when_s = time ? g_date_time_to_unix(time) : 0;

    if (when_s < search->since_s || when_s >= search->until_s ||
        (search->vm && g_strcmp0(search->vm, subject.name) != 0 &&
         g_ascii_strcasecmp(search->vm, subject.uuid ?: "") != 0))
        return;
    if (subject.uuid)
        g_hash_table_add(search->uuids, g_strdup(subject.uuid));
    json_object_array_add(search->records,
                          search->for_tenant ? for_tenant(record) : json_object_get(record));
}

static void print_record(json_object *record)
{
    g_autoptr(GString) line = g_string_new(NULL);

    g_string_printf(line, "%.19sZ %-8s", vt_json_get_text(record, "time"),
                    vt_json_get_text(record, "event"));
    json_object_object_foreach (record, key, value) {
        if (value && !g_strv_contains((const char *[]){"time", "event", "uid", NULL}, key) &&
            (!json_object_is_type(value, json_type_boolean) || json_object_get_boolean(value)))
            g_string_append_printf(line, " %s=%s", key, vt_json_string(value));
    }

    g_autofree char *safe = vt_printable(line->str);

    puts(safe);
}

bool vt_command_audit(struct vt_cli *cli, GError **error)
{
    g_autofree char *vm = NULL, *since = NULL, *until = NULL;
    gboolean tenant = false;
    const GOptionEntry entries[] = {
        VT_OPTION("vm", 0, &vm, "NAME|UUID", "Only this VM's records"),
        VT_OPTION("since", 0, &since, "DATE", "Such as 2026-03-01 (UTC), or -7d"),
        VT_OPTION("until", 0, &until, "DATE", "Likewise"),
        VT_FLAG("for-tenant", &tenant, "Leave out what may tell of the host or of other VMs"),
        {0}};
    g_autoptr(json_object) result = json_object_new_object();
    g_autoptr(GHashTable) uuids = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    struct search search = {
        .until_s = INT64_MAX, .records = vt_json_array(result, "records"), .uuids = uuids};
    size_t n_damaged = 0;

    if (!vt_cli_parse(cli, entries, error) ||
        !vt_parse_moment("--since", since, &search.since_s, error) ||
        !vt_parse_moment("--until", until, &search.until_s, error))
        return false;
    if (tenant && !vm)
        return vt_cli_fail_usage(cli, error, "--for-tenant needs --vm");
    search.vm = vm;
    search.for_tenant = tenant;
    if (!vt_cli_read_config(cli, error) ||
        !vt_audit_read(cli->config, consider, &search, &n_damaged, error))
        return false;
    if (tenant && g_hash_table_size(uuids) > 1)
        return vt_fail(error, VT_EXIT_FAILED,
                       "%u VMs have had the name %s, perhaps of different tenants.\nGive the UUID.",
                       g_hash_table_size(uuids), vm);
    if (n_damaged)
        vt_cli_warn("some lines of the log are damaged, and are left out");
    vt_json_number(result, "damaged_lines", n_damaged);
    for (size_t i = 0; !cli->json && i < json_object_array_length(search.records); i++)
        print_record(json_object_array_get_idx(search.records, i));
    if (cli->json)
        vt_json_print(g_steal_pointer(&result));
    return true;
}
