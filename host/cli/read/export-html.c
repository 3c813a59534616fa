#include "host/cli/read/export-html.h"

#include "decoder/export/facts.h"
#include "decoder/export/html/capture.h"
#include "decoder/export/html/page.h"
#include "decoder/export/html/profile.h"
#include "decoder/why/why.h"
#include "host/cli/read/diff.h"
#include "host/cli/why/print.h"

/* A capture may come from anywhere, and the page must stay small. */
#define MAX_CAUSES 50
#define MAX_WARNINGS 100

static bool add_findings(json_object *about, const struct vt_export *export,
                         const struct vt_calls *calls, GError **error)
{
    if (!vt_why_can_answer(&export->capture->info, export->selection))
        return true;

    g_autoptr(vt_why) why =
        vt_why_ask(export->capture, export->selection, export->decoding, calls, error);

    if (why)
        vt_why_add_json(about, why->findings, why->not_seen, export->for_tenant);
    return why;
}

static void add_to(json_object *item, const char *key, uint64_t more)
{
    vt_json_number(item, key, vt_json_get_number(item, key) + more);
}

/* `items` has those of the list, by their causes. */
static void add_gap(json_object *list, GHashTable *items, const char *cause, uint64_t ns)
{
    if (g_hash_table_size(items) >= MAX_CAUSES && !g_hash_table_contains(items, cause))
        cause = "other";

    json_object *item = g_hash_table_lookup(items, cause);

    if (!item) {
        item = vt_json_item(list);
        vt_json_text(item, "cause", cause);
        g_hash_table_insert(items, (void *)cause, item);
    }
    add_to(item, "count", 1);
    add_to(item, "ns", ns);
}

static void add_gaps(json_object *about, const struct vt_capture_info *info, const GArray *gaps)
{
    g_autoptr(GHashTable) items = g_hash_table_new(g_str_hash, g_str_equal);
    json_object *list = vt_json_array(about, "gaps");

    for (unsigned i = 0; i < gaps->len; i++) {
        const struct vt_gap *gap = &g_array_index(gaps, struct vt_gap, i);

        add_gap(list, items, gap->cause, vt_capture_ns(info, gap->end_tsc - gap->begin_tsc));
    }
}

static void describe(json_object *about, const struct vt_export *export, const GPtrArray *warnings,
                     bool is_cut)
{
    json_object *list = vt_json_array(about, "warnings");

    for (unsigned i = 0; i < MIN(warnings->len, MAX_WARNINGS); i++)
        vt_json_append_text(list, warnings->pdata[i]);
    vt_json_number(about, "n_warnings", warnings->len);
    vt_json_text(about, "kind", "capture");
    vt_json_text(about, "weight", vt_weight_names[export->weight]);
    vt_json_bool(about, "for_tenant", export->for_tenant);
    vt_json_bool(about, "is_cut", is_cut);
}

void vt_export_html_describe_period(json_object *about, const struct vt_export *export,
                                    const struct vt_period *period, bool is_cut)
{
    g_autoptr(GHashTable) items = g_hash_table_new(g_str_hash, g_str_equal);
    json_object *list = vt_json_array(about, "gaps");

    for (unsigned i = 0; i < period->gaps->len; i++) {
        const struct vt_round_gap *gap = &g_array_index(period->gaps, struct vt_round_gap, i);

        add_gap(list, items, gap->cause, gap->end_ns - gap->begin_ns);
    }
    describe(about, export, period->warnings, is_cut);
}

/* Samples are too few for a timeline of calls, so their page is like a period's. */
static bool write_samples(const struct vt_export *export, const struct vt_calls *calls,
                          json_object *about, struct vt_output *output, GError **error)
{
    g_autoptr(vt_profile) profile = vt_calls_profile(calls);

    vt_json_bool(about, "estimated", true);
    return vt_html_write_profile(
        &(struct vt_profile_export){.profile = profile,
                                    .facts = about,
                                    .warnings = export->capture->warnings,
                                    .duration_ns =
                                        vt_export_until_ns(export) - vt_export_since_ns(export),
                                    .max_bytes = export->max_bytes},
        output, error);
}

bool vt_export_html(const struct vt_export *export, GError **error)
{
    g_autoptr(vt_output) output =
        vt_html_check(error) ? vt_output_new_file(export->path, error) : NULL;
    g_autoptr(vt_calls) calls = output ? vt_html_follow(export, error) : NULL;

    if (!calls)
        return false;

    g_autoptr(json_object) about = vt_export_facts(export, calls);

    add_gaps(about, &export->capture->info, calls->gaps);
    if (!add_findings(about, export, calls, error))
        return false;
    describe(about, export, export->capture->warnings, calls->threads.forest.is_cut);
    if (!(calls->samples ? write_samples : vt_html_write_capture)(export, calls, about, output,
                                                                  error))
        return false;
    vt_export_warn_of_losses(export, calls);
    return true;
}
