/* Many hosts in one process. Each is the product's own member, with a connection of its own to a
 * real server; only the daemon behind it is made up.
 *
 * VM number i is called vm-i, and is on host i modulo --hosts. The first --replicas have app=web,
 * and the rest app=app-N, 50 of each. One VM of each host has first=yes, and all have env=prod.
 *
 * A replica's profile has Zipf's shape over 400 functions. A third of those belong to each of three
 * kinds of traffic, whose weights vary by replica. Each function varies by replica too, and again
 * by window. All these factors are log-normal. */

#include "decoder/file.h"
#include "host/fleet/member/member.h"
#include "host/spawn.h"

#include <fcntl.h>
#include <inttypes.h>
#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#define N_FUNCTIONS 400
#define N_KINDS 3
#define KIND_SIGMA 0.1
#define REPLICA_SIGMA 0.1
#define WINDOW_SIGMA 0.1
#define INSTRUCTIONS 1e8
#define OUTLIER_SHARE 0.15
#define APP_SIZE 50
#define SEED 0

static struct {
    char *servers, *capture, *sha256;
    int n_hosts, n_vms, n_replicas, outlier, n_tired;
    gboolean is_varied;
    int n_joined;
} world = {.n_vms = 1, .outlier = -1};

static json_object *make_roster(void *context)
{
    int host = GPOINTER_TO_INT(context);
    json_object *roster = json_object_new_object(), *list = vt_json_array(roster, "vms");

    vt_json_number(roster, "spare_bytes", 512 << 20);
    for (int place = 0; place < world.n_vms; place++) {
        int vm = place * world.n_hosts + host;
        g_autofree char *name = g_strdup_printf("vm-%d", vm),
                        *own = g_strdup_printf("host-%d", host);
        g_autofree char *uuid = g_strdup_printf("00000000-0000-4000-8000-%012d", vm);
        g_autofree char *app = g_strdup_printf("app-%d", vm / APP_SIZE);
        json_object *item = vt_json_item(list), *labels = json_object_new_object();

        vt_labels_add(labels, "host", own);
        vt_labels_add(labels, "vm", name);
        vt_labels_add(labels, "uuid", uuid);
        vt_labels_add(labels, "env", "prod");
        vt_labels_add(labels, "app", vm < world.n_replicas ? "web" : app);
        vt_labels_add(labels, "first", place ? NULL : "yes");
        vt_json_text(item, "name", name);
        vt_json_text(item, "uuid", uuid);
        vt_json_text(item, "allow", "all");
        vt_json_number(item, "spare_percent", host < world.n_tired ? 10 : 100);
        json_object_object_add(item, "labels", labels);
    }
    return roster;
}

/* By Box and Muller. */
static double draw_factor(GRand *chance, double sigma)
{
    return exp(sigma * sqrt(-2 * log(1 - g_rand_double(chance))) *
               cos(2 * G_PI * g_rand_double(chance)));
}

static void add_row(json_object *list, const char *name, double instructions)
{
    json_object *row = json_object_new_array();

    vt_json_append_text(row, name);
    vt_json_append_text(row, "server");
    for (int divisor = 1; divisor <= 100; divisor *= 10)
        json_object_array_add(row, json_object_new_int64(instructions / divisor));
    json_object_array_add(list, row);
}

static json_object *make_summary(int vm, const char *request)
{
    g_autoptr(GRand) of_replica = g_rand_new_with_seed_array((guint32[]){SEED, vm}, 2);
    g_autoptr(GRand) of_window =
        g_rand_new_with_seed_array((guint32[]){SEED, vm, g_str_hash(request)}, 3);
    json_object *summary = json_object_new_object(), *list = vt_json_array(summary, "functions");
    double kinds[N_KINDS], weights[N_FUNCTIONS], sum = 0,
                                                 extra = vm == world.outlier ? OUTLIER_SHARE : 0;

    for (int i = 0; i < N_KINDS; i++)
        kinds[i] = draw_factor(of_replica, world.is_varied ? 2 : KIND_SIGMA);
    for (int i = 0; i < N_FUNCTIONS; i++) {
        weights[i] = kinds[i % N_KINDS] * draw_factor(of_replica, REPLICA_SIGMA) *
                     draw_factor(of_window, WINDOW_SIGMA) / (i + 1);
        sum += weights[i];
    }
    for (int i = 0; i < N_FUNCTIONS; i++) {
        g_autofree char *name = g_strdup_printf("function_%d", i);

        add_row(list, name, INSTRUCTIONS * (1 - extra) * weights[i] / sum);
    }
    if (extra)
        add_row(list, "planted", INSTRUCTIONS * extra);
    vt_json_text(summary, "scope", "all");
    vt_json_number(summary, "instructions", INSTRUCTIONS);
    return summary;
}

static json_object *trace(G_GNUC_UNUSED void *context, const struct vt_order *order,
                          const char *key, vt_opened_fn *on_opened, void *opened_context,
                          G_GNUC_UNUSED GError **error)
{
    int vm = g_ascii_strtoll(strrchr(key, '-') + 1, NULL, 10);
    json_object *result = json_object_new_object(), *capture = json_object_new_object();
    struct stat status = {0};

    dprintf(STDOUT_FILENO, "traced %s vm-%d %" PRId64 "\n", order->request, vm, vt_unix_ns());
    on_opened(opened_context);
    g_usleep(order->window_ns / 1000);
    if (world.capture)
        stat(world.capture, &status);
    vt_json_number(capture, "size_bytes", status.st_size);
    vt_json_text(capture, "sha256", world.sha256);
    json_object_object_add(result, "capture", capture);
    json_object_object_add(result, "summary", make_summary(vm, order->request));
    return result;
}

static int open_capture(G_GNUC_UNUSED void *context, G_GNUC_UNUSED const char *request,
                        G_GNUC_UNUSED const char *vm, G_GNUC_UNUSED const char *user, char **sha256,
                        G_GNUC_UNUSED GError **error)
{
    *sha256 = g_strdup(world.sha256);
    return open(world.capture, O_RDONLY | O_CLOEXEC);
}

static void log_line(void *context, const char *text)
{
    dprintf(STDOUT_FILENO, "host-%d %s\n", GPOINTER_TO_INT(context), text);
    if (g_str_equal(text, "has joined") &&
        g_atomic_int_add(&world.n_joined, 1) + 1 == world.n_hosts)
        dprintf(STDOUT_FILENO, "all have joined\n");
}

static void *run_host(void *context)
{
    struct vt_backend backend = {make_roster, trace, open_capture, log_line, context};
    g_autoptr(json_object) settings = json_object_new_object();
    g_autofree char *name = g_strdup_printf("host-%d", GPOINTER_TO_INT(context));
    g_autoptr(GError) error = NULL;

    vt_json_text(settings, "servers", world.servers);

    struct vt_bus *bus = vt_bus_new(settings, name, &error);

    if (bus)
        vt_member_run(bus, name, &backend);
    else
        log_line(context, error->message);
    _exit(1);
}

int main(int argc, char **argv)
{
    const GOptionEntry entries[] = {
        {"servers", 0, 0, G_OPTION_ARG_STRING, &world.servers, "NATS", "URL"},
        {"hosts", 0, 0, G_OPTION_ARG_INT, &world.n_hosts, "How many hosts", "N"},
        {"vms", 0, 0, G_OPTION_ARG_INT, &world.n_vms, "How many VMs each has", "N"},
        {"replicas", 0, 0, G_OPTION_ARG_INT, &world.n_replicas, "How many have app=web", "N"},
        {"outlier", 0, 0, G_OPTION_ARG_INT, &world.outlier, "The VM that runs 'planted' too", "I"},
        {"tired", 0, 0, G_OPTION_ARG_INT, &world.n_tired, "How many hosts have little budget", "N"},
        {"varied", 0, 0, G_OPTION_ARG_NONE, &world.is_varied, "Replicas differ widely", NULL},
        {"capture", 0, 0, G_OPTION_ARG_FILENAME, &world.capture, "Stands for each capture", "FILE"},
        {0}};
    g_autoptr(GOptionContext) context = g_option_context_new(NULL);

    g_option_context_add_main_entries(context, entries, NULL);
    if (!g_option_context_parse(context, &argc, &argv, NULL) || !world.servers)
        return 2;
    world.sha256 = world.capture ? vt_file_sha256(world.capture, NULL) : NULL;
    signal(SIGPIPE, SIG_IGN);
    vt_allow_many_files();
    for (int host = 0; host < world.n_hosts; host++) {
        g_thread_unref(g_thread_new("host", run_host, GINT_TO_POINTER(host)));
        g_usleep(5000);
    }
    return pause();
}
