#include "decoder/analysis/profile.h"
#include "decoder/analysis/vcpu-time.h"
#include "host/cli/reading.h"

#include <inttypes.h>
#include <math.h>

#define DEFAULT_ROWS 40
#define SHOWN_GAPS 10

struct report {
    const struct vt_capture *capture;
    const struct vt_capture_info *info;
    const GArray *vcpus;
    struct vt_profile *profile;
    struct vt_vcpu_time *times; /* NULL for an import */
    bool timed;
};

static const char *const state_keys[VT_N_VCPU_STATES] = {"guest_ns", "host_ns", "preempted_ns",
                                                         "asleep_ns", "unknown_ns"};

static uint64_t to_ns(const struct report *report, double ticks)
{
    return vt_capture_ns(report->info, CLAMP(ticks, 0, 0x1p62));
}

static void add_function(const struct report *report, const struct vt_row *row, json_object *item)
{
    vt_json_text(item, "name", row->function->name);
    vt_json_text(item, "module", row->function->module);
    vt_json_text(item, "process", row->process->name);
    vt_json_number_if(item, "pid", row->process->pid >= 0, row->process->pid);
    if (row->process->root)
        vt_json_hex(item, "cr3", row->process->root);
    else
        vt_json_text(item, "cr3", NULL);
    vt_json_number(item, "calls", row->calls);
    vt_json_number(item, "instructions", row->instructions);
    vt_json_number_if(item, "self_ns", report->timed, to_ns(report, row->self_ticks));
    vt_json_number_if(item, "total_ns", report->timed, to_ns(report, row->total_ticks));
    vt_json_number_if(item, "wall_ns", report->timed, to_ns(report, row->wall_ticks));
    vt_json_number_if(item, "max_wall_ns", report->timed, to_ns(report, row->max_wall_ticks));
}

static void add_vcpu(const struct report *report, unsigned index, json_object *item)
{
    struct vt_vcpu_time time = report->times ? report->times[index] : (struct vt_vcpu_time){0};

    vt_json_number(item, "vcpu", g_array_index(report->vcpus, unsigned, index));
    vt_json_number_if(item, "exits", report->times, time.exits);
    vt_json_number_if(item, "switches", report->times, time.switches);
    for (int state = 0; state < VT_N_VCPU_STATES; state++)
        vt_json_number_if(item, state_keys[state], report->times,
                          vt_capture_ns(report->info, time.ticks[state]));
}

static void print_json(const struct report *report)
{
    const struct vt_profile *profile = report->profile;
    json_object *result = json_object_new_object(), *list;

    vt_json_describe_capture(result, report->info, report->capture->warnings);
    vt_json_number(result, "instructions", profile->instructions);
    vt_json_number(result, "calls", profile->calls);
    vt_json_number(result, "decode_errors", profile->decode_errors);
    json_object_object_add(result, "coverage",
                           isnan(profile->coverage) ? NULL
                                                    : json_object_new_double(profile->coverage));
    vt_json_bool(result, "estimated", false);

    list = vt_json_array(result, "vcpus");
    for (unsigned i = 0; i < report->vcpus->len; i++)
        add_vcpu(report, i, vt_json_item(list));
    list = vt_json_array(result, "gaps");
    for (unsigned i = 0; i < profile->gaps->len; i++) {
        const struct vt_gap *gap = &g_array_index(profile->gaps, struct vt_gap, i);
        json_object *item = vt_json_item(list);

        vt_json_number(item, "vcpu", gap->vcpu);
        vt_json_text(item, "cause", gap->cause);
        vt_json_number_if(item, "start_ns", report->timed,
                          vt_capture_time_ns(report->info, gap->begin_tsc));
        vt_json_number_if(item, "end_ns", report->timed,
                          vt_capture_time_ns(report->info, gap->end_tsc));
    }
    list = vt_json_array(result, "functions");
    for (unsigned i = 0; i < profile->rows->len; i++)
        add_function(report, profile->rows->pdata[i], vt_json_item(list));
    vt_json_print(result);
}

static void print_heading(const struct report *report)
{
    const struct vt_capture_info *info = report->info;
    const struct vt_profile *profile = report->profile;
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
    if (info->ended)
        printf(", ended early (%s)", info->ended);
    printf("\n%s instructions, %s decode errors", vt_format_count(profile->instructions).text,
           vt_format_count(profile->decode_errors).text);
    if (!isnan(profile->coverage))
        printf(", coverage %.1f%%", floor(profile->coverage * 1000) / 10);
    putchar('\n');
    for (unsigned i = 0; i < report->capture->warnings->len; i++)
        printf("Warning: %s\n", (char *)report->capture->warnings->pdata[i]);
}

static void print_vcpus(const struct report *report)
{
    printf("\n%5s %9s %9s %9s %9s %9s %10s %9s\n", "VCPU", "GUEST", "HOST", "PREEMPTED", "ASLEEP",
           "UNKNOWN", "EXITS", "SWITCHES");
    for (unsigned i = 0; i < report->vcpus->len; i++) {
        const struct vt_vcpu_time *time = &report->times[i];

        printf("%5u", g_array_index(report->vcpus, unsigned, i));
        for (int state = 0; state < VT_N_VCPU_STATES; state++)
            printf(" %9s",
                   vt_format_duration(vt_capture_ns(report->info, time->ticks[state])).text);
        printf(" %10s %9s\n", vt_format_count(time->exits).text,
               vt_format_count(time->switches).text);
    }
}

static void print_functions(const struct report *report, unsigned limit)
{
    GPtrArray *rows = report->profile->rows;
    unsigned shown = limit ? MIN(limit, rows->len) : rows->len;
    int module_width = 14;
    double all_ticks = 0;

    for (unsigned i = 0; i < rows->len; i++) {
        const struct vt_row *row = rows->pdata[i];

        all_ticks += row->self_ticks;
        if (i < shown && row->function->module)
            module_width = CLAMP((int)strlen(row->function->module), module_width, 32);
    }
    printf("\n%6s %14s %10s   %-16s %-*s %s\n", "SELF", "INSTRUCTIONS", "CALLS", "PROCESS",
           module_width, "MODULE", "FUNCTION");
    for (unsigned i = 0; i < shown; i++) {
        const struct vt_row *row = rows->pdata[i];
        g_autofree char *unnamed =
            row->process->root ? g_strdup_printf("cr3:%" PRIx64, row->process->root) : NULL;
        double share = all_ticks > 0 ? row->self_ticks / all_ticks
                                     : (double)row->instructions / report->profile->instructions;

        printf("%5.1f%% %14s %10s   %-16s %-*s %s\n", 100 * share, vt_format_count(row->instructions).text,
               vt_format_count(row->calls).text, row->process->name ?: unnamed ?: "?", module_width,
               row->function->module ?: "?", row->function->name ?: "[unknown]");
    }
    if (shown < rows->len)
        printf("... and %u more; --top 0 shows all.\n", rows->len - shown);
}

static const char *explain(const char *cause)
{
    static const char *const causes[][2] = {
        {"buffer-full", "the trace buffer filled; use a larger --buffer, or a narrower --scope"},
        {"overflow", "the CPU dropped packets; trace less, with --scope or --timing normal"},
        {"overwritten", "the ring kept only the end; use a larger --buffer"},
        {"no-code", "the code that ran could not be read, as when its process had gone"},
        {"code-mismatch", "the code differs from what ran, as when it was patched meanwhile"},
        {"nested-guest", "the guest ran a guest of its own, which is never kept"},
        {"unknown-owner", "what ran could not be told from another VM's, so it was dropped"},
        {"host-events-lost", "switches or exits were lost; the flow itself is whole"},
        {"moved-off-core", "the vCPU was moved to an untraced CPU; use --mode thread"},
        {"no-pt-in-vmx", "this CPU cannot trace guests; see 'virt-trace doctor'"},
    };

    for (size_t i = 0; i < G_N_ELEMENTS(causes); i++)
        if (g_str_equal(cause, causes[i][0]))
            return causes[i][1];
    return "trace is missing up to the next point at which it could be picked up";
}

static void print_gaps(const struct report *report)
{
    const GArray *gaps = report->profile->gaps;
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

bool vt_command_report(struct vt_cli *cli, GError **error)
{
    VT_AUTO_READING reading = {0};
    int top = DEFAULT_ROWS;
    const GOptionEntry entries[] = {
        {"top", 0, 0, G_OPTION_ARG_INT, &top, "Show N functions (40); 0 for all", "N"}, {0}};

    if (!vt_reading_parse(&reading, cli, entries, error) ||
        (top < 0 && !vt_cli_fail_usage(cli, error, "--top cannot be negative")) ||
        !vt_reading_open(&reading, cli, error))
        return false;

    const struct vt_capture_info *info = &reading.capture->info;
    const GArray *vcpus = reading.selection.vcpus;
    g_autofree struct vt_vcpu_time *times =
        info->scope ? g_new(struct vt_vcpu_time, vcpus->len) : NULL;
    g_autoptr(vt_profile) profile =
        vt_profile_build(reading.capture, &reading.selection, reading.engine, error);
    struct report report = {reading.capture, info,  vcpus,
                            profile,         times, info->tsc_hz && info->end_tsc};

    if (!profile)
        return false;
    for (unsigned i = 0; times && i < vcpus->len; i++)
        if (!vt_vcpu_time_read(reading.capture, g_array_index(vcpus, unsigned, i),
                               &reading.selection, &times[i], error))
            return false;
    if (cli->json) {
        print_json(&report);
        return true;
    }
    print_heading(&report);
    if (times)
        print_vcpus(&report);
    if (profile->rows->len)
        print_functions(&report, top);
    if (profile->gaps->len)
        print_gaps(&report);
    return true;
}
