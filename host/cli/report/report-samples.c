/* The parts of a report that only a sampled capture has. */

#include "host/cli/report/report.h"

#include "decoder/analysis/samples/samples.h"

#include <math.h>

/* Of the vCPUs that were chosen. */
struct totals {
    uint64_t n_ticks[VT_TICK_N_PLACES];
    uint64_t n_ends[VT_STACK_N_ENDS], n_stacks;
};

static struct totals count(const struct vt_samples *samples)
{
    struct totals totals = {0};

    for (unsigned i = 0; i < samples->n_vcpus; i++) {
        const struct vt_vcpu_samples *vcpu = &samples->vcpus[i];

        for (int place = 0; place < VT_TICK_N_PLACES; place++)
            totals.n_ticks[place] += vcpu->n_ticks[place];
        for (unsigned j = 0; j < vcpu->stacks->len; j++)
            totals.n_ends[g_array_index(vcpu->stacks, struct vt_timed_stack, j).stack->end]++;
        totals.n_stacks += vcpu->stacks->len;
    }
    return totals;
}

void vt_report_add_samples(const struct vt_report *report, json_object *result)
{
    static const char *const places[] = {"guest", "host", "nested_guest", "out_of_scope"};
    static const char *const ends[] = {"whole", "not_copied", "no_unwind_table", "only_address"};
    struct totals totals = count(report->calls->samples);
    json_object *ticks = json_object_new_object(), *stacks = json_object_new_object();

    for (int place = 0; place < VT_TICK_N_PLACES; place++)
        vt_json_number(ticks, places[place], totals.n_ticks[place]);
    for (int end = 0; end < VT_STACK_N_ENDS; end++)
        vt_json_number(stacks, ends[end], totals.n_ends[end]);
    json_object_object_add(result, "ticks", ticks);
    json_object_object_add(result, "stacks", stacks);
}

void vt_report_print_sample_totals(const struct vt_report *report)
{
    static const char *const places[] = {NULL, "in the hypervisor", "in a nested guest",
                                         "outside the scope"};
    const struct vt_views *views = &report->views;
    struct totals totals = count(report->calls->samples);

    printf("%s samples at %s Hz",
           vt_format_count(vt_views_samples(views, views->sum[VT_COLUMN_TIME])).text,
           vt_format_count(report->info->sample_hz).text);
    if (totals.n_stacks && !views->under)
        printf(", %.1f%% with whole stacks",
               floor(1000.0 * totals.n_ends[VT_STACK_WHOLE] / totals.n_stacks) / 10);
    printf(", coverage %.1f%%", floor(report->calls->coverage * 1000) / 10);
    for (int place = VT_TICK_IN_HOST; place < VT_TICK_N_PLACES; place++)
        if (totals.n_ticks[place])
            printf("; %s more %s", vt_format_count(totals.n_ticks[place]).text, places[place]);
    putchar('\n');
    if (report->info->without_pt)
        printf("It was sampled, since %s\n", report->info->without_pt);
}

void vt_report_print_sampled_functions(const struct vt_report *report)
{
    const struct vt_views *views = &report->views;
    const GPtrArray *rows = views->functions;
    int module_width = 14;

    for (unsigned i = 0; i < vt_views_shown(views, rows); i++) {
        const struct vt_row *row = rows->pdata[i];

        module_width = CLAMP((int)strlen(row->function->module ?: ""), module_width, 32);
    }
    printf("\n%6s %6s %6s %10s   %-16s %-*s %s\n", "SELF", "ERROR", "TOTAL", "SAMPLES", "PROCESS",
           module_width, "MODULE", "FUNCTION");
    for (unsigned i = 0; i < vt_views_shown(views, rows); i++) {
        const struct vt_row *row = rows->pdata[i];
        double ticks = row->own[VT_COLUMN_TIME];
        g_autofree char *process = vt_process_label(row->thread->process, "?");

        printf("%5.1f%% %5.1f%% %5.1f%% %10s   %-16s %-*s %s", vt_views_percent(views, ticks, 0),
               100 * vt_views_sampled_share(views, ticks).error,
               vt_views_percent(views, row->total_ticks, 0),
               vt_format_count(vt_views_samples(views, ticks)).text, process, module_width,
               row->function->module ?: "?", row->function->name ?: "[unknown]");
        printf(row->function->name ? "\n" : " (%s)\n", vt_function_why_unknown(row->function));
    }
    vt_views_print_rest(views, rows);
}
