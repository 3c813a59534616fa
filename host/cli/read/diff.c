#include "host/cli/read/diff.h"

#include "decoder/analysis/coverage.h"
#include "decoder/export/html/page.h"
#include "decoder/profile/rows.h"
#include "decoder/why/disclose.h"
#include "host/cli/read/interrupt.h"
#include "host/cli/read/period.h"

#include <math.h>

#define DEFAULT_ROWS 10

/* More rounds than this share slices. */
#define MAX_PERIOD_SLICES 100

/* Times differ a little between any two hosts. */
#define NOTABLE_TIME_CHANGE 0.05

const char *const vt_weight_names[] = {"instructions", "time", NULL};

static void take_warnings(struct vt_diff_report *report, int index, const GPtrArray *warnings)
{
    for (unsigned i = 0; i < warnings->len; i++)
        g_ptr_array_add(report->warnings,
                        g_strdup_printf("%c: %s", 'A' + index, (char *)warnings->pdata[i]));
    report->n_source_warnings = report->warnings->len;
}

static void add_slices(struct vt_side *side, const struct vt_slices *slices, double scale)
{
    for (unsigned i = 0; i < slices->count; i++)
        vt_side_add(side, slices->profiles[i], side->n_slices, scale);
}

static double count_samples(const struct vt_period_round *round)
{
    g_autoptr(GPtrArray) rows = vt_profile_rows_unsorted(round->profile, VT_BY_PROCESS);
    double sum[VT_N_COLUMNS];

    vt_rows_sum(rows, sum);
    return sum[VT_COLUMN_TIME] * round->sample_hz / 1e9;
}

/* Those of a period's traced rounds would pass for those of all. */
static void forget_counts(struct vt_side *side)
{
    for (unsigned i = 0; i < side->cells->len; i++) {
        struct vt_side_cell *cell = &g_array_index(side->cells, struct vt_side_cell, i);

        cell->calls = cell->costs[VT_WEIGHT_INSTRUCTIONS] = 0;
        cell->calls_seen = 0;
    }
}

static void take_round(void *context, const struct vt_period_round *round)
{
    struct vt_diff_source *source = context;

    if (round->sample_hz)
        source->n_samples += count_samples(round);

    if (round->slices)
        add_slices(source->side, round->slices, round->scale);
    else
        vt_side_add(source->side, round->profile,
                    (uint64_t)round->index * MIN(round->count, MAX_PERIOD_SLICES) / round->count,
                    round->scale);
    if (source->wants_stacks)
        vt_side_add_stacks(source->side, round->profile, round->scale);
}

static bool read_period(struct vt_diff_report *report, int index, const struct vt_cli *cli,
                        struct vt_reading *reading, GError **error)
{
    VT_AUTO_PERIOD period = {0};
    struct vt_diff_source *source = &report->sources[index];

    if (!vt_period_read(&period, source->argument, cli, reading,
                        &(struct vt_period_reader){VT_MAX_SLICES, take_round, source, false},
                        error) ||
        (report->has_weight && report->weight == VT_WEIGHT_INSTRUCTIONS &&
         !vt_period_need_pt(&period, "--weight instructions", error)))
        return false;
    source->has_samples = period.n_sampled_rounds;
    if (source->has_samples)
        forget_counts(source->side);
    source->vm = g_strdup(period.vm);
    source->vm_uuid = g_strdup(period.uuid);
    source->host = g_strdup(period.host);
    source->scope = g_strdup(period.scope);
    source->begin_unix_ns = period.begin_ns;
    source->window_ns = period.end_ns - period.begin_ns;
    source->coverage = vt_period_coverage(&period);
    source->n_rounds = period.n_rounds;
    source->n_gaps = period.gaps->len;
    source->decode_errors = period.decode_errors;
    take_warnings(report, index, period.warnings);
    return true;
}

static bool read_capture(struct vt_diff_report *report, int index, const struct vt_cli *cli,
                         struct vt_reading *reading, GError **error)
{
    struct vt_diff_source *source = &report->sources[index];

    if (!vt_reading_open_another(reading, cli, source->argument, error) ||
        !vt_reading_need_profile(reading, "diff", error) ||
        (report->has_weight && report->weight == VT_WEIGHT_INSTRUCTIONS &&
         !vt_reading_refuse_samples(reading, "--weight instructions", error)))
        return false;

    struct vt_capture *capture = reading->capture;
    const struct vt_capture_info *info = &capture->info;
    g_autoptr(vt_slices) slices = vt_slices_new(capture, &reading->selection, VT_MAX_SLICES);
    g_autoptr(vt_calls) calls = vt_calls_follow_sliced(capture, &reading->selection,
                                                       &reading->decoding, NULL, slices, error);
    uint64_t skipped_ns = vt_capture_time_ns(info, slices->begin_tsc);
    uint64_t end_ns = vt_capture_time_ns(info, MIN(info->end_tsc, reading->selection.until_tsc));

    if (!calls)
        return false;

    g_autoptr(vt_profile) stacks = source->wants_stacks ? vt_calls_profile(calls) : NULL;

    add_slices(source->side, slices, 1);
    if (stacks)
        vt_side_add_stacks(source->side, stacks, 1);
    source->vm = g_strdup(info->vm_name);
    source->vm_uuid = g_strdup(info->vm_uuid);
    source->host = g_strdup(info->host);
    source->scope = g_strdup(info->scope);
    source->begin_unix_ns = info->begin_unix_ns ? info->begin_unix_ns + skipped_ns : 0;
    source->window_ns = end_ns - MIN(skipped_ns, end_ns);
    source->coverage = vt_flow_coverage(info, calls);
    source->has_samples = info->sample_hz;
    source->sample_hz = info->sample_hz;
    source->n_gaps = calls->gaps->len;
    source->decode_errors = calls->decode_errors;
    take_warnings(report, index, capture->warnings);
    return true;
}

static bool read_source(struct vt_diff_report *report, int index, const struct vt_cli *cli,
                        struct vt_reading *reading, GError **error)
{
    struct vt_diff_source *source = &report->sources[index];

    source->argument = cli->arguments[index];
    source->side = vt_side_new();
    source->wants_stacks = report->html_path;
    if (!(vt_period_is_meant(source->argument) ? read_period(report, index, cli, reading, error)
                                               : read_capture(report, index, cli, reading, error)))
        return false;
    if (!source->side->cells->len)
        return vt_fail(error, VT_EXIT_FAILED,
                       "no guest code ran in %s, or in the part that you chose.\n"
                       "Its report says what it has.",
                       source->argument);
    if (source->has_samples)
        report->weight = VT_WEIGHT_TIME;
    for (int i = 0; i <= index && report->weight == VT_WEIGHT_TIME; i++)
        if (!report->sources[i].window_ns)
            return vt_fail(error, VT_EXIT_USAGE,
                           "%s has no times, so --weight time cannot be used.\n"
                           "If its trace has TSC packets, import it again with --tsc-hz.",
                           report->sources[i].argument);
    return true;
}

/* Instructions do not show a function that waits for memory. */
static void look_at_time(struct vt_diff_report *report)
{
    g_autoptr(vt_diff) diff =
        vt_diff_new(report->sources[0].side, report->sources[1].side, VT_WEIGHT_TIME);
    const struct vt_change *first = &g_array_index(diff->changes, struct vt_change, 0);

    if (first->is_marked && fabs(first->change) >= NOTABLE_TIME_CHANGE)
        g_ptr_array_add(report->warnings,
                        g_strdup_printf("the same instructions took another time, above all in %s. "
                                        "See --weight time.",
                                        first->name ?: "code with no name"));
}

static void compare(struct vt_diff_report *report)
{
    const struct vt_diff_source *a = &report->sources[0], *b = &report->sources[1];

    report->diff = vt_diff_new(a->side, b->side, report->weight);
    if (a->scope && b->scope && !g_str_equal(a->scope, b->scope))
        g_ptr_array_add(report->warnings,
                        g_strdup_printf("A has the scope %s and B has %s, so one lacks code that "
                                        "ran. Record both alike.",
                                        a->scope, b->scope));
    if (report->weight == VT_WEIGHT_INSTRUCTIONS && !report->diff->n_marked)
        look_at_time(report);
}

static void report_clear(struct vt_diff_report *report)
{
    g_clear_pointer(&report->diff, vt_diff_free);
    g_ptr_array_unref(report->warnings);
    g_clear_pointer(&report->page, vt_output_free);
    g_free(report->html_path);
    for (int i = 0; i < 2; i++) {
        g_clear_pointer(&report->sources[i].side, vt_side_free);
        g_free(report->sources[i].vm);
        g_free(report->sources[i].vm_uuid);
        g_free(report->sources[i].host);
        g_free(report->sources[i].scope);
    }
}

/* What one side has of its own comes before what both have. */
static void choose_time(char **time, const char *own, const char *common)
{
    g_free(*time);
    *time = g_strdup(own ?: common);
}

/* An output's errors end by advising -o, as other commands call it. */
static bool fail_page(GError **error)
{
    GError *it = *error;

    if (g_str_has_suffix(it->message, " -o.")) {
        g_autofree char *old = it->message;

        it->message = g_strdup_printf("%.*s--html.", (int)(strlen(old) - strlen("-o.")), old);
    }
    return false;
}

static bool prepare_page(const struct vt_cli *cli, struct vt_diff_report *report, GError **error)
{
    const char *path = report->html_path;

    if (!path)
        return !report->for_tenant || vt_cli_fail_usage(cli, error, "--for-tenant needs --html");
    if (!*path || g_str_equal(path, VT_OUTPUT_STDOUT) || g_str_equal(path, "/dev/stdout"))
        return vt_cli_fail_usage(cli, error, "--html needs the name of a file");
    if (vt_cli_is_same_file(path, cli->arguments[0]) ||
        vt_cli_is_same_file(path, cli->arguments[1]))
        return vt_cli_fail_usage(cli, error, "--html names a capture, which would be lost");
    vt_interrupt_removes_outputs();
    report->page = vt_html_check(error) ? vt_output_new_file(path, error) : NULL;
    return report->page || fail_page(error);
}

static void warn_of_disclosure(const struct vt_diff_source *a, const struct vt_diff_source *b)
{
    if (!a->scope || !b->scope)
        vt_cli_warn(VT_WHY_IMPORT_WARNING);
    else if (g_strcmp0(a->vm_uuid ?: a->vm, b->vm_uuid ?: b->vm) != 0)
        vt_cli_warn("A and B are two VMs, and the page has the name and the functions of each. "
                    "Give it only to a tenant who owns both.");
}

static bool write_page(struct vt_diff_report *report, GError **error)
{
    bool done = vt_diff_write_html(report, error) || fail_page(error);

    g_clear_pointer(&report->page, vt_output_free);
    if (done && report->for_tenant)
        warn_of_disclosure(&report->sources[0], &report->sources[1]);
    return done;
}

bool vt_command_diff(struct vt_cli *cli, GError **error)
{
    VT_AUTO_READING reading = {0};
    __attribute__((cleanup(report_clear))) struct vt_diff_report report = {
        .warnings = g_ptr_array_new_with_free_func(g_free)};
    g_autofree char *weight = NULL;
    g_autofree char *a_since = NULL;
    g_autofree char *a_until = NULL;
    g_autofree char *b_since = NULL;
    g_autofree char *b_until = NULL;
    int top = DEFAULT_ROWS;
    const GOptionEntry entries[] = {
        VT_OPTION("weight", 0, &weight, "WHAT",
                  "Compare instructions (the default with PT) or time"),
        VT_OPTION("a-since", 0, &a_since, "TIME", "--since, for A alone"),
        VT_OPTION("a-until", 0, &a_until, "TIME", "--until, for A alone"),
        VT_OPTION("b-since", 0, &b_since, "TIME", "--since, for B alone"),
        VT_OPTION("b-until", 0, &b_until, "TIME", "--until, for B alone"),
        VT_OPTION("html", 0, &report.html_path, "FILE", "Also write a differential flame graph"),
        VT_FLAG("for-tenant", &report.for_tenant, "Name nothing of the hosts in that file"),
        {"top", 0, 0, G_OPTION_ARG_INT, &top, "Show N rows (10), or all marked ones; 0 for all",
         "N"},
        {0}};

    if (!vt_reading_parse(&reading, cli, entries, error) ||
        !vt_parse_choice("--weight", weight, vt_weight_names, &report.weight, error))
        return false;
    if (top < 0)
        return vt_cli_fail_usage(cli, error, "--top cannot be negative");
    if (!prepare_page(cli, &report, error))
        return false;
    report.top = top;
    report.has_weight = weight;

    g_autofree char *since = g_steal_pointer(&reading.since);
    g_autofree char *until = g_steal_pointer(&reading.until);

    for (int i = 0; i < 2; i++) {
        choose_time(&reading.since, i ? b_since : a_since, since);
        choose_time(&reading.until, i ? b_until : a_until, until);
        if (!read_source(&report, i, cli, &reading, error))
            return false;
    }
    compare(&report);

    /* This comes first, since printing to a closed pipe ends the process. */
    bool done = !report.page || write_page(&report, error);

    (cli->json ? vt_diff_print_json : vt_diff_print_text)(&report);
    return done;
}
