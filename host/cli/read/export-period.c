#include "host/cli/read/export-period.h"

#include "decoder/export/facts.h"
#include "decoder/text.h"
#include "host/cli/read/export-html.h"
#include "host/cli/read/period.h"

static void add_text(json_object *facts, const char *key, const char *text)
{
    g_autofree char *safe = text ? vt_printable(text) : NULL;

    if (safe)
        vt_json_text(facts, key, safe);
}

/* With the keys that a capture's have. */
static json_object *facts_of(const struct vt_period *period, const struct vt_profile *profile,
                             const struct vt_estimate *estimate, const struct vt_reading *reading,
                             bool for_tenant)
{
    json_object *facts = json_object_new_object();
    g_autoptr(GPtrArray) rows = vt_profile_rows_unsorted(profile, VT_BY_PROCESS);
    g_autofree char *vcpus = vt_export_list_vcpus(period->vcpus);
    double sum[VT_N_COLUMNS];

    vt_rows_sum(rows, sum);
    add_text(facts, "vm_name", period->vm);
    add_text(facts, "vm_uuid", period->uuid);
    add_text(facts, "host", for_tenant ? NULL : period->host);
    add_text(facts, "scope", period->scope);
    add_text(facts, "vcpus", vcpus);
    add_text(facts, "process", reading->process);
    vt_json_number(facts, "begin_unix_ns", period->begin_ns);
    vt_json_number(facts, "window_ns", period->end_ns - period->begin_ns);
    vt_json_bool(facts, "estimated", true);
    vt_json_number(facts, "rounds", period->n_rounds);
    vt_json_number(facts, "windows", period->n_windows);
    if (vt_profile_has(profile, VT_COLUMN_INSTRUCTIONS))
        vt_json_number(facts, "instructions", vt_profile_count(sum[VT_COLUMN_INSTRUCTIONS]));
    if (period->n_sampled_rounds)
        vt_json_number(facts, "samples", vt_estimate_ticks(estimate));
    else
        vt_json_number(facts, "decode_errors", period->decode_errors);
    vt_json_real(facts, "coverage", vt_period_coverage(period));
    return facts;
}

bool vt_export_period(const struct vt_cli *cli, struct vt_reading *reading,
                      struct vt_export *export, vt_profile_export_fn *write, json_object *warnings,
                      GError **error)
{
    VT_AUTO_PERIOD period = {0};
    bool is_page = write == vt_html_write_profile;
    g_autoptr(vt_output) output =
        !is_page || vt_html_check(error) ? vt_output_new_file(export->path, error) : NULL;
    g_autoptr(vt_estimate) estimate = vt_estimate_new(0);
    struct vt_profile *profile =
        output ? vt_period_estimate(&period, estimate, NULL, cli, reading, error) : NULL;

    if (!profile || (export->has_weight && export->weight == VT_WEIGHT_INSTRUCTIONS &&
                     !vt_period_need_pt(&period, "--weight instructions", error)))
        return false;
    if (period.n_sampled_rounds)
        export->weight = VT_WEIGHT_TIME;

    g_autoptr(json_object) facts =
        facts_of(&period, profile, estimate, reading, export->for_tenant);

    /* The operator still hears what the tenant does not. */
    if (export->for_tenant) {
        vt_json_append_texts(warnings, period.warnings);
        g_ptr_array_set_size(period.warnings, 0);
    }
    if (is_page)
        vt_export_html_describe_period(facts, export, &period, profile->is_cut);
    if (period.gaps->len)
        g_ptr_array_add(period.warnings,
                        g_strdup_printf("its windows have %u gap%s. Its report with --json lists "
                                        "them.",
                                        period.gaps->len, period.gaps->len == 1 ? "" : "s"));

    struct vt_profile_export it = {.profile = profile,
                                   .facts = facts,
                                   .warnings = period.warnings,
                                   .vm_name = vt_json_get_text(facts, "vm_name"),
                                   .begin_unix_ns = period.begin_ns,
                                   .duration_ns = period.end_ns - period.begin_ns,
                                   .weight = export->weight,
                                   .max_bytes = export->max_bytes};

    if (!write(&it, output, error))
        return false;
    vt_json_append_texts(warnings, period.warnings);
    return true;
}
