#include "host/cli/report/report.h"

#include <math.h>

static void add_ns(const struct vt_report *report, json_object *item, const char *key, double ticks)
{
    vt_json_number_if(item, key, report->timed, vt_report_ns(report, ticks));
}

static json_object *describe_call(const struct vt_report *report, const struct vt_call *call)
{
    json_object *item = json_object_new_object(), *causes = json_object_new_object();

    vt_views_add_function(item, call->function);
    vt_views_add_process(item, call->thread->process);
    vt_views_add_thread(item, call->thread->name, call->thread->tid);
    vt_json_number(item, "vcpu", call->vcpu);
    vt_json_number_if(item, "start_ns", report->timed,
                      vt_capture_time_ns(report->info, call->begin_tsc));
    vt_json_number_if(item, "end_ns", report->timed,
                      vt_capture_time_ns(report->info, call->end_tsc));
    vt_json_bool(item, "complete", call->complete);
    vt_json_number(item, "total_instructions", call->instructions);
    add_ns(report, item, "total_ns",
           call->ticks[VT_CAUSE_RUNNING] + call->ticks[VT_CAUSE_INTERRUPTED]);
    add_ns(report, item, "wall_ns", call->wall_ticks);
    for (int cause = 0; cause < VT_N_CAUSES; cause++)
        add_ns(report, causes, vt_cause_names[cause], call->ticks[cause]);
    json_object_object_add(item, "ns_by_cause", causes);

    json_object *parts = vt_json_array(item, "parts");

    for (unsigned i = 0; i < call->parts->len; i++) {
        const struct vt_part *part = &g_array_index(call->parts, struct vt_part, i);
        json_object *entry = vt_json_item(parts);

        vt_views_add_function(entry, part->function);
        vt_json_text(entry, "cause", vt_cause_names[part->cause]);
        vt_json_number(entry, "instructions", part->instructions);
        add_ns(report, entry, "ns", part->ticks);
    }
    return item;
}

static void print_slowest(const struct vt_report *report)
{
    const GPtrArray *calls = report->slowest->longest;

    vt_json_open_list("slowest");
    for (unsigned i = 0; i < calls->len; i++)
        vt_json_print_item(describe_call(report, calls->pdata[i]), i);
    putchar(']');
}

static void print_lines(const struct vt_report *report)
{
    vt_json_open_list("lines");
    for (unsigned i = 0; i < report->lines->len; i++) {
        const struct vt_line_row *row = report->lines->pdata[i];
        g_autofree char *name = vt_place_name(&row->place);
        json_object *item = json_object_new_object();

        vt_json_text(item, "name", name);
        vt_json_text(item, "module", row->place.module ? row->place.module->name : NULL);
        vt_json_line(item, &row->line);
        vt_json_number(item, "instructions", row->instructions);
        vt_json_print_item(item, i);
    }
    putchar(']');
}

static void print_syscalls(const struct vt_report *report)
{
    static const struct {
        const char *key;
        unsigned percent;
    } percentiles[] = {{"p50_ns", 50}, {"p90_ns", 90}, {"p99_ns", 99}, {"max_ns", 100}};

    vt_json_open_list("syscalls");
    for (unsigned i = 0; i < report->syscalls->rows->len; i++) {
        const struct vt_syscall_row *row = report->syscalls->rows->pdata[i];
        json_object *item = json_object_new_object();

        vt_json_text(item, "name", row->name);
        vt_json_number(item, "bits", row->is_32_bit ? 32 : 64);
        vt_views_add_process(item, row->process);
        vt_json_number(item, "calls", row->latencies->len);
        vt_json_number(item, "unfinished", row->unfinished);
        add_ns(report, item, "total_ns", row->total_ticks);
        add_ns(report, item, "wall_ns", row->wall_ticks);
        for (size_t j = 0; j < G_N_ELEMENTS(percentiles); j++)
            vt_json_number_if(
                item, percentiles[j].key, report->timed && row->latencies->len,
                vt_report_ns(report, vt_syscall_percentile(row, percentiles[j].percent)));
        vt_json_print_item(item, i);
    }
    putchar(']');
}

static void print_exits(const struct vt_report *report, bool by_site)
{
    const GPtrArray *rows = by_site ? report->exits->sites : report->exits->reasons;

    vt_json_open_list(by_site ? "exits" : "exit_reasons");
    for (unsigned i = 0; i < rows->len; i++) {
        const struct vt_exit_row *row = rows->pdata[i];
        json_object *item = json_object_new_object();

        vt_json_text(item, "reason", row->reason);
        if (by_site) {
            vt_json_text(item, "name", row->site.function);
            vt_json_text(item, "module", row->site.module);
            vt_json_text(item, "process", row->site.process);
            vt_json_number_if(item, "pid", row->site.pid >= 0, row->site.pid);
            if (row->ip)
                vt_json_hex(item, "address", row->ip);
            else
                vt_json_text(item, "address", NULL);
        }
        vt_json_number(item, "count", row->count);
        add_ns(report, item, "cost_ns", row->cost_ticks);
        add_ns(report, item, "max_cost_ns", row->max_cost_ticks);
        vt_json_print_item(item, i);
    }
    putchar(']');
}

static void add_vcpu(const struct vt_report *report, unsigned index, json_object *item)
{
    static const char *const keys[VT_N_VCPU_STATES] = {"guest_ns", "host_ns", "preempted_ns",
                                                       "asleep_ns", "unknown_ns"};
    struct vt_vcpu_time time = report->times ? report->times[index] : (struct vt_vcpu_time){0};
    const struct vt_vcpu_costs *costs = &report->calls->vcpus[index];

    vt_json_number(item, "vcpu", g_array_index(report->vcpus, unsigned, index));
    vt_json_number_if(item, "instructions", report->has_vcpu_costs && report->has_flow,
                      costs->instructions);
    vt_json_number_if(item, "self_ns", report->has_vcpu_costs && report->timed,
                      vt_report_ns(report, vt_fine_ticks(costs->self_fine)));
    vt_json_number_if(item, "exits", report->times && !vt_capture_skips_exits(report->info),
                      time.exits);
    vt_json_number_if(item, "switches", report->times, time.switches);
    for (int state = 0; state < VT_N_VCPU_STATES; state++)
        vt_json_number_if(item, keys[state], report->times,
                          vt_capture_ns(report->info, time.ticks[state]));
}

static json_object *summarise(const struct vt_report *report)
{
    const struct vt_calls *calls = report->calls;
    json_object *result = json_object_new_object(), *list;
    double of_flow = vt_flow_coverage(report->info, calls);
    double of_events = vt_events_coverage(report->info, calls);

    vt_json_describe_capture(result, report->info, report->capture->warnings);
    vt_views_add_value(&report->views, result, "instructions", VT_COLUMN_INSTRUCTIONS,
                       report->views.sum[VT_COLUMN_INSTRUCTIONS]);
    vt_views_add_value(&report->views, result, "calls", VT_COLUMN_CALLS_MADE,
                       report->views.sum[VT_COLUMN_CALLS_MADE]);
    vt_json_number(result, "decode_errors", calls->decode_errors);
    vt_json_real_if(result, "coverage", !isnan(of_flow), of_flow);
    vt_json_real_if(result, "events_coverage", !isnan(of_events), of_events);
    vt_json_bool(result, "estimated", calls->samples);
    vt_json_number_if(result, "samples", calls->samples,
                      vt_views_samples(&report->views, report->views.sum[VT_COLUMN_TIME]));
    if (calls->samples)
        vt_report_add_samples(report, result);
    vt_json_text(result, "under", report->views.under);

    list = vt_json_array(result, "vcpus");
    for (unsigned i = 0; i < report->vcpus->len; i++)
        add_vcpu(report, i, vt_json_item(list));
    return result;
}

static void print_gaps(const struct vt_report *report)
{
    const GArray *gaps = report->calls->gaps;

    vt_json_open_list("gaps");
    for (unsigned i = 0; i < gaps->len; i++) {
        const struct vt_gap *gap = &g_array_index(gaps, struct vt_gap, i);
        json_object *item = json_object_new_object();

        vt_json_number(item, "vcpu", gap->vcpu);
        vt_json_text(item, "cause", gap->cause);
        vt_json_number_if(item, "start_ns", report->timed,
                          vt_capture_time_ns(report->info, gap->begin_tsc));
        vt_json_number_if(item, "end_ns", report->timed,
                          vt_capture_time_ns(report->info, gap->end_tsc));
        vt_json_print_item(item, i);
    }
    putchar(']');
}

void vt_report_print_json(const struct vt_report *report)
{
    vt_json_print_open(summarise(report));
    print_gaps(report);
    vt_views_print_rows_json(&report->views, VT_BY_FUNCTION);
    if (report->views.by != VT_BY_FUNCTION && report->views.by != VT_BY_VCPU)
        vt_views_print_rows_json(&report->views, report->views.by);
    if (report->views.tree)
        vt_views_print_trees_json(&report->views);
    if (report->slowest)
        print_slowest(report);
    if (report->syscalls)
        print_syscalls(report);
    if (report->exits) {
        print_exits(report, false);
        print_exits(report, true);
    }
    if (report->lines)
        print_lines(report);
    puts("}");
}
