#include "host/cli/read/diff.h"

#include "decoder/export/html/comparison.h"

#include <math.h>

static const struct vt_change *change_at(const struct vt_diff_report *report, unsigned index)
{
    return &g_array_index(report->diff->changes, struct vt_change, index);
}

static struct vt_text per_call(const struct vt_diff_report *report,
                               const struct vt_figures *figures)
{
    if (figures->calls <= 0)
        return (struct vt_text){"-"};

    uint64_t cost = vt_whole(figures->costs[report->weight] / figures->calls);

    return report->weight == VT_WEIGHT_TIME ? vt_format_duration(cost) : vt_format_count(cost);
}

static char *describe_finding(const struct vt_diff_report *report)
{
    const struct vt_diff *diff = report->diff;
    const struct vt_change *first = change_at(report, 0);
    const char *weight = vt_weight_names[report->weight];

    if (!diff->knows_noise)
        return g_strdup_printf(
            "No change can be told from noise: that needs code in %d slices of each side.",
            VT_DIFF_MIN_SLICES);
    if (!diff->n_marked)
        return g_strdup_printf("No change in %s exceeds the noise.", weight);

    GString *text = g_string_new(NULL);

    g_string_printf(text, "%s in %s ", first->name ?: "Code with no name", first->module ?: "?");
    if (first->sides[0].share <= 0 || first->sides[1].share <= 0)
        g_string_append_printf(text, "runs only in %c.", first->change > 0 ? 'B' : 'A');
    else
        g_string_append_printf(text, "takes %.0f%% %s %s in B, for the same work.",
                               100 * fabs(first->change) / first->sides[0].share,
                               first->change > 0                  ? "more"
                               : report->weight == VT_WEIGHT_TIME ? "less"
                                                                  : "fewer",
                               weight);
    if (diff->n_marked > 1)
        g_string_append_printf(text, " %u more changed.", diff->n_marked - 1);
    return g_string_free(text, false);
}

static void print_change(const struct vt_diff_report *report, const struct vt_change *it, int width)
{
    printf("%c %+7.1f%% ", it->is_marked ? '*' : ' ', 100 * it->change);
    printf(isinf(it->noise) ? "      -" : "%6.1f%%", 100 * it->noise);
    printf(" %6.1f%% %6.1f%% %10s %10s   %-*s %s\n", 100 * it->sides[0].share,
           100 * it->sides[1].share, per_call(report, &it->sides[0]).text,
           per_call(report, &it->sides[1]).text, width, it->module ?: "?", it->name ?: "[unknown]");
}

static void print_changes(const struct vt_diff_report *report)
{
    unsigned count = report->diff->changes->len;
    unsigned shown = report->top ? MIN(MAX(report->top, report->diff->n_marked), count) : count;
    int width = 14;

    for (unsigned i = 0; i < shown; i++)
        width = CLAMP((int)strlen(change_at(report, i)->module ?: ""), width, 32);
    printf("\n  %8s %7s %7s %7s %10s %10s   %-*s %s\n", "CHANGE", "NOISE", "IN A", "IN B", "A/CALL",
           "B/CALL", width, "MODULE", "FUNCTION");
    for (unsigned i = 0; i < shown; i++)
        print_change(report, change_at(report, i), width);
    if (shown < count)
        printf("... and %u more; --top 0 shows all.\n", count - shown);
    printf("CHANGE is in percent of all of A's %s; * marks those that count.\n\n",
           vt_weight_names[report->weight]);
}

/* Of a period, only the number of all is known. */
static uint64_t count_samples(const struct vt_diff_source *source, const struct vt_figures *figures)
{
    return vt_whole(source->n_rounds ? source->n_samples
                                     : figures->costs[VT_WEIGHT_TIME] * source->sample_hz / 1e9);
}

static void print_source(const struct vt_diff_report *report, int index)
{
    const struct vt_diff_source *source = &report->sources[index];
    const struct vt_figures *totals = &report->diff->totals[index];
    g_autoptr(GDateTime) start = g_date_time_new_from_unix_utc(source->begin_unix_ns / 1000000000);
    g_autofree char *when =
        start && source->begin_unix_ns ? g_date_time_format(start, " from %F %T UTC") : NULL;

    printf("%c: %s", 'A' + index, source->argument);
    if (source->vm && !g_str_equal(source->vm, source->argument))
        printf(" (%s)", source->vm);
    if (source->window_ns)
        printf(", %s%s", vt_format_duration(source->window_ns).text, when ?: "");
    if (source->has_samples)
        printf(", %s samples", vt_format_count(count_samples(source, totals)).text);
    else
        printf(", %s%s instructions", source->n_rounds ? "about " : "",
               vt_format_count(vt_whole(totals->costs[VT_WEIGHT_INSTRUCTIONS])).text);
    printf(" in %u slices", report->diff->n_slices[index]);
    if (!isnan(source->coverage))
        printf(", coverage %.1f%%", floor(source->coverage * 1000) / 10);
    printf(source->n_gaps ? ", %zu gap%s\n" : "\n", source->n_gaps, source->n_gaps == 1 ? "" : "s");
}

void vt_diff_print_text(const struct vt_diff_report *report)
{
    g_autofree char *finding = describe_finding(report);

    puts(finding);
    print_changes(report);
    print_source(report, 0);
    print_source(report, 1);
    for (unsigned i = 0; i < report->warnings->len; i++)
        printf("Warning: %s\n", (char *)report->warnings->pdata[i]);
}

static void add_real_if_known(json_object *item, const char *key, double value)
{
    vt_json_real_if(item, key, isfinite(value), value);
}

static json_object *add_figures(const struct vt_diff_report *report, json_object *parent, int index,
                                const struct vt_figures *figures)
{
    const struct vt_diff_source *source = &report->sources[index];
    json_object *item = json_object_new_object();

    vt_json_number_if(item, "samples",
                      source->sample_hz ||
                          (source->has_samples && figures == &report->diff->totals[index]),
                      count_samples(source, figures));
    vt_json_number_if(item, "calls", !source->has_samples, vt_whole(figures->calls));
    vt_json_number_if(item, "instructions", !source->has_samples,
                      vt_whole(figures->costs[VT_WEIGHT_INSTRUCTIONS]));
    vt_json_number_if(item, "self_ns", report->sources[index].window_ns,
                      vt_whole(figures->costs[VT_WEIGHT_TIME]));
    json_object_object_add(parent, index ? "b" : "a", item);
    return item;
}

static void add_source(const struct vt_diff_report *report, json_object *result, int index,
                       bool for_tenant)
{
    const struct vt_diff_source *source = &report->sources[index];
    json_object *item = add_figures(report, result, index, &report->diff->totals[index]);
    g_autofree char *argument = g_utf8_make_valid(source->argument, -1);

    vt_json_text(item, "source", for_tenant ? NULL : argument);
    vt_json_text(item, "vm", source->vm);
    vt_json_text(item, "host", for_tenant ? NULL : source->host);
    vt_json_text(item, "scope", source->scope);
    vt_json_number_if(item, "start_unix_ns", source->begin_unix_ns, source->begin_unix_ns);
    vt_json_number_if(item, "window_ns", source->window_ns, source->window_ns);
    vt_json_bool(item, "estimated", source->n_rounds || source->sample_hz);
    vt_json_number(item, "rounds", source->n_rounds);
    vt_json_number(item, "slices", report->diff->n_slices[index]);
    add_real_if_known(item, "coverage", source->coverage);
    vt_json_number(item, "gap_count", source->n_gaps);
    vt_json_number(item, "decode_errors", source->decode_errors);
}

/* All but the functions. */
static json_object *describe(const struct vt_diff_report *report, bool for_tenant)
{
    json_object *result = json_object_new_object(), *warnings = vt_json_array(result, "warnings");

    for (unsigned i = for_tenant ? report->n_source_warnings : 0; i < report->warnings->len; i++)
        vt_json_append_text(warnings, report->warnings->pdata[i]);
    vt_json_text(result, "weight", vt_weight_names[report->weight]);
    vt_json_number_if(result, "changed", report->diff->knows_noise, report->diff->n_marked);
    vt_json_real(result, "change", report->diff->change);
    add_source(report, result, 0, for_tenant);
    add_source(report, result, 1, for_tenant);
    return result;
}

void vt_diff_print_json(const struct vt_diff_report *report)
{
    vt_json_print_open(describe(report, false));
    vt_json_open_list("functions");
    for (unsigned i = 0; i < report->diff->changes->len; i++) {
        const struct vt_change *it = change_at(report, i);
        json_object *item = json_object_new_object();

        vt_json_text(item, "name", it->name);
        vt_json_text(item, "module", it->module);
        vt_json_bool(item, "changed", it->is_marked);
        vt_json_real(item, "change", it->change);
        add_real_if_known(item, "noise", it->noise);
        for (int side = 0; side < 2; side++)
            vt_json_real(add_figures(report, item, side, &it->sides[side]), "share",
                         it->sides[side].share);
        vt_json_print_item(item, i);
    }
    puts("]}");
}

bool vt_diff_write_html(const struct vt_diff_report *report, GError **error)
{
    const struct vt_diff_source *a = &report->sources[0], *b = &report->sources[1];
    g_autoptr(json_object) about = describe(report, report->for_tenant);
    g_autofree char *finding = describe_finding(report);

    vt_json_text(about, "kind", "comparison");
    vt_json_text(about, "finding", finding);
    return vt_html_write_comparison(
        &(struct vt_html_page){report->page, 0, about},
        &(struct vt_html_comparison){report->diff, report->weight, {a->side, b->side}}, error);
}
