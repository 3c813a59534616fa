#include "host/cli/report/report.h"

#include <inttypes.h>
#include <math.h>

#define SHOWN_GAPS 10
#define SHOWN_PARTS 8
#define EXIT_COLUMNS " SHARE      EXITS      COST     MEAN      MAX   "

static struct vt_text duration(const struct vt_report *report, double ticks)
{
    return report->timed ? vt_format_duration(vt_report_ns(report, ticks)) : (struct vt_text){"-"};
}

/* Rounded down, so that 100% means all. */
static double whole_tenths(double share)
{
    return floor(share * 1000) / 10;
}

static void print_totals(const struct vt_report *report)
{
    const struct vt_calls *calls = report->calls;
    g_autofree char *no_flow = vt_capture_why_no_flow(report->info);
    double of_flow = vt_flow_coverage(report->info, calls);
    double of_events = vt_events_coverage(report->info, calls);

    if (no_flow) {
        printf("This capture has no flow: %s\n", no_flow);
        if (of_events < 1)
            printf("The host's events cover %.1f%% of the window.\n", whole_tenths(of_events));
        return;
    }
    printf("%s instructions, %s decode errors",
           vt_views_format(&report->views, VT_COLUMN_INSTRUCTIONS,
                           report->views.sum[VT_COLUMN_INSTRUCTIONS])
               .text,
           vt_format_count(calls->decode_errors).text);
    if (isnan(of_flow))
        puts(", coverage unknown");
    else
        printf(", coverage %.1f%%\n", whole_tenths(of_flow));
}

static void print_heading(const struct vt_report *report)
{
    const struct vt_capture_info *info = report->info;
    g_autoptr(GDateTime) start = g_date_time_new_from_unix_utc(info->begin_unix_ns / 1000000000);
    g_autofree char *when =
        start && info->begin_unix_ns ? g_date_time_format(start, " from %F %T UTC") : NULL;

    printf("%s: %u vCPU%s", info->vm_name ?: "Imported", report->vcpus->len,
           report->vcpus->len == 1 ? "" : "s");
    if (report->timed)
        printf(", %s%s", vt_format_duration(vt_capture_time_ns(info, info->end_tsc)).text,
               when ?: "");
    if (info->scope)
        printf(", scope %s", info->scope);
    if (info->only_function)
        printf(", only %s", info->only_function);
    if (report->views.under)
        printf(", under %s", report->views.under);
    if (info->ended)
        printf(", ended early (%s)", info->ended);
    putchar('\n');
    (report->calls->samples ? vt_report_print_sample_totals : print_totals)(report);
    if (info->trigger && info->fired)
        printf("Taken when '%s': %s\n", info->trigger, info->fired);
    for (unsigned i = 0; i < report->capture->warnings->len; i++)
        printf("Warning: %s\n", (char *)report->capture->warnings->pdata[i]);
}

static void print_vcpus(const struct vt_report *report)
{
    printf("\n%5s %9s %9s %9s %9s %9s %10s %9s\n", "VCPU", "GUEST", "HOST", "PREEMPTED", "ASLEEP",
           "UNKNOWN", "EXITS", "SWITCHES");
    for (unsigned i = 0; i < report->vcpus->len; i++) {
        const struct vt_vcpu_time *time = &report->times[i];

        printf("%5u", g_array_index(report->vcpus, unsigned, i));
        for (int state = 0; state < VT_N_VCPU_STATES; state++)
            printf(" %9s",
                   vt_format_duration(vt_capture_ns(report->info, time->ticks[state])).text);
        printf(" %10s %9s\n",
               vt_capture_skips_exits(report->info) ? "-" : vt_format_count(time->exits).text,
               vt_format_count(time->switches).text);
    }
}

static void print_functions(const struct vt_report *report)
{
    const GPtrArray *rows = report->views.functions;
    int module_width = 14;

    for (unsigned i = 0; i < vt_views_shown(&report->views, rows); i++) {
        const struct vt_row *row = rows->pdata[i];

        module_width = CLAMP((int)strlen(row->function->module ?: ""), module_width, 32);
    }
    printf("\n%6s %14s %10s   %-16s %-*s %s\n", "SELF", "INSTRUCTIONS", "CALLS", "PROCESS",
           module_width, "MODULE", "FUNCTION");
    for (unsigned i = 0; i < vt_views_shown(&report->views, rows); i++) {
        const struct vt_row *row = rows->pdata[i];
        g_autofree char *process = vt_process_label(row->thread->process, "?");

        printf("%5.1f%% %14s %10s   %-16s %-*s %s",
               vt_views_percent(&report->views, row->own[VT_COLUMN_TIME],
                                row->own[VT_COLUMN_INSTRUCTIONS]),
               vt_views_format(&report->views, VT_COLUMN_INSTRUCTIONS,
                               row->own[VT_COLUMN_INSTRUCTIONS])
                   .text,
               vt_views_format(&report->views, VT_COLUMN_CALLS, row->own[VT_COLUMN_CALLS]).text,
               process, module_width, row->function->module ?: "?",
               row->function->name ?: "[unknown]");
        printf(row->function->name ? "\n" : " (%s)\n", vt_function_why_unknown(row->function));
    }
    vt_views_print_rest(&report->views, rows);
}

static void print_lines(const struct vt_report *report)
{
    printf("\n%6s %14s   %-32s %s\n", "SHARE", "INSTRUCTIONS", "FUNCTION", "LINE");
    for (unsigned i = 0; i < vt_views_shown(&report->views, report->lines); i++) {
        const struct vt_line_row *row = report->lines->pdata[i];
        g_autofree char *name = vt_place_name(&row->place);

        printf("%5.1f%% %14s   %-32s ",
               100.0 * row->instructions / MAX(report->views.sum[VT_COLUMN_INSTRUCTIONS], 1),
               vt_format_count(row->instructions).text, name ?: "[unknown]");
        printf(row->line.file ? "%s:%d\n" : "?\n", row->line.file, row->line.number);
    }
    vt_views_print_rest(&report->views, report->lines);
}

static void print_share(const struct vt_report *report, double ticks, double instructions,
                        const char *label)
{
    const struct vt_views *views = &report->views;

    printf("%5.1f%% %14s %9s   %s\n", vt_views_percent(views, ticks, instructions),
           report->calls->samples
               ? vt_format_count(vt_views_samples(views, ticks)).text
               : vt_views_format(views, VT_COLUMN_INSTRUCTIONS, instructions).text,
           duration(report, ticks).text, label);
}

static void print_groups(const struct vt_report *report)
{
    static const char *const titles[] = {NULL, "MODULE", "PROCESS", "THREAD", "VCPU"};
    const GPtrArray *rows = report->views.groups;

    printf("\n%6s %14s %9s   %s\n", "SELF", report->calls->samples ? "SAMPLES" : "INSTRUCTIONS",
           "RUNNING", titles[report->views.by]);
    for (unsigned i = 0; report->views.by == VT_BY_VCPU && i < report->vcpus->len; i++)
        print_share(report, vt_fine_ticks(report->calls->vcpus[i].self_fine),
                    report->calls->vcpus[i].instructions,
                    vt_format_count(g_array_index(report->vcpus, unsigned, i)).text);
    if (report->views.by == VT_BY_VCPU)
        return;
    for (unsigned i = 0; i < vt_views_shown(&report->views, rows); i++) {
        const struct vt_row *row = rows->pdata[i];
        g_autofree char *owner = vt_views_owner_label(row->thread->process, row->thread->name,
                                                      row->thread->tid, report->views.by);

        print_share(report, row->own[VT_COLUMN_TIME], row->own[VT_COLUMN_INSTRUCTIONS],
                    report->views.by == VT_BY_MODULE ? row->function->module ?: "?" : owner);
    }
    vt_views_print_rest(&report->views, rows);
}

static void print_call(const struct vt_report *report, const struct vt_call *call)
{
    static const char *const causes[VT_N_CAUSES] = {"running",
                                                    "in interrupts",
                                                    "preempted in the guest",
                                                    "blocked in the guest",
                                                    "switched out in the guest",
                                                    "in the hypervisor",
                                                    "preempted on the host",
                                                    "asleep on the host",
                                                    "not traced"};
    g_autofree char *owner = vt_views_owner_label(call->thread->process, call->thread->name,
                                                  call->thread->tid, VT_BY_THREAD);
    unsigned shown = report->views.top ? MIN(SHOWN_PARTS, call->parts->len) : call->parts->len;

    putchar('\n');
    if (report->timed)
        printf("%s wall, %s running, from %s: ", duration(report, call->wall_ticks).text,
               duration(report, call->ticks[VT_CAUSE_RUNNING] + call->ticks[VT_CAUSE_INTERRUPTED])
                   .text,
               vt_format_duration(vt_capture_time_ns(report->info, call->begin_tsc)).text);
    printf("%s instructions in %s%s\n", vt_format_count(call->instructions).text, owner,
           call->complete ? "" : "; only part of it was seen");
    for (unsigned i = 0; i < shown; i++) {
        const struct vt_part *part = &g_array_index(call->parts, struct vt_part, i);

        printf("  %5.1f%% %9s   %-26s %s\n",
               call->wall_ticks > 0 ? 100 * part->ticks / call->wall_ticks
                                    : 100.0 * part->instructions / call->instructions,
               duration(report, part->ticks).text, causes[part->cause],
               part->function->name ?: "[unknown]");
    }
}

static void print_slowest(const struct vt_report *report)
{
    const struct vt_slowest *slowest = report->slowest;

    printf("\nThe longest %u of %s calls of %s:\n", slowest->longest->len,
           vt_format_count(slowest->n_calls).text, slowest->function);
    for (unsigned i = 0; i < slowest->longest->len; i++)
        print_call(report, slowest->longest->pdata[i]);
}

static void print_syscall(const struct vt_report *report, const struct vt_syscall_row *row)
{
    static const unsigned percents[] = {50, 90, 99, 100};
    g_autofree char *process = vt_process_label(row->process, "?");

    printf("%10s %9s %9s", vt_format_count(row->latencies->len).text,
           duration(report, row->total_ticks).text, duration(report, row->wall_ticks).text);
    for (size_t i = 0; i < G_N_ELEMENTS(percents); i++)
        printf(" %8s", row->latencies->len
                           ? duration(report, vt_syscall_percentile(row, percents[i])).text
                           : "-");
    printf(row->process->pid >= 0 ? " %7" PRId64 : "       ?", row->process->pid);
    printf("  %-16s %s%s", process, row->name ?: "[none]", row->is_32_bit ? " [32-bit]" : "");
    printf(row->unfinished ? " (%s unfinished)\n" : "\n", vt_format_count(row->unfinished).text);
}

static void print_syscalls(const struct vt_report *report)
{
    const GPtrArray *rows = report->syscalls->rows;

    if (!rows->len) {
        puts("\nNo system call began.");
        return;
    }
    printf("\n%10s %9s %9s %8s %8s %8s %8s %7s  %-16s %s\n", "CALLS", "RUNNING", "WALL", "P50",
           "P90", "P99", "MAX", "PID", "PROCESS", "SYSCALL");
    for (unsigned i = 0; i < vt_views_shown(&report->views, rows); i++)
        print_syscall(report, rows->pdata[i]);
    vt_views_print_rest(&report->views, rows);
}

static void print_exit_costs(const struct vt_report *report, const struct vt_exit_row *row)
{
    printf("%5.1f%% %10s %9s %8s %8s   ",
           100.0 * row->cost_ticks / MAX(report->exits->sum.cost_ticks, 1),
           vt_format_count(row->count).text, duration(report, row->cost_ticks).text,
           duration(report, (double)row->cost_ticks / row->count).text,
           duration(report, row->max_cost_ticks).text);
}

static void print_exit_sites(const struct vt_report *report)
{
    const GPtrArray *rows = report->exits->sites;
    int reason_width = 8, module_width = 14;

    for (unsigned i = 0; i < vt_views_shown(&report->views, rows); i++) {
        const struct vt_exit_row *row = rows->pdata[i];

        reason_width = MAX((int)strlen(row->reason), reason_width);
        module_width = CLAMP((int)strlen(row->site.module ?: ""), module_width, 32);
    }
    printf("\n%s%-*s %-16s %-*s %s\n", EXIT_COLUMNS, reason_width, "REASON", "PROCESS",
           module_width, "MODULE", "FUNCTION");
    for (unsigned i = 0; i < vt_views_shown(&report->views, rows); i++) {
        const struct vt_exit_row *row = rows->pdata[i];

        print_exit_costs(report, row);
        printf("%-*s %-16s %-*s %s", reason_width, row->reason, row->site.process ?: "?",
               module_width, row->site.module ?: "?", row->site.function ?: "[unknown]");
        printf(!row->site.function && row->ip ? " 0x%" PRIx64 "\n" : "\n", row->ip);
    }
    vt_views_print_rest(&report->views, rows);
}

static void print_exits(const struct vt_report *report)
{
    const struct vt_exit_rows *exits = report->exits;

    if (!exits->sum.count) {
        puts("\nNo VM exit was recorded.");
        return;
    }
    printf("\n%s exit%s cost %s in the hypervisor.\n%sREASON\n",
           vt_format_count(exits->sum.count).text, exits->sum.count == 1 ? "" : "s",
           duration(report, exits->sum.cost_ticks).text, EXIT_COLUMNS);
    for (unsigned i = 0; i < vt_views_shown(&report->views, exits->reasons); i++) {
        const struct vt_exit_row *row = exits->reasons->pdata[i];

        print_exit_costs(report, row);
        puts(row->reason);
    }
    vt_views_print_rest(&report->views, exits->reasons);
    if (g_strcmp0(report->info->scope, "host") != 0)
        print_exit_sites(report);
    else
        puts("Under --scope host, the guest code that they came from is not recorded.");
}

static const char *explain(const char *cause)
{
    static const char *const causes[][2] = {
        {"buffer-full", "the trace buffer filled; use a larger --buffer, or a narrower --scope"},
        {"between-windows", "background profiling traces only a part of the time"},
        {"thinned", "'why' traces only a part of the time where more would not fit"},
        {"overflow", "the CPU dropped packets; trace less, with --scope or --timing normal"},
        {"overwritten", "the ring kept only the end; use a larger --buffer"},
        {"no-code",
         "the code that ran could not be read, as when its process had gone or a JIT changed it"},
        {"code-mismatch", "the code differs from what ran, as when it was patched meanwhile"},
        {"unknown-instruction", "the length of an instruction is unknown to this engine; try the "
                                "default --engine, or a newer virt-trace"},
        {"nested-guest", "the guest ran a guest of its own, which is never kept"},
        {"unknown-owner", "what ran could not be told from another VM's, so it was dropped"},
        {"host-events-lost", "switches or exits were lost; no flow was lost with them"},
        {"samples-lost", "the buffer filled, or the worker did not unwind them; use a larger "
                         "--buffer, or a lower --rate"},
        {"store-full", "the capture had used up its room in the store; raise 'store'"},
        {"moved-off-core", "the vCPU was moved to an untraced CPU; use --mode thread"},
        {"cpu-offline", "a traced CPU of the host was offline, or had just come back"},
        {"no-flow",
         "the host saw the vCPU run, and there is no trace of that; the cause is unknown"},
        {"no-pt-in-vmx", "this CPU cannot trace guests; see 'virt-trace doctor'"},
    };

    for (size_t i = 0; i < G_N_ELEMENTS(causes); i++)
        if (g_str_equal(cause, causes[i][0]))
            return causes[i][1];
    return "trace is missing up to the next point at which it could be picked up";
}

static void print_gaps(const struct vt_report *report)
{
    const GArray *gaps = report->calls->gaps;
    g_autoptr(GHashTable) explained = g_hash_table_new(g_str_hash, g_str_equal);

    printf("\n%u gap%s:\n", gaps->len, gaps->len == 1 ? "" : "s");
    for (unsigned i = 0; i < gaps->len; i++) {
        const struct vt_gap *gap = &g_array_index(gaps, struct vt_gap, i);
        bool first = g_hash_table_add(explained, (void *)gap->cause);

        if (!first && i >= SHOWN_GAPS)
            continue;
        printf("  vCPU %u", gap->vcpu);
        if (report->timed)
            printf(" at %s for %s",
                   vt_format_duration(vt_capture_time_ns(report->info, gap->begin_tsc)).text,
                   vt_format_duration(vt_capture_ns(report->info, gap->end_tsc - gap->begin_tsc))
                       .text);
        printf(first ? ": %s (%s)\n" : ": %s\n", gap->cause, explain(gap->cause));
    }
    if (gaps->len > SHOWN_GAPS)
        puts("  ... --json lists them all.");
}

void vt_report_print_text(const struct vt_report *report)
{
    print_heading(report);
    if (report->times)
        print_vcpus(report);
    if (report->views.by != VT_BY_FUNCTION && (report->has_flow || report->calls->samples))
        print_groups(report);
    else if (report->views.functions->len && !report->views.tree && !report->slowest &&
             !report->lines && !report->syscalls && !report->exits)
        (report->calls->samples ? vt_report_print_sampled_functions : print_functions)(report);
    if (report->views.tree)
        vt_views_print_trees(&report->views);
    if (report->slowest)
        print_slowest(report);
    if (report->syscalls)
        print_syscalls(report);
    if (report->exits)
        print_exits(report);
    if (report->lines && report->has_flow)
        print_lines(report);
    if (report->calls->gaps->len)
        print_gaps(report);
}
