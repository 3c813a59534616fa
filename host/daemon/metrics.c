#include "host/daemon/metrics.h"

#include "host/job/request.h"
#include "host/recording/lock.h"
#include "host/values.h"

#include <errno.h>
#include <glib-unix.h>
#include <microhttpd.h>

#define MAX_CONNECTIONS 32
#define IDLE_S 10

/* Past this many, the counts of VMs that have gone are dropped. */
#define USUAL_DOMAINS 256

enum counter {
    WINDOWS,
    TRACE_BYTES,
    REFUSALS,
    FAILURES,
    N_COUNTERS
};

/* The label of all VMs that allow nothing, together. To Prometheus, it is the same as no label. */
#define UNNAMED ""

struct counts {
    json_object *subject; /* NULL for UNNAMED */
    uint64_t counters[N_COUNTERS];
    GArray *traced_ns; /* by vCPU */
};

struct vt_metrics {
    struct vt_daemon *daemon;
    GHashTable *domains; /* struct counts, by name */
    char *address;
    struct MHD_Daemon *server;
    unsigned watch, timer;
};

static void counts_free(void *counts)
{
    json_object_put(((struct counts *)counts)->subject);
    g_array_unref(((struct counts *)counts)->traced_ns);
    g_free(counts);
}

static struct counts *counts_new(void)
{
    struct counts *counts = g_new0(struct counts, 1);

    counts->traced_ns = g_array_new(false, true, sizeof(uint64_t));
    return counts;
}

struct vt_metrics *vt_metrics_new(struct vt_daemon *daemon)
{
    struct vt_metrics *metrics = g_new0(struct vt_metrics, 1);

    metrics->daemon = daemon;
    metrics->domains = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, counts_free);
    return metrics;
}

static gboolean has_gone(void *name, G_GNUC_UNUSED void *counts, void *pointer)
{
    const GPtrArray *vms = pointer;

    for (unsigned i = 0; i < vms->len; i++)
        if (g_str_equal(((struct vt_vm *)vms->pdata[i])->name, name))
            return false;
    return !g_str_equal(name, UNNAMED);
}

/* Anyone on the host may read the metrics. */
static bool is_unnamed(const struct vt_daemon *daemon, const struct vt_subject *subject)
{
    struct vt_subject now = vt_inventory_update(daemon->inventory, subject);

    return vt_policy_shuns(daemon->config, &now);
}

static struct counts *find_counts(struct vt_metrics *metrics, const char *domain)
{
    struct counts *counts = g_hash_table_lookup(metrics->domains, domain);

    if (!counts)
        g_hash_table_insert(metrics->domains, g_strdup(domain), counts = counts_new());
    return counts;
}

static struct counts *counts_of(struct vt_metrics *metrics, const struct vt_subject *subject)
{
    if (!subject->name || !*subject->name || is_unnamed(metrics->daemon, subject))
        return find_counts(metrics, UNNAMED);
    if (g_hash_table_size(metrics->domains) >= USUAL_DOMAINS &&
        !g_hash_table_contains(metrics->domains, subject->name)) {
        g_autoptr(GPtrArray) vms = vt_inventory_all(metrics->daemon->inventory);

        g_hash_table_foreach_remove(metrics->domains, has_gone, vms);
    }

    struct counts *counts = find_counts(metrics, subject->name);

    counts->subject = counts->subject ?: json_object_new_object();
    vt_subject_to_json(subject, counts->subject);
    return counts;
}

static void add_traced(struct counts *counts, unsigned vcpu, uint64_t ns)
{
    g_array_set_size(counts->traced_ns, MAX(counts->traced_ns->len, vcpu + 1));
    g_array_index(counts->traced_ns, uint64_t, vcpu) += ns;
}

/* The counts of a VM that has withdrawn move to UNNAMED, so that sums stay right. They stay there
 * even if it consents again, since a counter must not fall. */
static void merge_withdrawn(struct vt_metrics *metrics)
{
    g_autoptr(GList) names = g_hash_table_get_keys(metrics->domains);

    for (GList *name = names; name; name = name->next) {
        const struct counts *own = g_hash_table_lookup(metrics->domains, name->data);
        struct vt_subject subject = vt_subject_of_json(own->subject);

        if (!own->subject || !is_unnamed(metrics->daemon, &subject))
            continue;

        struct counts *all = find_counts(metrics, UNNAMED);

        for (int i = 0; i < N_COUNTERS; i++)
            all->counters[i] += own->counters[i];
        for (unsigned i = 0; i < own->traced_ns->len; i++)
            add_traced(all, i, g_array_index(own->traced_ns, uint64_t, i));
        g_hash_table_remove(metrics->domains, name->data);
    }
}

void vt_metrics_count_window(struct vt_metrics *metrics, const struct vt_subject *subject,
                             const GArray *vcpus, uint64_t window_ns, uint64_t raw_bytes)
{
    struct counts *counts = counts_of(metrics, subject);

    counts->counters[WINDOWS]++;
    counts->counters[TRACE_BYTES] += raw_bytes;
    for (unsigned i = 0; i < vcpus->len; i++)
        add_traced(counts, g_array_index(vcpus, unsigned, i), window_ns);
}

void vt_metrics_count_failure(struct vt_metrics *metrics, const struct vt_subject *subject,
                              bool is_refusal)
{
    counts_of(metrics, subject)->counters[is_refusal ? REFUSALS : FAILURES]++;
}

static void put_family(GString *out, const char *name, const char *help)
{
    g_string_append_printf(out, "# HELP virt_trace_%s %s\n# TYPE virt_trace_%s %s\n", name, help,
                           name, g_str_has_suffix(name, "_total") ? "counter" : "gauge");
}

/* `domain` may be NULL, and `vcpu` -1. */
static void put_sample(GString *out, const char *name, const char *domain, int vcpu, double value)
{
    g_autoptr(GString) label = g_string_new(domain);

    g_string_replace(label, "\\", "\\\\", 0);
    g_string_replace(label, "\"", "\\\"", 0);
    g_string_replace(label, "\n", "\\n", 0);
    g_string_append_printf(out, "virt_trace_%s", name);
    if (domain)
        g_string_append_printf(out, vcpu < 0 ? "{domain=\"%s\"}" : "{domain=\"%s\",vcpu=\"%d\"}",
                               label->str, vcpu);
    g_string_append_printf(out, " %.15g\n", value);
}

static void put_one(GString *out, const char *name, const char *help, double value)
{
    put_family(out, name, help);
    put_sample(out, name, NULL, -1, value);
}

static void put_counts(GString *out, GHashTable *domains)
{
    static const char *const families[N_COUNTERS][2] = {
        {"windows_total", "Windows that were recorded."},
        {"trace_bytes_total", "Trace that the CPU wrote, before the sieve."},
        {"refusals_total", "Sessions that policy or a limit refused."},
        {"failures_total", "Sessions that failed otherwise."}};
    GHashTableIter iter;
    void *name, *counts;

    for (int i = 0; i < N_COUNTERS; i++) {
        put_family(out, families[i][0], families[i][1]);
        for (g_hash_table_iter_init(&iter, domains); g_hash_table_iter_next(&iter, &name, &counts);)
            put_sample(out, families[i][0], name, -1, ((struct counts *)counts)->counters[i]);
    }
    put_family(out, "traced_seconds_total", "Time for which a vCPU was in a window.");
    for (g_hash_table_iter_init(&iter, domains); g_hash_table_iter_next(&iter, &name, &counts);) {
        const GArray *times = ((struct counts *)counts)->traced_ns;

        for (unsigned i = 0; i < times->len; i++)
            put_sample(out, "traced_seconds_total", name, i,
                       g_array_index(times, uint64_t, i) / 1e9);
    }
}

static void put_store(GString *out, const struct vt_daemon *daemon)
{
    g_autoptr(GArray) vms = vt_store_list_vms(daemon->store);
    g_autoptr(GHashTable) sizes = g_hash_table_new(g_str_hash, g_str_equal);
    uint64_t n_captures = 0;
    GHashTableIter iter;
    void *name, *bytes;

    for (unsigned i = 0; i < vms->len; i++) {
        const struct vt_store_vm *vm = &g_array_index(vms, struct vt_store_vm, i);
        const struct vt_subject *subject = vm->newest->subject;

        name = (void *)(!subject->name || is_unnamed(daemon, subject) ? UNNAMED : subject->name);
        bytes = g_hash_table_lookup(sizes, name);
        g_hash_table_insert(sizes, name, (void *)((uintptr_t)bytes + vm->size_bytes));
        n_captures += vm->n_captures;
    }
    put_one(out, "captures", "Captures in the store.", n_captures);
    put_family(out, "store_bytes", "What a VM's captures take in the store.");
    for (g_hash_table_iter_init(&iter, sizes); g_hash_table_iter_next(&iter, &name, &bytes);)
        put_sample(out, "store_bytes", name, -1, (uintptr_t)bytes);
}

static GString *render(struct vt_metrics *metrics)
{
    const struct vt_daemon *daemon = metrics->daemon;
    g_autoptr(GPtrArray) vms = vt_inventory_all(daemon->inventory);
    GString *out = g_string_new(NULL);

    put_one(out, "vms", "VMs that the daemon knows of.", vms->len);
    put_one(out, "libvirt_up", "Whether libvirt can be reached.",
            vt_inventory_has_libvirt(daemon->inventory));
    put_one(out, "hook_notices_total", "Calls of libvirt's hook that reached the daemon.",
            vt_inventory_count_notices(daemon->inventory));
    put_one(out, "paused", "Whether tracing is paused.", !vt_check_not_paused(NULL));
    put_one(out, "sessions", "Sessions, in any state.",
            vt_sessions_count(&daemon->scheduler, NULL));
    put_one(out, "store_limit_bytes", "The store's quota.",
            daemon->config->host[VT_KEY_STORE].number);
    put_one(out, "memory_bytes", "What recordings may hold, as they are now planned.",
            vt_scheduler_usage(&daemon->scheduler, VT_PRIORITY_PROFILING).bytes);
    put_one(out, "memory_limit_bytes", "The limit on that.",
            daemon->config->host[VT_KEY_MEMORY].number);
    put_store(out, daemon);
    merge_withdrawn(metrics);
    put_counts(out, metrics->domains);
    return out;
}

static enum MHD_Result answer(void *metrics, struct MHD_Connection *connection, const char *url,
                              const char *method, G_GNUC_UNUSED const char *version,
                              G_GNUC_UNUSED const char *upload, G_GNUC_UNUSED size_t *upload_size,
                              G_GNUC_UNUSED void **state)
{
    bool found =
        g_str_equal(url, "/metrics") && (g_str_equal(method, "GET") || g_str_equal(method, "HEAD"));
    g_autoptr(GString) text = found ? render(metrics) : g_string_new("See /metrics.\n");
    struct MHD_Response *response =
        MHD_create_response_from_buffer(text->len, text->str, MHD_RESPMEM_MUST_COPY);

    MHD_add_response_header(response, "Content-Type", "text/plain; version=0.0.4; charset=utf-8");

    enum MHD_Result result =
        MHD_queue_response(connection, found ? MHD_HTTP_OK : MHD_HTTP_NOT_FOUND, response);

    MHD_destroy_response(response);
    return result;
}

static gboolean run_server(void *pointer)
{
    struct vt_metrics *metrics = pointer;
    MHD_UNSIGNED_LONG_LONG wait_ms;

    g_clear_handle_id(&metrics->timer, g_source_remove);
    MHD_run(metrics->server);
    if (MHD_get_timeout(metrics->server, &wait_ms) == MHD_YES)
        metrics->timer = g_timeout_add(wait_ms, run_server, metrics);
    return G_SOURCE_CONTINUE;
}

static gboolean on_ready(G_GNUC_UNUSED int fd, G_GNUC_UNUSED GIOCondition condition, void *metrics)
{
    return run_server(metrics);
}

static struct MHD_Daemon *start_server(struct vt_metrics *metrics, const char *text, GError **error)
{
    struct sockaddr_storage address;

    vt_parse_listener("metrics", text, &address, NULL);

    struct MHD_Daemon *server = MHD_start_daemon(
        MHD_USE_EPOLL | (address.ss_family == AF_INET6 ? MHD_USE_IPv6 : 0), 0, NULL, NULL, answer,
        metrics, MHD_OPTION_SOCK_ADDR, &address, MHD_OPTION_CONNECTION_LIMIT, MAX_CONNECTIONS,
        MHD_OPTION_CONNECTION_TIMEOUT, IDLE_S, MHD_OPTION_END);

    if (!server)
        vt_fail(error, VT_EXIT_FAILED,
                "cannot serve metrics on %s: %s.\nChoose another address or port.", text,
                g_strerror(errno));
    return server;
}

/* The old address is given up first, since the new one may have the same port. */
bool vt_metrics_listen(struct vt_metrics *metrics, const struct vt_value *value, GError **error)
{
    const char *wanted = value->number ? value->text : NULL;

    if (!g_strcmp0(wanted, metrics->address))
        return true;
    g_clear_handle_id(&metrics->watch, g_source_remove);
    g_clear_handle_id(&metrics->timer, g_source_remove);
    g_clear_pointer(&metrics->server, MHD_stop_daemon);
    g_clear_pointer(&metrics->address, g_free);
    if (!wanted)
        return true;
    if (!(metrics->server = start_server(metrics, wanted, error)))
        return false;
    metrics->address = g_strdup(wanted);
    metrics->watch =
        g_unix_fd_add(MHD_get_daemon_info(metrics->server, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd,
                      G_IO_IN, on_ready, metrics);
    return true;
}
