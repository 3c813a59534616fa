#include "host/fleet/member/summary.h"

#include "decoder/analysis/coverage.h"
#include "decoder/profile/rows.h"
#include "decoder/why/findings.h"
#include "decoder/why/why.h"

#include <math.h>

#define MAX_FUNCTIONS 2000
#define MAX_NAME_BYTES 512

/* For all but the functions, and for the last of those. */
#define SPARE_BYTES (16 << 10)

static void append_name(json_object *row, const char *name)
{
    g_autofree char *cut = g_strndup(name, MAX_NAME_BYTES);

    if (cut)
        vt_json_append_text(row, cut);
    else
        json_object_array_add(row, NULL);
}

static void add_functions(json_object *summary, const struct vt_capture_info *info,
                          const struct vt_calls *calls)
{
    static const enum vt_column columns[] = {VT_COLUMN_INSTRUCTIONS, VT_COLUMN_TIME,
                                             VT_COLUMN_CALLS};
    g_autoptr(vt_profile) profile = vt_calls_profile(calls);
    g_autoptr(GPtrArray) sums = vt_profile_rows_unsorted(profile, VT_BY_SYMBOL);
    double total[VT_N_COLUMNS];
    json_object *list = vt_json_array(summary, "functions");
    size_t bytes = SPARE_BYTES;
    g_autofree char *no_flow = vt_capture_why_no_flow(info);
    double coverage = vt_flow_coverage(info, calls);

    vt_rows_sum(sums, total);
    vt_rows_sort(sums, vt_profile_main_column(profile));
    for (unsigned i = 0; i < MIN(sums->len, MAX_FUNCTIONS) && bytes < VT_FLEET_MAX_SUMMARY_BYTES;
         i++) {
        const struct vt_row *sum = sums->pdata[i];
        json_object *row = json_object_new_array();

        append_name(row, sum->function->name);
        append_name(row, sum->function->module);
        for (size_t j = 0; j < G_N_ELEMENTS(columns); j++) {
            double value = sum->own[columns[j]];
            uint64_t number = columns[j] == VT_COLUMN_TIME ? vt_profile_ns(profile, value)
                                                           : vt_profile_count(value);

            json_object_array_add(row, calls->samples && columns[j] != VT_COLUMN_TIME
                                           ? NULL
                                           : json_object_new_uint64(number));
        }
        bytes += strlen(vt_json_string(row)) + 1;
        json_object_array_add(list, row);
    }
    vt_json_text(summary, "no_flow", no_flow);
    vt_json_number_if(summary, "instructions", !no_flow,
                      vt_profile_count(total[VT_COLUMN_INSTRUCTIONS]));
    if (calls->samples && info->tsc_hz)
        vt_json_number(summary, "samples",
                       vt_profile_count(total[VT_COLUMN_TIME] / vt_capture_sample_ticks(info)));
    vt_json_number_if(summary, "self_ns", !no_flow || calls->samples,
                      vt_profile_ns(profile, total[VT_COLUMN_TIME]));
    vt_json_number(summary, "decode_errors", calls->decode_errors);
    vt_json_real_if(summary, "coverage", !isnan(coverage), coverage);
}

/* As shares of the time that is known, over all vCPUs. */
static void add_time(json_object *summary, const struct vt_why *why)
{
    double ticks[VT_USE_UNKNOWN] = {0}, total = 0;

    for (unsigned i = 0; why && i < why->n_vcpus; i++) {
        for (int use = 0; use < VT_USE_UNKNOWN; use++) {
            ticks[use] += why->splits[i].ticks[use];
            total += why->splits[i].ticks[use];
        }
    }

    json_object *shares = total ? json_object_new_object() : NULL;

    for (int use = 0; shares && use < VT_USE_UNKNOWN; use++)
        vt_json_real(shares, vt_use_names[use], ticks[use] / total);
    json_object_object_add(summary, "time", shares);
}

static void add_findings(json_object *summary, const struct vt_why *why)
{
    json_object *list = vt_json_array(summary, "findings");

    for (unsigned i = 0; why && i < MIN(why->findings->len, VT_FLEET_MAX_FINDINGS); i++) {
        const struct vt_finding *finding = &g_array_index(why->findings, struct vt_finding, i);
        json_object *item = vt_json_item(list);

        vt_json_text(item, "kind", finding->kind);
        vt_json_real(item, "share", finding->share);
    }
}

json_object *vt_summary_make(struct vt_capture *capture, GError **error)
{
    struct vt_selection selection = vt_capture_own_window(capture);
    const struct vt_decoding decoding = {.engine = VT_ENGINE_FAST};
    g_autoptr(vt_calls) calls = vt_calls_follow_processes(capture, &selection, &decoding, error);
    g_autoptr(json_object) summary = json_object_new_object();

    if (!calls)
        return NULL;

    bool can_answer = vt_why_can_answer(&capture->info, &selection);
    g_autoptr(vt_why) why =
        can_answer ? vt_why_ask(capture, &selection, &decoding, calls, error) : NULL;

    if (can_answer && !why)
        return NULL;
    vt_json_text(summary, "scope", capture->info.scope);
    add_functions(summary, &capture->info, calls);
    add_time(summary, why);
    add_findings(summary, why);
    return g_steal_pointer(&summary);
}
