/* `report VM`: the rounds of background profiling in a period, merged into one estimate. */

#include "decoder/text.h"
#include "host/cli/read/period.h"
#include "host/cli/report/report.h"

static char *describe_source(const struct vt_views *views, const struct vt_period *period)
{
    /* A round of samples is one window. */
    unsigned n_windows = period->n_windows - MIN(period->n_sampled_rounds, period->n_windows);
    struct vt_text samples = vt_format_count(vt_estimate_ticks(views->estimate));

    if (!period->n_sampled_rounds)
        return g_strdup_printf("%s windows", vt_format_count(n_windows).text);
    if (!n_windows)
        return g_strdup_printf("%s samples", samples.text);
    return g_strdup_printf("%s samples and %s windows of PT", samples.text,
                           vt_format_count(n_windows).text);
}

static void print_heading(const struct vt_views *views, const struct vt_period *period)
{
    g_autoptr(GDateTime) start = g_date_time_new_from_unix_utc(period->begin_ns / VT_SECOND_NS);
    g_autofree char *when = g_date_time_format(start, "%F %T");
    g_autofree char *vm = vt_printable(period->vm ?: "");
    enum vt_column column = vt_profile_main_column(views->profile);
    g_autofree char *source = describe_source(views, period);

    printf("%s: %s from %s UTC, estimated from %s (%.*g%% of that time)%s%s\n", vm,
           vt_format_duration(period->end_ns - period->begin_ns).text, when, source,
           period->n_sampled_rounds ? 3 : 2, 100 * vt_period_coverage(period),
           views->under ? ", under " : "", views->under ?: "");
    printf("About %s %s, %u gaps within windows.%s\n",
           vt_views_format(views, column, views->sum[column]).text,
           column == VT_COLUMN_TIME ? "of running" : "instructions", period->gaps->len,
           views->tree && !views->groups ? "" : " ERROR is half of a share's 95% interval.");
    for (unsigned i = 0; i < period->warnings->len; i++)
        printf("Warning: %s\n", (char *)period->warnings->pdata[i]);
}

/* The caller frees it. */
static char *label_of(const struct vt_row *row, enum vt_grouping grouping)
{
    const struct vt_profile_thread *thread = row->thread;
    const struct vt_function *function = row->function;
    g_autofree char *process = vt_process_label(thread->process, "?");

    switch (grouping) {
    case VT_BY_FUNCTION:
        return g_strdup_printf(function->name ? "%-16s %-20s %s" : "%-16s %-20s [unknown] (%s)",
                               process, function->module ?: "?",
                               function->name ?: vt_function_why_unknown(function));
    case VT_BY_MODULE:
        return g_strdup(function->module ?: "?");
    case VT_BY_VCPU:
        return thread->vcpu < 0 ? g_strdup("?") : g_strdup_printf("%d", thread->vcpu);
    default:
        return vt_views_owner_label(thread->process, thread->name, thread->tid, grouping);
    }
}

static void print_rows(const struct vt_views *views)
{
    static const char *const titles[] = {"PROCESS          MODULE               FUNCTION", "MODULE",
                                         "PROCESS", "THREAD", "VCPU"};
    const GPtrArray *rows = views->groups ?: views->functions;

    printf("\n%6s %6s %18s %14s   %s\n", "SHARE", "ERROR",
           views->has_sampled_rounds ? "RUNNING" : "INSTRUCTIONS",
           views->has_sampled_rounds ? "SAMPLES" : "CALLS", titles[views->by]);
    for (unsigned i = 0; i < vt_views_shown(views, rows); i++) {
        const struct vt_row *row = rows->pdata[i];
        struct vt_share share = vt_estimate_share(views->estimate, views->by, row);
        g_autofree char *label = label_of(row, views->by);
        enum vt_column column = vt_profile_main_column(views->profile);
        struct vt_text count =
            views->has_sampled_rounds
                ? vt_format_count(vt_estimate_row_ticks(views->estimate, views->by, row))
                : vt_views_format(views, VT_COLUMN_CALLS, row->own[VT_COLUMN_CALLS]);

        printf("%5.1f%% %5.1f%% %18s %14s   %s\n", 100 * share.value, 100 * share.error,
               vt_views_format(views, column, row->own[column]).text, count.text, label);
    }
    vt_views_print_rest(views, rows);
}

static void print_text(const struct vt_views *views, const struct vt_period *period)
{
    print_heading(views, period);
    if (views->groups || !views->tree)
        print_rows(views);
    if (views->tree)
        vt_views_print_trees(views);
}

static double largest_error(const struct vt_views *views)
{
    double most = 0;

    for (unsigned i = 0; i < views->functions->len; i++) {
        struct vt_share share =
            vt_estimate_share(views->estimate, VT_BY_FUNCTION, views->functions->pdata[i]);

        most = MAX(most, share.error);
    }
    return most;
}

static json_object *summarise(const struct vt_views *views, const struct vt_period *period)
{
    json_object *result = json_object_new_object();

    vt_json_append_texts(vt_json_array(result, "warnings"), period->warnings);
    vt_json_text(result, "vm", period->vm);
    vt_json_text(result, "uuid", period->uuid);
    vt_json_text(result, "host", period->host);
    vt_json_text(result, "scope", period->scope);
    vt_json_text(result, "under", views->under);
    vt_json_number(result, "start_unix_ns", period->begin_ns);
    vt_json_number(result, "window_ns", period->end_ns - period->begin_ns);
    vt_json_number(result, "traced_ns", vt_whole(period->traced_ns));
    vt_json_number(result, "rounds", period->n_rounds);
    vt_json_number(result, "windows", period->n_windows);
    vt_views_add_value(views, result, "instructions", VT_COLUMN_INSTRUCTIONS,
                       views->sum[VT_COLUMN_INSTRUCTIONS]);
    vt_views_add_value(views, result, "calls", VT_COLUMN_CALLS_MADE,
                       views->sum[VT_COLUMN_CALLS_MADE]);
    vt_json_number(result, "decode_errors", period->decode_errors);
    vt_json_text(result, "method", period->n_sampled_rounds ? "sample" : "pt");
    vt_json_number(result, "sampled_rounds", period->n_sampled_rounds);
    vt_json_number_if(result, "samples", period->n_sampled_rounds,
                      vt_estimate_ticks(views->estimate));
    vt_json_real(result, "coverage", vt_period_coverage(period));
    vt_json_bool(result, "estimated", true);
    vt_json_real(result, "sampling_error", largest_error(views));
    return result;
}

static void print_gaps_json(const GArray *gaps)
{
    vt_json_open_list("gaps");
    for (unsigned i = 0; i < gaps->len; i++) {
        const struct vt_round_gap *gap = &g_array_index(gaps, struct vt_round_gap, i);
        json_object *item = json_object_new_object();

        vt_json_number(item, "vcpu", gap->vcpu);
        vt_json_text(item, "cause", gap->cause);
        vt_json_number(item, "start_ns", gap->begin_ns);
        vt_json_number(item, "end_ns", gap->end_ns);
        vt_json_print_item(item, i);
    }
    putchar(']');
}

static void print_json(const struct vt_views *views, const struct vt_period *period)
{
    vt_json_print_open(summarise(views, period));
    print_gaps_json(period->gaps);
    vt_views_print_rows_json(views, VT_BY_FUNCTION);
    if (views->groups)
        vt_views_print_rows_json(views, views->by);
    if (views->tree)
        vt_views_print_trees_json(views);
    puts("}");
}

bool vt_report_period(const struct vt_cli *cli, struct vt_reading *reading, struct vt_views *views,
                      GError **error)
{
    VT_AUTO_PERIOD period = {0};
    g_autoptr(vt_estimate) estimate = vt_estimate_new(1u << VT_BY_FUNCTION | 1u << views->by);
    struct vt_profile *profile =
        vt_period_estimate(&period, estimate, views->under, cli, reading, error);

    if (!profile)
        return false;
    views->has_sampled_rounds = period.n_sampled_rounds;
    vt_views_fill(views, profile, estimate);
    (cli->json ? print_json : print_text)(views, &period);
    return true;
}
