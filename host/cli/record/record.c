#include "host/cli/record/record.h"

#include "decoder/image/kallsyms-text.h"
#include "decoder/text.h"
#include "host/method/method.h"
#include "host/recording/recording.h"
#include "hv/perf/pt-usage.h"

#include <signal.h>
#include <sys/signalfd.h>

void vt_record_say_queued(void)
{
    fputs("Waiting for another recording of this VM to end.\n", stderr);
}

void vt_record_say_opened(const char *vm_name, uint64_t window_ns)
{
    g_autofree char *name = vt_printable(vm_name);

    fprintf(stderr, "Recording %s for %s; Ctrl-C ends it early.\n", name,
            vt_format_duration(window_ns).text);
}

void vt_record_say_warning(struct vt_recorded *recorded, const char *warning)
{
    g_free(recorded->warning);
    recorded->warning = vt_printable_line(warning);
    vt_cli_warn(recorded->warning);
}

void vt_record_say_closed(const char *ended, const char *mode, uint64_t raw_bytes)
{
    g_autofree char *size = g_format_size(raw_bytes);
    g_autofree char *early = g_strdup_printf("the window has ended early (%s)", ended ?: "");

    if (!g_strcmp0(ended, VT_ENDED_BY_STOP))
        vt_cli_warn("the VM stopped during the window");
    else if (ended && !g_str_equal(ended, VT_ENDED_BY_USER))
        vt_cli_warn(early);
    if (mode)
        fprintf(stderr, "Sieved %s of trace in %s mode; reading the guest's code and names.\n",
                size, mode);
}

char *vt_record_path(const char *output, const char *vm_name)
{
    if (output)
        return g_strdup(output);

    g_autoptr(GDateTime) now = g_date_time_new_now_local();
    g_autofree char *stamp = g_date_time_format(now, "%Y%m%d-%H%M%S");
    g_autofree char *name =
        g_strcanon(g_strdup(vm_name), G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "-_.", '_');
    char *path = g_strdup_printf("%s-%s.vtrace", name, stamp);

    for (int number = 2; g_file_test(path, G_FILE_TEST_EXISTS); number++) {
        g_free(path);
        path = g_strdup_printf("%s-%s-%d.vtrace", name, stamp, number);
    }
    return path;
}

/* A shell starts background jobs with SIGINT ignored, but a blocked signal is delivered all the
 * same. */
int vt_record_take_over_signals(void)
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

void vt_recorded_set(struct vt_recorded *recorded, const char *path, json_object *description)
{
    recorded->has_begun = true;
    recorded->path = g_strdup(path);
    recorded->description = json_object_get(description);
}

void vt_recorded_clear(struct vt_recorded *recorded)
{
    g_free(recorded->warning);
    g_free(recorded->path);
    json_object_put(recorded->description);
}

bool vt_record(struct vt_cli *cli, struct vt_request *request, const char *name, const char *output,
               struct vt_recorded *recorded, GError **error)
{
    sigset_t blocked;
    bool has_daemon;

    sigprocmask(SIG_BLOCK, NULL, &blocked);

    bool done =
        vt_cli_find_daemon(cli, &has_daemon, error) &&
        (has_daemon || name ? vt_record_by_daemon(cli, request, name, output, recorded, error)
                            : vt_record_here(cli, request, output, recorded, error));

    /* `why` goes on to decode, or to try again, and that can be interrupted as usual. */
    if (request->surroundings)
        sigprocmask(SIG_SETMASK, &blocked, NULL);
    return done;
}

/* The job falls back where PT is missing. That it is busy shows only as its events are opened. */
static bool record_or_sample(struct vt_cli *cli, struct vt_request *request, const char *name,
                             const char *output, struct vt_recorded *recorded, GError **error)
{
    g_autoptr(GError) failure = NULL;

    if (vt_record(cli, request, name, output, recorded, &failure))
        return true;
    if (recorded->has_begun || !vt_method_may_fall_back(request) ||
        !g_str_has_prefix(failure->message, VT_PT_BUSY)) {
        g_propagate_error(error, g_steal_pointer(&failure));
        return false;
    }
    vt_method_fall_back(request, failure);

    g_autofree char *cause = (char *)request->without_pt;

    fprintf(stderr, "Sampling in place of PT, since %s\n", cause);
    return vt_record(cli, request, name, output, recorded, error);
}

static bool check_method(const struct vt_cli *cli, const struct vt_request *request, int rate_hz,
                         GError **error)
{
    const char *of_pt = vt_request_option_of_pt(request);
    bool is_sampled = request->method == VT_METHOD_SAMPLE;

    if (request->scope == VT_SCOPE_HOST && (is_sampled || rate_hz != G_MININT))
        return vt_cli_fail_usage(cli, error, "--scope host takes no samples of the guest");
    if (is_sampled && of_pt)
        return vt_cli_fail_usage(cli, error, "%s needs PT, which --method sample does not use",
                                 of_pt);
    if (rate_hz == G_MININT)
        return true;
    if (request->method == VT_METHOD_PT || of_pt)
        return vt_cli_fail_usage(cli, error, "--rate is for samples, and %s is for PT",
                                 of_pt ?: "--method pt");
    return (rate_hz >= 1 && rate_hz <= VT_MAX_RATE_HZ) ||
           vt_cli_fail_usage(cli, error, "--rate must be from 1 to %d", VT_MAX_RATE_HZ);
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

static void warn_if_cut(const char *path, const char *kallsyms)
{
    g_autoptr(vt_kallsyms) listing = vt_kallsyms_parse(kallsyms);
    g_autofree char *warning = g_strdup_printf("%s " VT_KALLSYMS_CUT, path);

    if (listing->is_cut)
        vt_cli_warn(warning);
}

bool vt_command_record(struct vt_cli *cli, GError **error)
{
    g_autofree char *window = NULL, *output = NULL, *vcpu_list = NULL, *scope = NULL,
                    *function = NULL;
    g_autofree char *mode = NULL, *buffer = NULL, *fill = NULL, *timing = NULL, *reason = NULL;
    g_autofree char *kallsyms_path = NULL, *kallsyms = NULL, *name = NULL, *method = NULL;
    gboolean over_budget = false;
    int rate_hz = G_MININT;
    const GOptionEntry entries[] = {
        VT_OPTION("for", 0, &window, "DURATION", "How long to record, such as 500ms"),
        VT_OPTION("output", 'o', &output, "FILE", "The capture (VM-TIMESTAMP.vtrace)"),
        VT_OPTION("vcpu", 0, &vcpu_list, "LIST", "Only these vCPUs, such as 0,2-3"),
        VT_OPTION("scope", 0, &scope, "all|kernel|user|host", "What to record; host needs no PT"),
        VT_OPTION("method", 0, &method, "auto|pt|sample", "auto samples where PT cannot be had"),
        {"rate", 0, 0, G_OPTION_ARG_INT, &rate_hz, "Samples of a vCPU in each second (99)", "HZ"},
        VT_OPTION("only-function", 0, &function, "NAME", "Trace only inside this function"),
        VT_OPTION("mode", 0, &mode, "auto|thread|core", "Trace vCPU threads, or their CPUs"),
        VT_OPTION("buffer", 0, &buffer, "auto|SIZE", "The trace buffer of each vCPU"),
        VT_OPTION("when-full", 0, &fill, "drain|stop|overwrite",
                  "Keep it all, the start, or the end"),
        VT_OPTION("timing", 0, &timing, "normal|fine", "fine adds cycle packets"),
        VT_OPTION("kallsyms", 0, &kallsyms_path, "FILE",
                  "The guest's /proc/kallsyms, if it has no agent"),
        VT_OPTION("reason", 0, &reason, "TEXT", "Why; it is stored in the capture"),
        VT_FLAG("over-budget", &over_budget, "Pass the VM's limit on overhead; this is audited"),
        VT_OPTION("name", 0, &name, "NAME", "Of its session in the daemon"),
        {0},
    };
    g_autoptr(GArray) vcpus = NULL;
    struct vt_request request = {.method = VT_METHOD_AUTO};
    VT_AUTO_RECORDED recorded = {0};
    int64_t window_ns = 0;

    if (!vt_cli_parse(cli, entries, error) ||
        (window && !vt_parse_duration("--for", window, &window_ns, error)) ||
        (vcpu_list && !(vcpus = vt_parse_list("--vcpu", vcpu_list, error))) ||
        (buffer && !g_str_equal(buffer, "auto") &&
         !vt_parse_size("--buffer", buffer, &request.buffer_bytes, error)) ||
        !vt_parse_choice("--scope", scope, vt_scope_names, &request.scope, error) ||
        !vt_parse_choice("--method", method, vt_method_names, &request.method, error) ||
        !vt_parse_choice("--mode", mode, vt_mode_names, &request.mode, error) ||
        !vt_parse_choice("--when-full", fill, vt_fill_names, &request.fill, error) ||
        !vt_parse_choice("--timing", timing, vt_timing_names, &request.timing, error))
        return false;
    request.window_ns = window_ns;
    request.has_scope = scope;
    request.vcpus = vcpus;
    request.only_function = function;
    request.reason = reason;
    request.over_budget = over_budget;
    request.rate_hz = MAX(rate_hz, 0);
    if (!check(cli, &request, window_ns, error) || !check_method(cli, &request, rate_hz, error) ||
        (kallsyms_path && !(kallsyms = vt_kallsyms_load(kallsyms_path, error))))
        return false;
    if (kallsyms)
        warn_if_cut(kallsyms_path, kallsyms);
    request.kallsyms = kallsyms;
    if (!record_or_sample(cli, &request, name, output, &recorded, error)) {
        g_prefix_error(error, "cannot record %s: ", cli->arguments[0]);
        return false;
    }
    vt_cli_print_capture(cli, recorded.path, recorded.description, recorded.warning);
    return true;
}
