#include "decoder/image/module.h"
#include "host/cli/cli.h"
#include "host/session/session.h"

#include <signal.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <unistd.h>

static void say_opened(void *context, const struct vt_capture_info *info)
{
    const struct vt_request *request = context;
    g_autofree char *name = vt_printable(info->vm_name);

    fprintf(stderr, "Recording %s for %s; Ctrl-C ends it early.\n", name,
            vt_format_duration(request->window_ns).text);
}

static void say_closed(void *context, const struct vt_capture_info *info)
{
    const struct vt_request *request = context;
    g_autofree char *size = g_format_size(info->raw_bytes);

    if (!g_strcmp0(info->ended, "vm-stopped"))
        vt_cli_warn("the VM stopped during the window");
    if (request->scope != VT_SCOPE_HOST)
        fprintf(stderr, "Sieved %s of trace in %s mode; reading the guest's code and names.\n",
                size, info->mode);
}

static char *default_path(const struct vt_vm *vm)
{
    g_autoptr(GDateTime) now = g_date_time_new_now_local();
    g_autofree char *stamp = g_date_time_format(now, "%Y%m%d-%H%M%S");
    g_autofree char *name =
        g_strcanon(g_strdup(vm->name), G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "-_.", '_');
    char *path = g_strdup_printf("%s-%s.vtrace", name, stamp);

    for (int number = 2; g_file_test(path, G_FILE_TEST_EXISTS); number++) {
        g_free(path);
        path = g_strdup_printf("%s-%s-%d.vtrace", name, stamp, number);
    }
    return path;
}

/* From here on they end the window, not the program. A shell starts background jobs with SIGINT
 * ignored, but a blocked signal is delivered all the same. */
static int take_over_signals(void)
{
    sigset_t signals;

    sigemptyset(&signals);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGTERM);
    sigaddset(&signals, SIGHUP);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    signal(SIGPIPE, SIG_IGN);
    return signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK);
}

/* Each vCPU takes eight descriptors. */
static void allow_many_files(void)
{
    struct rlimit files;

    if (!getrlimit(RLIMIT_NOFILE, &files)) {
        files.rlim_cur = MAX(files.rlim_cur, MIN(files.rlim_max, 16384));
        setrlimit(RLIMIT_NOFILE, &files);
    }
}

static bool record(const struct vt_cli *cli, struct vt_request *request, const char *output,
                   GError **error)
{
    g_autoptr(vt_hv) hv = vt_hv_new(cli->uri, "", error);
    g_autoptr(vt_vm) vm = hv && vt_session_check_host(request, error)
                              ? vt_hv_find(hv, cli->arguments[0], error)
                              : NULL;

    if (!vm)
        return false;

    struct vt_session_hooks hooks = {take_over_signals(), say_opened, say_closed, request};
    __attribute__((cleanup(vt_capture_info_clear))) struct vt_capture_info info = {0};
    g_autofree char *path = output ? g_strdup(output) : default_path(vm);
    g_autoptr(vt_writer) writer = vt_writer_create(path, error);

    allow_many_files();

    bool done = writer && vt_session_record(request, vm, writer, &hooks, &info, error) &&
                vt_cli_finish_capture(cli, path, writer, &info, error);

    close(hooks.signal_fd);
    return done;
}

static bool check(const struct vt_cli *cli, const struct vt_request *request, int64_t window_ns,
                  GError **error)
{
    const char *function = request->only_function;

    if (window_ns <= 0)
        return vt_cli_fail_usage(cli, error, "say for how long, such as --for 500ms");
    if (vt_cli_is_file(cli->arguments[0]))
        return vt_cli_fail_usage(cli, error, "%s names a file, not a VM; a QMP socket is qmp:PATH",
                                 cli->arguments[0]);
    if (function && request->scope == VT_SCOPE_HOST)
        return vt_cli_fail_usage(cli, error,
                                 "--only-function needs PT, which --scope host does not use");
    if (function && !g_utf8_validate(function, -1, NULL))
        return vt_cli_fail_usage(cli, error, "the name after --only-function is not UTF-8");
    return true;
}

bool vt_command_record(struct vt_cli *cli, GError **error)
{
    static const char *const fills[] = {"drain", "stop", "overwrite", NULL};
    static const char *const timings[] = {"normal", "fine", NULL};
    g_autofree char *window = NULL, *output = NULL, *vcpu_list = NULL, *scope = NULL,
                    *function = NULL;
    g_autofree char *mode = NULL, *buffer = NULL, *fill = NULL, *timing = NULL, *reason = NULL;
    g_autofree char *kallsyms_path = NULL, *kallsyms = NULL;
    const GOptionEntry entries[] = {
        VT_OPTION("for", 0, &window, "DURATION", "How long to record, such as 500ms"),
        VT_OPTION("output", 'o', &output, "FILE", "The capture (VM-TIMESTAMP.vtrace)"),
        VT_OPTION("vcpu", 0, &vcpu_list, "LIST", "Only these vCPUs, such as 0,2-3"),
        VT_OPTION("scope", 0, &scope, "all|kernel|user|host", "What to record; host needs no PT"),
        VT_OPTION("only-function", 0, &function, "NAME", "Trace only inside this function"),
        VT_OPTION("mode", 0, &mode, "auto|thread|core", "Trace vCPU threads, or their CPUs"),
        VT_OPTION("buffer", 0, &buffer, "auto|SIZE", "The trace buffer of each vCPU"),
        VT_OPTION("when-full", 0, &fill, "drain|stop|overwrite",
                  "Keep it all, the start, or the end"),
        VT_OPTION("timing", 0, &timing, "normal|fine", "fine adds cycle packets"),
        VT_OPTION("kallsyms", 0, &kallsyms_path, "FILE",
                  "The guest's /proc/kallsyms, if it has no agent"),
        VT_OPTION("reason", 0, &reason, "TEXT", "Why; it is stored in the capture"),
        {0},
    };
    g_autoptr(GArray) vcpus = NULL;
    struct vt_request request = {0};
    int64_t window_ns = 0;

    if (!vt_cli_parse(cli, entries, error) ||
        (window && !vt_parse_duration("--for", window, &window_ns, error)) ||
        (vcpu_list && !(vcpus = vt_parse_list("--vcpu", vcpu_list, error))) ||
        (buffer && !g_str_equal(buffer, "auto") &&
         !vt_parse_size("--buffer", buffer, &request.buffer_bytes, error)) ||
        !vt_parse_choice("--scope", scope, vt_scope_names, &request.scope, error) ||
        !vt_parse_choice("--mode", mode, vt_mode_names, &request.mode, error) ||
        !vt_parse_choice("--when-full", fill, fills, &request.fill, error) ||
        !vt_parse_choice("--timing", timing, timings, &request.timing, error))
        return false;
    request.window_ns = window_ns;
    request.vcpus = vcpus;
    request.only_function = function;
    request.reason = reason;
    if (!check(cli, &request, window_ns, error) ||
        (kallsyms_path && !(kallsyms = vt_kallsyms_load(kallsyms_path, error))))
        return false;
    request.kallsyms = kallsyms;
    if (record(cli, &request, output, error))
        return true;
    g_prefix_error(error, "cannot record %s: ", cli->arguments[0]);
    return false;
}
