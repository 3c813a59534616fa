#include "decoder/export/facts.h"

#include "decoder/analysis/coverage.h"
#include "decoder/analysis/samples/samples.h"
#include "decoder/text.h"

#include <inttypes.h>
#include <math.h>

static uint64_t count_instructions(const struct vt_export *export, const struct vt_calls *calls)
{
    uint64_t sum = 0;

    for (unsigned i = 0; i < export->selection->vcpus->len; i++)
        sum += calls->vcpus[i].instructions;
    return sum;
}

static uint64_t count_samples(const struct vt_samples *samples)
{
    uint64_t sum = 0;

    for (unsigned i = 0; i < samples->n_vcpus; i++)
        sum += samples->vcpus[i].stacks->len;
    return sum;
}

static uint64_t ns_in_window(const struct vt_export *export, uint64_t tsc)
{
    const struct vt_capture_info *info = &export->capture->info;

    return vt_capture_time_ns(info, MIN(tsc, info->end_tsc));
}

uint64_t vt_export_since_ns(const struct vt_export *export)
{
    return ns_in_window(export, export->selection->since_tsc);
}

uint64_t vt_export_until_ns(const struct vt_export *export)
{
    return ns_in_window(export, export->selection->until_tsc);
}

static void add_text(json_object *facts, const char *key, const char *text)
{
    if (text)
        json_object_object_add(facts, key, json_object_new_string(text));
}

static void add_number(json_object *facts, const char *key, bool is_known, uint64_t value)
{
    if (is_known)
        json_object_object_add(facts, key, json_object_new_uint64(value));
}

static void add_share(json_object *facts, const char *key, double share)
{
    char text[G_ASCII_DTOSTR_BUF_SIZE];

    if (!isnan(share))
        json_object_object_add(
            facts, key,
            json_object_new_double_s(share, g_ascii_formatd(text, sizeof text, "%g", share)));
}

char *vt_export_list_vcpus(const GArray *vcpus)
{
    GString *text = g_string_new(NULL);

    for (unsigned i = 0; i < vcpus->len; i++)
        g_string_append_printf(text, "%s%u", i ? "," : "", g_array_index(vcpus, unsigned, i));
    return g_string_free(text, false);
}

static void add_selection(json_object *facts, const struct vt_export *export)
{
    const struct vt_selection *selection = export->selection;
    g_autofree char *process = selection->process ? vt_printable(selection->process) : NULL;
    g_autofree char *vcpus = vt_export_list_vcpus(selection->vcpus);

    add_text(facts, "vcpus", vcpus);
    add_text(facts, "process", process);
    add_number(facts, "since_ns", vt_export_is_timed(export), vt_export_since_ns(export));
    add_number(facts, "until_ns", vt_export_is_timed(export), vt_export_until_ns(export));
}

json_object *vt_export_facts(const struct vt_export *export, const struct vt_calls *calls)
{
    const struct vt_capture_info *info = &export->capture->info;
    json_object *facts = json_object_new_object();
    g_autofree char *no_flow = vt_capture_why_no_flow(info);

    for (const struct vt_info_field *field = vt_info_fields; field->key; field++)
        if (!field->size_bytes)
            add_text(facts, field->key, G_STRUCT_MEMBER(char *, info, field->offset));
    add_number(facts, "begin_unix_ns", info->begin_unix_ns, info->begin_unix_ns);
    add_number(facts, "window_ns", vt_export_is_timed(export), ns_in_window(export, UINT64_MAX));
    add_number(facts, "windows", info->windows, info->windows);
    add_number(facts, "rate_hz", info->sample_hz, info->sample_hz);
    add_text(facts, "no_flow", no_flow);
    add_selection(facts, export);
    if (!calls)
        return facts;
    add_number(facts, "instructions", !no_flow, count_instructions(export, calls));
    add_number(facts, "decode_errors", !no_flow, calls->decode_errors);
    if (calls->samples)
        add_number(facts, "samples", true, count_samples(calls->samples));
    add_share(facts, "coverage", vt_flow_coverage(info, calls));
    add_share(facts, "events_coverage", vt_events_coverage(info, calls));
    return facts;
}

static char *describe_gaps(const struct vt_export *export, const struct vt_calls *calls)
{
    const struct vt_capture_info *info = &export->capture->info;
    bool has_code = vt_capture_has_flow(info) || info->sample_hz;
    double coverage = has_code ? vt_flow_coverage(info, calls) : vt_events_coverage(info, calls);
    GString *text = g_string_new(NULL);

    g_string_printf(text, "the %s has %u gap%s", has_code ? "trace" : "record of host events",
                    calls->gaps->len, calls->gaps->len == 1 ? "" : "s");
    if (!isnan(coverage))
        g_string_append_printf(text, ", and covers %.1f%% of the time",
                               floor(coverage * 1000) / 10);
    if (info->windows)
        g_string_append(text, ". The figures are of the round's windows, and are not scaled up");
    g_string_append(text, ". Its report lists the gaps.");
    return g_string_free(text, false);
}

void vt_export_warn_of_losses(const struct vt_export *export, const struct vt_calls *calls)
{
    GPtrArray *warnings = export->capture->warnings;

    if (!vt_capture_lacks_flow(&export->capture->info) && !count_instructions(export, calls))
        g_ptr_array_add(warnings, g_strdup("no instruction was traced in what was exported."));
    if (calls->samples && !count_samples(calls->samples))
        g_ptr_array_add(warnings, g_strdup("no sample was taken in what was exported."));
    if (calls->gaps->len)
        g_ptr_array_add(warnings, describe_gaps(export, calls));
    if (calls->threads.forest.is_cut)
        g_ptr_array_add(warnings, g_strdup(VT_CALLS_CUT_WARNING));
}
