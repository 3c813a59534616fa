#include "host/fleet/client/directory.h"

#include "host/fleet/bus/tail.h"

#define AWAY_NS (VT_FLEET_HEARTBEAT_S * VT_SECOND_NS * 5 / 2)
#define MAX_KEY_BYTES 255

/* One read of all rosters beats a round trip for each, once so large a part is wanted. */
#define MANY_OF_ALL 4

static void host_free(void *pointer)
{
    struct vt_fleet_host *host = pointer;

    json_object_put(host->roster);
    g_free(host->name);
    g_free(host->trouble);
    g_free(host);
}

void vt_directory_free(struct vt_directory *directory)
{
    g_ptr_array_unref(directory->hosts);
    g_array_unref(directory->replicas);
    g_free(directory);
}

static void take_roster(void *hosts, const struct vt_letter *letter)
{
    g_autoptr(GError) error = NULL;
    struct vt_fleet_host host = {.name = vt_letter_token(letter, 2),
                                 .heard_unix_ns = letter->stored_unix_ns,
                                 .is_away = vt_unix_ns() - letter->stored_unix_ns > AWAY_NS};

    if (!host.name)
        return;
    host.roster = vt_letter_open(letter, VT_FLEET_MAX_BYTES, &error);
    host.trouble = error ? g_strdup(error->message) : NULL;
    host.is_paused = vt_json_get_flag(host.roster, "paused");
    g_hash_table_replace(hosts, host.name, g_memdup2(&host, sizeof host));
}

static void take_label(void *names, const struct vt_letter *letter)
{
    char *name = vt_letter_token(letter, 3);

    if (name)
        g_hash_table_add(names, name);
}

/* Sets `*rarest` to the hosts of the term that fewest have; NULL if no term can be looked up. */
static bool choose_term(struct vt_bus *bus, const GArray *selector, vt_tail **rarest,
                        GError **error)
{
    uint64_t fewest = UINT64_MAX, count = 0;

    for (unsigned i = 0; i < selector->len; i++) {
        const struct vt_term *term = &g_array_index(selector, struct vt_term, i);

        if (term->is_negated || !vt_label_is_literal(term->pattern))
            continue;

        g_autofree char *subject = vt_label_subject(term->name, term->pattern, "*");
        g_autoptr(vt_tail) tail = vt_tail_new(bus, VT_STREAM_LABELS, "%s", subject);

        if (selector->len > 1 && !vt_tail_count(tail, &count, error))
            return false;
        if (count >= fewest)
            continue;
        fewest = count;
        g_clear_pointer(rarest, vt_tail_free);
        *rarest = g_steal_pointer(&tail);
    }
    return true;
}

static bool read_rosters(struct vt_bus *bus, const GArray *selector, GHashTable *hosts,
                         GError **error)
{
    g_autoptr(vt_tail) all = vt_tail_new(bus, VT_STREAM_HOSTS, "vt.host.*"), labels = NULL;
    g_autoptr(GHashTable) names = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    uint64_t n_hosts = 0;
    GHashTableIter iter;
    void *name;

    if (!choose_term(bus, selector, &labels, error) ||
        (labels && !(vt_tail_read(labels, 0, take_label, names, error) &&
                     vt_tail_count(all, &n_hosts, error))))
        return false;
    if (!labels || g_hash_table_size(names) > n_hosts / MANY_OF_ALL)
        return vt_tail_read(all, 0, take_roster, hosts, error);
    for (g_hash_table_iter_init(&iter, names); g_hash_table_iter_next(&iter, &name, NULL);) {
        g_autofree char *subject = g_strconcat("vt.host.", name, NULL);

        if (!vt_bus_last(bus, VT_STREAM_HOSTS, subject, take_roster, hosts, error))
            return false;
    }
    return true;
}

static bool is_key(const char *text)
{
    return text && *text && strlen(text) <= MAX_KEY_BYTES;
}

static void add_replicas(GArray *replicas, const struct vt_fleet_host *host, const GArray *selector)
{
    g_autoptr(GHashTable) keys = g_hash_table_new(g_str_hash, g_str_equal);
    json_object *facts;

    for (size_t i = 0; (facts = vt_json_get_item(host->roster, "vms", i)); i++) {
        json_object *labels = vt_json_get(facts, "labels", json_type_object);
        const char *name = vt_json_get_text(facts, "name");
        struct vt_replica replica = {host, vt_json_get_text(facts, "uuid") ?: name, name, facts};

        if (labels)
            vt_json_text(labels, "host", host->name);
        if (labels && is_key(name) && is_key(replica.key) &&
            vt_selector_matches(selector, labels) &&
            g_hash_table_size(keys) < VT_FLEET_MAX_ORDER_VMS &&
            g_hash_table_add(keys, (char *)replica.key))
            g_array_append_val(replicas, replica);
    }
}

static gboolean move_host(G_GNUC_UNUSED void *name, void *host, void *list)
{
    g_ptr_array_add(list, host);
    return true;
}

static int compare_hosts(const void *a, const void *b)
{
    return strcmp((*(struct vt_fleet_host *const *)a)->name,
                  (*(struct vt_fleet_host *const *)b)->name);
}

struct vt_directory *vt_directory_find(struct vt_bus *bus, const GArray *selector, GError **error)
{
    g_autoptr(GHashTable) hosts = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, host_free);

    if (!read_rosters(bus, selector, hosts, error))
        return NULL;

    struct vt_directory *directory = g_new(struct vt_directory, 1);

    *directory = (struct vt_directory){g_ptr_array_new_with_free_func(host_free),
                                       g_array_new(false, false, sizeof(struct vt_replica))};
    g_hash_table_foreach_steal(hosts, move_host, directory->hosts);
    g_ptr_array_sort(directory->hosts, compare_hosts);
    for (unsigned i = 0; i < directory->hosts->len; i++)
        add_replicas(directory->replicas, directory->hosts->pdata[i], selector);
    return directory;
}
