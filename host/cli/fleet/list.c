#include "host/cli/fleet/fleet.h"

#include "host/fleet/client/directory.h"

#include <inttypes.h>

static const char *state_of(const struct vt_fleet_host *host)
{
    return !host->roster     ? "unreadable"
           : host->is_away   ? "away"
           : host->is_paused ? "paused"
                             : "up";
}

static size_t count_vms(const struct vt_fleet_host *host)
{
    json_object *vms = vt_json_get(host->roster, "vms", json_type_array);

    return vms ? json_object_array_length(vms) : 0;
}

static unsigned spare_of(const struct vt_replica *replica)
{
    return CLAMP(vt_json_get_number(replica->facts, "spare_percent"), 0, 100);
}

/* Those that are fit to be labels. */
static json_object *labels_of(const struct vt_replica *replica)
{
    json_object *said = vt_json_get(replica->facts, "labels", json_type_object);
    json_object *labels = json_object_new_object();

    json_object_object_foreach (said, name, value) {
        if (json_object_is_type(value, json_type_string))
            vt_labels_add(labels, name, json_object_get_string(value));
    }
    return labels;
}

static void print_json(const GPtrArray *hosts, const GArray *replicas)
{
    json_object *result = json_object_new_object(), *list = vt_json_array(result, "hosts");

    for (unsigned i = 0; i < hosts->len; i++) {
        const struct vt_fleet_host *host = hosts->pdata[i];
        json_object *item = vt_json_item(list);

        vt_json_text(item, "name", host->name);
        vt_json_text(item, "state", state_of(host));
        vt_json_text(item, "trouble", host->trouble);
        vt_json_text(item, "version", vt_json_get_text(host->roster, "version"));
        vt_json_number(item, "heard_unix_ns", host->heard_unix_ns);
        vt_json_number(item, "spare_bytes", vt_json_get_number(host->roster, "spare_bytes"));
        vt_json_number(item, "vms", count_vms(host));
    }
    list = vt_json_array(result, "vms");
    for (unsigned i = 0; i < replicas->len; i++) {
        const struct vt_replica *replica = &g_array_index(replicas, struct vt_replica, i);
        json_object *item = vt_json_item(list);

        vt_json_text(item, "host", replica->host->name);
        vt_json_text(item, "name", replica->name);
        vt_json_text(item, "uuid", vt_json_get_text(replica->facts, "uuid"));
        vt_json_text(item, "allow", vt_json_get_text(replica->facts, "allow"));
        vt_json_number(item, "spare_percent", spare_of(replica));
        json_object_object_add(item, "labels", labels_of(replica));
    }
    vt_json_print(result);
}

static void print_hosts(const GPtrArray *hosts)
{
    printf("%-20s  %-10s  %5s  %9s  %7s  %s\n", "HOST", "STATE", "VMS", "BUFFERS", "HEARD",
           "VERSION");
    for (unsigned i = 0; i < hosts->len; i++) {
        const struct vt_fleet_host *host = hosts->pdata[i];

        printf("%-20s  %-10s  %5zu  %8" PRId64 "M  %6" PRId64 "s  ", host->name, state_of(host),
               count_vms(host), vt_json_get_number(host->roster, "spare_bytes") >> 20,
               MAX(vt_unix_ns() - host->heard_unix_ns, 0) / VT_SECOND_NS);
        vt_fleet_print_cell(vt_json_get_text(host->roster, "version"), 0);
    }
}

/* Without those that have columns, and the UUID. */
static char *join_labels(const struct vt_replica *replica)
{
    g_autoptr(json_object) labels = labels_of(replica);
    GString *text = g_string_new(NULL);

    json_object_object_foreach (labels, name, value) {
        if (!g_strv_contains((const char *[]){"host", "vm", "uuid", NULL}, name))
            g_string_append_printf(text, "%s%s=%s", text->len ? "," : "", name,
                                   json_object_get_string(value));
    }
    return g_string_free(text, !text->len);
}

static void print_vms(const GArray *replicas)
{
    printf("%-20s  %-20s  %-6s  %-6s  %5s  %s\n", "VM", "HOST", "STATE", "ALLOW", "SPARE",
           "LABELS");
    for (unsigned i = 0; i < replicas->len; i++) {
        const struct vt_replica *replica = &g_array_index(replicas, struct vt_replica, i);
        g_autofree char *labels = join_labels(replica);

        vt_fleet_print_cell(replica->name, 20);
        printf("%-20s  %-6s  ", replica->host->name, state_of(replica->host));
        vt_fleet_print_cell(vt_json_get_text(replica->facts, "allow"), 6);
        printf("%4u%%  ", spare_of(replica));
        vt_fleet_print_cell(labels, 0);
    }
}

/* With a selector, those that have a VM that matches. */
static GPtrArray *choose_hosts(const struct vt_directory *directory, bool takes_all)
{
    GPtrArray *hosts = g_ptr_array_new();

    for (unsigned i = 0, next = 0; i < directory->hosts->len; i++) {
        struct vt_fleet_host *host = directory->hosts->pdata[i];
        unsigned first = next;

        while (next < directory->replicas->len &&
               g_array_index(directory->replicas, struct vt_replica, next).host == host)
            next++;
        if (takes_all || next > first)
            g_ptr_array_add(hosts, host);
        if (host->trouble)
            fprintf(stderr, "virt-trace: warning: the roster of %s is refused: %s\n", host->name,
                    host->trouble);
    }
    return hosts;
}

bool vt_fleet_list(struct vt_cli *cli, GError **error)
{
    gboolean of_hosts = false;
    const GOptionEntry entries[] = {VT_FLAG("hosts", &of_hosts, "List the hosts instead"), {0}};

    if (!vt_fleet_parse(cli, entries, error))
        return false;

    g_autoptr(GArray) selector = vt_selector_parse(cli->arguments[0] ?: "*", error);
    g_autoptr(vt_bus) bus = selector ? vt_fleet_connect(cli, error) : NULL;
    g_autoptr(vt_directory) directory = bus ? vt_directory_find(bus, selector, error) : NULL;

    if (!directory)
        return false;

    g_autoptr(GPtrArray) hosts = choose_hosts(directory, !selector->len);

    if (cli->json)
        print_json(hosts, directory->replicas);
    else if (of_hosts)
        print_hosts(hosts);
    else
        print_vms(directory->replicas);
    return true;
}
