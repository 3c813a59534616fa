#include "host/cli/report/report.h"

#include "decoder/analysis/samples/samples.h"
#include "decoder/profile/filter.h"
#include "host/cli/read/period.h"

#define DEFAULT_ROWS 40
#define DEFAULT_CALLS 10

static bool fail_no_function(const struct vt_reading *reading, const char *function, GError **error)
{
    return vt_fail(error, VT_EXIT_FAILED,
                   "no function %s ran in %s%s.\nIts report with --top 0 lists those that did.",
                   function, reading->capture->path,
                   reading->process || reading->vcpu_list || reading->since || reading->until
                       ? ", in the part that you chose"
                       : "");
}

static bool needs_vcpus_of_nodes(const struct vt_views *views)
{
    return views->under && views->by == VT_BY_VCPU;
}

/* A return can show late that earlier costs were under the function, so only the finished trees
 * tell which count. */
static void count_vcpus_under(struct vt_report *report)
{
    const GPtrArray *threads = report->profile->threads;
    g_autofree struct vt_cell *cells = g_new0(struct vt_cell, report->vcpus->len);

    for (unsigned i = 0; i < threads->len; i++) {
        struct vt_profile_node *root = &((struct vt_profile_thread *)threads->pdata[i])->root;
        struct vt_profile_node *node = root;

        for (unsigned depth = 0; (node = vt_profile_next(root, node, false, &depth));)
            if (node->history)
                vt_node_history_sum(node->history, cells);
    }
    for (unsigned i = 0; i < report->vcpus->len; i++)
        report->calls->vcpus[i] = (struct vt_vcpu_costs){cells[i].instructions, cells[i].self_fine};
}

/* Each tree of samples is of one vCPU. */
static void count_sampled_vcpus_under(struct vt_report *report)
{
    const GPtrArray *threads = report->profile->threads;

    for (unsigned i = 0; i < report->vcpus->len; i++) {
        double ticks = 0;

        for (unsigned j = 0; j < threads->len; j++) {
            const struct vt_profile_thread *thread = threads->pdata[j];

            if (thread->vcpu == g_array_index(report->vcpus, int, i))
                ticks += thread->root.total_ticks;
        }
        report->calls->vcpus[i].self_fine = vt_profile_count(ticks * (1 << VT_FINE_BITS));
    }
}

/* Returns an error, or NULL. */
static void *read_times(void *context)
{
    struct vt_report *report = context;
    GError *error = NULL;

    for (unsigned i = 0; report->times && !error && i < report->vcpus->len; i++)
        vt_vcpu_time_read(report->capture, g_array_index(report->vcpus, unsigned, i),
                          report->selection, &report->times[i], &error);
    return error;
}

static bool needs_trees_of_threads(const struct vt_views *views)
{
    return views->by == VT_BY_THREAD && (views->tree || views->under);
}

/* The host's events have nothing to do with the flow, so they can be read meanwhile. */
static bool follow(struct vt_report *report, const struct vt_decoding *decoding,
                   const struct vt_watcher *watcher, GError **error)
{
    report->times = report->info->scope && !vt_capture_skips_host_events(report->info)
                        ? g_new(struct vt_vcpu_time, report->vcpus->len)
                        : NULL;

    GThread *helper =
        decoding->jobs > 1 ? g_thread_try_new("vt-events", read_times, report, NULL) : NULL;

    if (watcher || needs_trees_of_threads(&report->views))
        report->calls =
            vt_calls_follow(report->capture, report->selection, decoding, watcher, error);
    else if (needs_vcpus_of_nodes(&report->views))
        report->calls =
            vt_calls_follow_by_vcpu(report->capture, report->selection, decoding, error);
    else
        report->calls =
            vt_calls_follow_processes(report->capture, report->selection, decoding, error);

    g_autoptr(GError) failure = helper ? g_thread_join(helper) : read_times(report);

    if (!report->calls || !failure)
        return report->calls;
    g_propagate_error(error, g_steal_pointer(&failure));
    return false;
}

static bool analyse(struct vt_report *report, struct vt_reading *reading,
                    const struct vt_watcher *watcher, GError **error)
{
    struct vt_capture *capture = reading->capture;

    if (!follow(report, &reading->decoding, watcher, error))
        return false;
    for (unsigned i = 0;
         vt_capture_skips_exits(report->info) && report->times && i < report->vcpus->len; i++)
        vt_vcpu_samples_split_time(&report->calls->samples->vcpus[i], &report->times[i]);
    report->views.sample_ticks = vt_capture_sample_ticks(report->info);
    report->profile = vt_calls_profile(report->calls);
    if (report->profile->is_cut)
        g_ptr_array_add(capture->warnings, g_strdup(VT_CALLS_CUT_WARNING));
    if (report->views.under && !vt_profile_keep_under(report->profile, report->views.under))
        return fail_no_function(reading, report->views.under, error);
    if (report->slowest && !report->slowest->n_calls)
        return fail_no_function(reading, report->slowest->function, error);
    if (!watcher && !report->calls->samples && report->views.by == VT_BY_THREAD &&
        !needs_trees_of_threads(&report->views))
        report->views.thread_totals = vt_threads_totals(&report->calls->threads);
    if (needs_vcpus_of_nodes(&report->views))
        (report->calls->samples ? count_sampled_vcpus_under : count_vcpus_under)(report);
    vt_views_fill(&report->views, report->profile, NULL);
    report->has_vcpu_costs = (report->has_flow || report->calls->samples) &&
                             (!report->views.under || report->views.by == VT_BY_VCPU);
    return !report->slowest || vt_slowest_explain(report->slowest, capture, error);
}

static bool count_lines(struct vt_report *report, struct vt_reading *reading, GError **error)
{
    report->lines = vt_lines_count(report->capture, report->selection, &reading->decoding,
                                   reading->debug_files, error);
    if (!report->lines || !report->has_flow)
        return report->lines;
    for (unsigned i = 0; i < report->lines->len; i++)
        if (((struct vt_line_row *)report->lines->pdata[i])->line.file)
            return true;
    g_ptr_array_add(report->capture->warnings,
                    g_strdup("no debug file has lines for the code that ran. Give --debug-dir, or "
                             "set DEBUGINFOD_URLS."));
    return true;
}

static bool has_kernel_names(const struct vt_capture *capture)
{
    for (unsigned i = 0; i < capture->image->modules->len; i++) {
        const struct vt_module *module = capture->image->modules->pdata[i];

        if (g_str_equal(module->path, VT_KERNEL_MODULE) && module->symbols->len)
            return true;
    }
    return false;
}

static bool check_syscalls(const struct vt_capture *capture, GError **error)
{
    return (has_kernel_names(capture) && !capture->info.only_function) ||
           vt_fail(error, VT_EXIT_FAILED,
                   "%s lacks the flow or the names of the guest's kernel, which --syscalls needs.\n"
                   "Record with --scope all or kernel, and without --only-function; or import with "
                   "--kallsyms.",
                   capture->path);
}

static void settle_syscalls(struct vt_report *report)
{
    vt_syscalls_settle(report->syscalls);
    if (report->syscalls->is_muddled)
        g_ptr_array_add(report->capture->warnings,
                        g_strdup("where threads are not known, a system call that is switched out "
                                 "counts as unfinished. The agent tells threads apart."));
}

static bool count_exits(struct vt_report *report, const struct vt_reading *reading, GError **error)
{
    if (!report->info->scope)
        return vt_fail(error, VT_EXIT_FAILED,
                       "%s is an import, and so has no VM exits.\n"
                       "Record the VM with 'virt-trace record'; any --scope will do.",
                       report->capture->path);
    report->exits =
        vt_exit_rows_read(report->capture, report->selection, &reading->decoding, error);
    return report->exits;
}

static bool check_period(bool is_given, const char *option, GError **error)
{
    return !is_given ||
           vt_fail(error, VT_EXIT_USAGE,
                   "%s needs the flow of one capture, and a VM's period has only a profile.\n"
                   "Record the VM, or report one round as @ID, from 'virt-trace captures list "
                   "--rounds'.",
                   option);
}

static void report_clear(struct vt_report *report)
{
    vt_views_clear(&report->views);
    g_clear_pointer(&report->profile, vt_profile_free);
    g_clear_pointer(&report->calls, vt_calls_free);
    g_clear_pointer(&report->lines, g_ptr_array_unref);
    g_clear_pointer(&report->exits, vt_exit_rows_free);
    g_free(report->times);
}

bool vt_command_report(struct vt_cli *cli, GError **error)
{
    static const char *const groupings[] = {"function", "module", "process",
                                            "thread",   "vcpu",   NULL};
    VT_AUTO_READING reading = {0};
    __attribute__((cleanup(vt_slowest_finish))) struct vt_slowest slowest = {0};
    __attribute__((cleanup(vt_syscalls_finish))) struct vt_syscalls syscalls = {0};
    __attribute__((cleanup(report_clear))) struct vt_report report = {0};
    g_autofree char *by = NULL;
    g_autofree char *under = NULL;
    g_autofree char *slow = NULL;
    gboolean tree = false, lines = false, wants_syscalls = false, exits = false;
    int top = G_MININT;
    const GOptionEntry entries[] = {
        VT_OPTION("by", 0, &by, "WHAT", "Rows by function, module, process, thread or vcpu"),
        VT_FLAG("tree", &tree,
                "The tree of calls of each process, or with --by thread each thread"),
        VT_OPTION("under", 0, &under, "FUNCTION", "Only this function and what ran beneath it"),
        VT_OPTION("slowest", 0, &slow, "FUNCTION", "Its longest calls, and where their time went"),
        VT_FLAG("syscalls", &wants_syscalls, "System calls by process, with their latencies"),
        VT_FLAG("exits", &exits, "VM exits by reason and by guest function, with their cost"),
        VT_FLAG("lines", &lines, "Instructions by source line, from debug files"),
        {"top", 0, 0, G_OPTION_ARG_INT, &top, "Show N rows (40) or calls (10); 0 for all", "N"},
        {0}};

    if (!vt_reading_parse(&reading, cli, entries, error) ||
        !vt_parse_choice("--by", by, groupings, &report.views.by, error))
        return false;
    if (top < 0 && top != G_MININT)
        return vt_cli_fail_usage(cli, error, "--top cannot be negative");
    if (slow && under)
        return vt_cli_fail_usage(cli, error, "--slowest and --under exclude each other");
    if ((lines || exits) && under)
        return vt_cli_fail_usage(cli, error, "%s and --under exclude each other",
                                 lines ? "--lines" : "--exits");
    if (wants_syscalls && (slow || under))
        return vt_cli_fail_usage(cli, error, "--syscalls excludes --slowest and --under");
    report.views.top = top < 0 ? DEFAULT_ROWS : top;
    report.views.under = under;
    report.views.tree = tree;
    if (vt_period_is_meant(cli->arguments[0]))
        return check_period(slow, "--slowest", error) && check_period(lines, "--lines", error) &&
               check_period(wants_syscalls, "--syscalls", error) &&
               check_period(exits, "--exits", error) &&
               vt_report_period(cli, &reading, &report.views, error);
    if (!vt_reading_open(&reading, cli, error) ||
        (under && !vt_reading_need_profile(&reading, "--under", error)) ||
        (lines && !vt_reading_refuse_samples(&reading, "--lines", error)) ||
        (exits && !vt_reading_need_exits(&reading, "--exits", error)) ||
        (slow && !vt_reading_need_flow(&reading, "--slowest", error)) ||
        (wants_syscalls && !vt_reading_need_flow(&reading, "--syscalls", error)) ||
        (wants_syscalls && !check_syscalls(reading.capture, error)))
        return false;

    struct vt_watcher watcher =
        wants_syscalls ? vt_syscalls_init(&syscalls, &reading.selection)
                       : vt_slowest_init(&slowest, slow, top < 0 ? DEFAULT_CALLS : top);

    report.capture = reading.capture;
    report.info = &reading.capture->info;
    report.selection = &reading.selection;
    report.vcpus = reading.selection.vcpus;
    report.timed = report.info->tsc_hz && report.info->end_tsc;
    report.has_flow = !vt_capture_lacks_flow(report.info);
    report.slowest = slow ? &slowest : NULL;
    report.syscalls = wants_syscalls ? &syscalls : NULL;
    if ((exits && !count_exits(&report, &reading, error)) ||
        !analyse(&report, &reading, slow || wants_syscalls ? &watcher : NULL, error) ||
        (lines && !count_lines(&report, &reading, error)))
        return false;
    if (wants_syscalls)
        settle_syscalls(&report);
    (cli->json ? vt_report_print_json : vt_report_print_text)(&report);
    return true;
}
