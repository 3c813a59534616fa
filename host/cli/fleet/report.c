#include "host/cli/fleet/fleet.h"

#include "decoder/text.h"
#include "host/fleet/client/outliers.h"

#define USUAL_ROWS 25
#define MAX_LINES 10

static const struct vt_fleet_target *owner_of(const struct vt_fleet_request *request,
                                              const struct vt_outlier *outlier)
{
    unsigned i = 0;

    while (((struct vt_fleet_target *)request->targets->pdata[i])->sample != outlier->sample)
        i++;
    return request->targets->pdata[i];
}

static const struct vt_function *function_of(const struct vt_fleet_request *request,
                                             const struct vt_outlier *outlier, unsigned index)
{
    return outlier->aspect == VT_ASPECT_CODE
               ? request->merged->merge->sum->functions->pdata[outlier->reasons[index].index]
               : NULL;
}

static void add_outlier(json_object *item, const struct vt_fleet_request *request,
                        const struct vt_outlier *outlier)
{
    const struct vt_fleet_target *target = owner_of(request, outlier);

    vt_json_text(item, "name", target->name);
    vt_json_text(item, "host", target->host);
    vt_json_text(item, "aspect", outlier->aspect == VT_ASPECT_CODE ? "code" : "time");
    vt_json_real(item, "distance", outlier->distance);
    vt_json_real(item, "usual_distance", outlier->usual_distance);

    json_object *list = vt_json_array(item, "differences");

    for (unsigned i = 0; i < outlier->n_reasons; i++) {
        const struct vt_function *function = function_of(request, outlier, i);
        json_object *reason = vt_json_item(list);

        vt_json_text(reason, "name",
                     function ? function->name : vt_use_names[outlier->reasons[i].index]);
        vt_json_text(reason, "module", function ? function->module : NULL);
        vt_json_real(reason, "share", outlier->reasons[i].share);
        vt_json_real(reason, "usual_share", outlier->reasons[i].usual_share);
    }
}

/* Why the replica's capture has none; or NULL. */
static const char *no_flow_of(const struct vt_replica_summary *sample)
{
    return sample ? vt_json_get_text(sample->facts, "no_flow") : NULL;
}

static bool has_any_flow(const struct vt_fleet_profile *merged)
{
    for (unsigned i = 0; i < merged->samples->len; i++)
        if (!no_flow_of(merged->samples->pdata[i]))
            return true;
    return false;
}

static void add_sample(json_object *item, const struct vt_replica_summary *sample)
{
    json_object *facts = sample ? sample->facts : NULL,
                *time = sample && sample->has_time ? json_object_new_object() : NULL;
    json_object *findings = vt_json_array(item, "findings"), *finding;
    bool has_flow = sample && !no_flow_of(sample);

    vt_json_text(item, "no_flow", no_flow_of(sample));
    vt_json_number_if(item, "samples", sample && sample->is_sampled,
                      sample ? vt_whole(sample->n_ticks) : 0);
    vt_json_number_if(item, "instructions", has_flow,
                      has_flow ? vt_whole(sample->instructions) : 0);
    vt_json_number_if(item, "decode_errors", sample, vt_json_get_number(facts, "decode_errors"));
    vt_json_text(item, "coverage", NULL);
    if (vt_json_get(facts, "coverage", json_type_double))
        vt_json_real(item, "coverage", vt_json_get_share(facts, "coverage"));
    for (int i = 0; time && i < VT_N_TIMES; i++)
        vt_json_real(time, vt_use_names[i], sample->time[i]);
    json_object_object_add(item, "time", time);
    for (size_t i = 0;
         i < VT_FLEET_MAX_FINDINGS && (finding = vt_json_get_item(facts, "findings", i)); i++) {
        json_object *copy = vt_json_item(findings);

        vt_json_text(copy, "kind", vt_json_get_text(finding, "kind"));
        vt_json_real(copy, "share", vt_json_get_share(finding, "share"));
    }
}

static void print_json(const struct vt_fleet_request *request, const GPtrArray *ranked,
                       const GArray *outliers)
{
    const struct vt_fleet_profile *merged = request->merged;
    json_object *result = vt_fleet_describe(request), *list = vt_json_array(result, "outliers");

    for (unsigned i = 0; i < request->targets->len; i++)
        add_sample(vt_json_get_item(result, "vms", i),
                   ((struct vt_fleet_target *)request->targets->pdata[i])->sample);
    for (unsigned i = 0; i < outliers->len; i++)
        add_outlier(vt_json_item(list), request, &g_array_index(outliers, struct vt_outlier, i));
    vt_json_number(result, "replicas", merged->samples->len);
    vt_json_number_if(result, "instructions", has_any_flow(merged) && !merged->n_sampled,
                      vt_whole(merged->instructions));
    vt_json_text(result, "weight", merged->n_sampled ? "time" : "instructions");
    vt_json_number_if(result, "samples", merged->n_sampled, vt_whole(merged->n_ticks));
    vt_json_print_open(result);
    vt_json_open_list("functions");
    for (unsigned i = 0; i < ranked->len; i++) {
        const struct vt_row *row = ranked->pdata[i];
        const struct vt_function *function = row->function;
        json_object *item = json_object_new_object();

        vt_json_text(item, "name", function->name);
        vt_json_text(item, "module", function->module);
        vt_json_number_if(item, "instructions", !merged->n_sampled,
                          vt_whole(row->own[VT_COLUMN_INSTRUCTIONS]));
        vt_json_number_if(item, "calls", !merged->n_sampled, vt_whole(row->own[VT_COLUMN_CALLS]));
        vt_json_number(item, "self_ns", vt_whole(row->own[VT_COLUMN_TIME]));
        vt_json_real(item, "share", vt_fleet_profile_share(merged, row));
        vt_json_real_if(item, "share_error", merged->n_sampled,
                        vt_fleet_profile_error(merged, row));
        vt_json_number(item, "replicas",
                       g_array_index(merged->n_samples, unsigned, function->index));
        vt_json_print_item(item, i);
    }
    puts("]}");
}

static void print_outlier(const struct vt_fleet_request *request, const struct vt_outlier *outlier)
{
    const struct vt_fleet_target *target = owner_of(request, outlier);
    g_autofree char *name = vt_printable(target->name);

    printf("%s on %s differs in %s, by %.0f%% where %.0f%% is usual:\n", name, target->host,
           outlier->aspect == VT_ASPECT_CODE ? "what it ran" : "how its vCPUs spent their time",
           100 * outlier->distance, 100 * outlier->usual_distance);
    for (unsigned i = 0; i < outlier->n_reasons; i++) {
        const struct vt_reason *reason = &outlier->reasons[i];
        const struct vt_function *function = function_of(request, outlier, i);

        printf("  %5.1f%%, against %5.1f%%  ", 100 * reason->share, 100 * reason->usual_share);
        if (function)
            vt_fleet_print_cell(function->module, 16);
        vt_fleet_print_cell(function ? function->name ?: "(unknown)" : vt_use_names[reason->index],
                            0);
    }
}

static void print_outliers(const struct vt_fleet_request *request, const GArray *outliers)
{
    for (unsigned i = 0; i < MIN(outliers->len, MAX_LINES); i++)
        print_outlier(request, &g_array_index(outliers, struct vt_outlier, i));
    if (outliers->len > MAX_LINES)
        printf("%u more differ; see --json.\n", outliers->len - MAX_LINES);
    if (outliers->len)
        printf("Fetch a capture with: virt-trace fleet get %s VM\n", request->id);
    else if (request->merged->samples->len < VT_OUTLIERS_MIN_SAMPLES)
        printf("It takes %d replicas to tell whether one differs.\n", VT_OUTLIERS_MIN_SAMPLES);
    else
        puts("No replica differs from the rest.");
}

/* What `why` has found in each, and those of which nothing is known. */
static void print_remarks(const struct vt_fleet_request *request)
{
    int64_t now_ns = vt_unix_ns();
    unsigned count = 0;

    for (unsigned i = 0; i < request->targets->len; i++) {
        const struct vt_fleet_target *target = request->targets->pdata[i];
        enum vt_target_state state = vt_target_state(request, target, now_ns);
        json_object *finding =
            target->sample ? vt_json_get_item(target->sample->facts, "findings", 0) : NULL;
        bool is_missing =
            !target->sample && state != VT_TARGET_SKIPPED && state != VT_TARGET_PLANNED;

        if ((!finding && !is_missing) || count++ >= MAX_LINES)
            continue;

        g_autofree char *remark =
            finding ? g_strdup_printf("%s on %s lost %.0f%% of the window: %s", target->name,
                                      target->host, 100 * vt_json_get_share(finding, "share"),
                                      vt_json_get_text(finding, "kind") ?: "?")
                    : g_strdup_printf("%s on %s is not in this report (%s). %s", target->name,
                                      target->host, vt_target_state_names[state],
                                      vt_fleet_trouble(target) ?: "");

        vt_fleet_print_cell(g_strchomp(remark), 0);
    }
    if (count > MAX_LINES)
        printf("There are %u more such remarks; see --json.\n", count - MAX_LINES);
}

static void print_sampled_functions(const struct vt_fleet_profile *merged, const GPtrArray *ranked,
                                    unsigned n_rows)
{
    printf("\nShares are of running time, since %u of %u replicas have only samples: %s in all.\n",
           merged->n_sampled, merged->samples->len,
           vt_format_count(vt_whole(merged->n_ticks)).text);
    printf("%6s  %6s  %9s  %8s  %-20s  %s\n", "SHARE", "ERROR", "RUNNING", "REPLICAS", "MODULE",
           "FUNCTION");
    for (unsigned i = 0; i < MIN(ranked->len, n_rows); i++) {
        const struct vt_row *row = ranked->pdata[i];

        printf("%5.1f%%  %5.1f%%  %9s  %8u  ", 100 * vt_fleet_profile_share(merged, row),
               100 * vt_fleet_profile_error(merged, row),
               vt_format_duration(vt_whole(row->own[VT_COLUMN_TIME])).text,
               g_array_index(merged->n_samples, unsigned, row->function->index));
        vt_fleet_print_cell(row->function->module, 20);
        vt_fleet_print_cell(row->function->name ?: "(unknown)", 0);
    }
}

static void print_functions(const struct vt_fleet_profile *merged, const GPtrArray *ranked,
                            unsigned n_rows)
{
    if (merged->samples->len && !has_any_flow(merged)) {
        fputs("\nNo replica has any flow. Of the first: ", stdout);
        vt_fleet_print_cell(no_flow_of(merged->samples->pdata[0]), 0);
        return;
    }
    if (!merged->instructions) {
        puts(merged->samples->len ? "\nNo instructions were traced."
                                  : "\nNo replica has reported.");
        return;
    }
    printf("\n%6s  %15s  %12s  %8s  %-20s  %s\n", "SHARE", "INSTRUCTIONS", "CALLS", "REPLICAS",
           "MODULE", "FUNCTION");
    for (unsigned i = 0; i < MIN(ranked->len, n_rows); i++) {
        const struct vt_row *row = ranked->pdata[i];
        const struct vt_function *function = row->function;

        printf("%5.1f%%  %15s  %12s  %8u  ",
               100 * row->own[VT_COLUMN_INSTRUCTIONS] / merged->instructions,
               vt_format_count(vt_whole(row->own[VT_COLUMN_INSTRUCTIONS])).text,
               vt_format_count(vt_whole(row->own[VT_COLUMN_CALLS])).text,
               g_array_index(merged->n_samples, unsigned, function->index));
        vt_fleet_print_cell(function->module, 20);
        vt_fleet_print_cell(function->name ?: "(unknown)", 0);
    }
}

bool vt_fleet_report(struct vt_cli *cli, GError **error)
{
    int n_rows = USUAL_ROWS;
    const GOptionEntry entries[] = {
        {"top", 0, 0, G_OPTION_ARG_INT, &n_rows,
         "How many functions to print; 0 for all (" G_STRINGIFY(USUAL_ROWS) ")", "N"},
        {0}};
    g_autoptr(vt_bus) bus =
        vt_fleet_parse(cli, entries, error) ? vt_fleet_connect(cli, error) : NULL;
    g_autoptr(vt_fleet_request) request = bus ? vt_fleet_load(cli, bus, true, error) : NULL;

    if (!request)
        return false;

    g_autoptr(GPtrArray) ranked = vt_fleet_profile_rank(request->merged);
    g_autoptr(GArray) outliers = vt_outliers_find(request->merged);

    if (cli->json) {
        print_json(request, ranked, outliers);
        return true;
    }
    vt_fleet_print_heading(request);
    print_outliers(request, outliers);
    print_remarks(request);
    (request->merged->n_sampled ? print_sampled_functions : print_functions)(
        request->merged, ranked, n_rows > 0 ? (unsigned)n_rows : ranked->len);
    return true;
}
