#include "host/daemon/runner.h"

#include "host/policy/audit.h"
#include "host/service/line.h"
#include "host/service/wire.h"
#include "host/session/session.h"

#include <signal.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

struct runner {
    struct vt_line_socket daemon;
    json_object *cut; /* NULL until it has come */
};

static void say(struct runner *runner, json_object *message)
{
    vt_line_send(&runner->daemon, message, -1);
    while (vt_line_flush(&runner->daemon))
        g_usleep(1000);
}

static json_object *hear(struct runner *runner)
{
    json_object *message = vt_line_await(&runner->daemon, -1, -1);

    if (!message)
        _exit(1);
    return message;
}

static bool is_order(json_object *message, const char *what)
{
    return !g_strcmp0(vt_json_get_text(message, "do"), what);
}

static void heed(void *context, struct vt_orders *orders)
{
    struct runner *runner = context;

    for (json_object *message; (message = vt_line_receive(&runner->daemon));
         json_object_put(message)) {
        if (is_order(message, "last"))
            orders->window_ns = vt_json_get_number(message, "window_ns");
        else if (is_order(message, "end"))
            orders->end = orders->end ?: g_intern_string(vt_json_get_text(message, "why"));
        else if (is_order(message, "abandon"))
            orders->abandon = true;
        else if (is_order(message, "cut"))
            runner->cut = json_object_get(message);
    }
    if (runner->daemon.is_closed)
        _exit(1);
}

static void say_opened(void *runner, G_GNUC_UNUSED const struct vt_capture_info *info)
{
    json_object *message = vt_message_new("say", "opened");

    vt_json_number(message, "us", g_get_monotonic_time());
    say(runner, message);
}

static void say_closed(void *runner, const struct vt_capture_info *info)
{
    json_object *message = vt_message_new("say", "closed");

    vt_json_number(message, "window_ns", vt_capture_time_ns(info, info->end_tsc));
    vt_json_text(message, "ended_early", info->ended);
    vt_json_number(message, "raw_bytes", info->raw_bytes);
    vt_json_text(message, "mode", info->mode);
    vt_json_text(message, "scope", info->scope);
    say(runner, message);
}

static void say_found(struct runner *runner, const struct vt_vm *vm)
{
    json_object *message = vt_message_new("say", "found"), *no_pt = json_object_new_object();
    struct vt_subject subject = vt_subject_of_vm(vm);
    g_autoptr(GError) error = NULL;

    vt_subject_to_json(&subject, message);

    json_object *vcpus = vt_json_array(message, "vcpus");

    for (unsigned i = 0; i < vm->n_vcpus; i++)
        json_object_array_add(vcpus, json_object_new_int64(vm->vcpus[i].index));
    if (!vt_session_check_host(&(struct vt_request){.scope = VT_SCOPE_ALL}, &error))
        vt_message_set_error(no_pt, error);
    json_object_object_add(message, "no_pt", no_pt);
    say(runner, message);
}

/* The description that one session's capture gets. */
static void personalise(struct vt_capture_info *info, json_object *cut)
{
    g_free(info->user);
    g_free(info->reason);
    g_free(info->ended);
    info->user = g_strdup(vt_json_get_text(cut, "user"));
    info->reason = g_strdup(vt_json_get_text(cut, "reason"));
    info->ended = g_strdup(vt_json_get_text(cut, "ended"));
}

static bool describe(json_object *entry, const char *path, const struct vt_capture_info *info,
                     struct vt_writer *writer, GError **error)
{
    g_autofree char *sum = vt_file_sha256(path, error);
    struct stat status = {0};

    stat(path, &status);
    vt_json_describe_capture(entry, info, vt_writer_warnings(writer));
    vt_json_text(entry, "sha256", sum);
    vt_json_number(entry, "size_bytes", status.st_size);
    return sum;
}

static uint64_t to_ticks(const struct vt_capture_info *info, int64_t ns)
{
    return (unsigned __int128)MAX(ns, 0) * info->tsc_hz / 1000000000;
}

/* The first session's capture is the file that was written, and the others are copies of it. */
static bool cut_captures(json_object *order, struct vt_writer *writer, struct vt_capture_info *info,
                         json_object *entries, GError **error)
{
    const struct vt_capture_info whole = *info;
    const char *first = vt_json_get_text(vt_json_get_item(order, "cuts", 0), "path");
    json_object *cut;

    info->shared = vt_json_get_item(order, "cuts", 1) != NULL;
    for (size_t i = 0; (cut = vt_json_get_item(order, "cuts", i)); i++) {
        const char *path = vt_json_get_text(cut, "path");
        json_object *entry = vt_json_item(entries);
        g_autoptr(GError) failure = NULL;

        personalise(info, cut);
        if (info->shared) {
            info->begin_tsc =
                MIN(whole.begin_tsc + to_ticks(info, vt_json_get_number(cut, "begin_ns")),
                    whole.end_tsc);
            info->end_tsc = MIN(whole.begin_tsc + to_ticks(info, vt_json_get_number(cut, "end_ns")),
                                whole.end_tsc);
            info->begin_unix_ns = whole.begin_unix_ns + vt_capture_time_ns(&whole, info->begin_tsc);
        }
        if (!i && !vt_writer_commit(writer, info, error))
            return false;
        if ((i && !vt_capture_copy(first, path, info, &failure)) ||
            !describe(entry, path, info, writer, &failure))
            vt_message_set_error(entry, failure);
        vt_json_number_if(entry, "shared_window_ns", info->shared,
                          vt_capture_time_ns(&whole, whole.end_tsc));
    }
    return true;
}

static bool record(struct runner *runner, struct vt_vm *vm, json_object *order, GError **error)
{
    __attribute__((cleanup(vt_capture_info_clear))) struct vt_capture_info info = {0};
    g_autoptr(GArray) tolerant = g_array_new(false, false, sizeof(pid_t));
    struct vt_session_hooks hooks = {runner->daemon.fd, heed, NULL, say_opened, say_closed, runner};
    struct vt_request request;
    json_object *pid;

    if (!vt_request_from_json(&request, order, error))
        return false;

    G_GNUC_UNUSED g_autoptr(GArray) vcpus = (GArray *)request.vcpus;
    g_autoptr(vt_writer) writer = vt_writer_create(vt_json_get_text(order, "path"), error);

    for (size_t i = 0; (pid = vt_json_get_item(order, "tolerant", i)); i++)
        g_array_append_vals(tolerant, &(pid_t){json_object_get_int(pid)}, 1);
    request.tolerant = vt_json_get(order, "tolerant", json_type_array) ? tolerant : NULL;
    if (!writer || !vt_writer_reserve(writer, vt_json_get_number(order, "limit_bytes"), error) ||
        !vt_session_record(&request, vm, writer, &hooks, &info, error))
        return false;
    while (!is_order(runner->cut, "cut")) {
        json_object_put(runner->cut);
        runner->cut = hear(runner);
    }

    g_autoptr(json_object) done = vt_message_new("say", "done");

    if (!cut_captures(runner->cut, writer, &info, vt_json_array(done, "captures"), error))
        return false;
    say(runner, g_steal_pointer(&done));
    return true;
}

/* A session may wait long in its queue, and the name may by then be another VM's. */
static bool run(struct runner *runner, GError **error)
{
    g_autoptr(json_object) job = hear(runner);
    const char *spec = vt_json_get_text(job, "vm");
    g_autoptr(vt_hv) hv = vt_hv_new(vt_json_get_text(job, "uri"), "", error);
    g_autoptr(vt_vm) asked = hv ? vt_hv_find(hv, spec, error) : NULL;

    if (!asked)
        return false;
    say_found(runner, asked);

    g_autoptr(json_object) order = hear(runner);
    g_autoptr(vt_vm) vm = vt_hv_find(hv, spec, error);

    if (!vm)
        return false;
    if (g_strcmp0(vm->name, asked->name) != 0 || g_strcmp0(vm->uuid, asked->uuid) != 0)
        return vt_fail(error, VT_EXIT_FAILED,
                       "it is no longer the VM that was asked for.\nTry again.");
    return record(runner, vm, order, error);
}

int vt_runner_main(void)
{
    struct runner runner = {0};
    g_autoptr(GError) error = NULL;

    prctl(PR_SET_NAME, "vt-runner");
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    vt_line_init(&runner.daemon, VT_RUNNER_FD, VT_RUNNER_MAX_BYTES);
    if (!run(&runner, &error)) {
        json_object *message = json_object_new_object();

        vt_message_set_error(message, error);
        say(&runner, message);
    }
    json_object_put(runner.cut);
    vt_line_finish(&runner.daemon);
    return 0;
}
