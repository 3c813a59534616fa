#include "host/cli/read/reading.h"
#include "host/cli/record/record.h"
#include "host/cli/why/evidence.h"
#include "host/cli/why/history.h"
#include "host/cli/why/print.h"

#define USUAL_WINDOW "2s"
#define MAX_CAUSE_CHARACTERS 400

struct options {
    char *window, *output, *scope, *reason;
    gboolean no_pt, over_budget, for_tenant;
};

static void options_clear(struct options *options)
{
    g_free(options->window);
    g_free(options->output);
    g_free(options->scope);
    g_free(options->reason);
}

/* The host's own troubles are not the tenant's business. */
static void add_warnings(struct vt_why *why, const struct vt_capture *capture)
{
    if (capture->info.without_pt)
        g_ptr_array_add(why->not_seen,
                        g_strconcat("No PT, since ", capture->info.without_pt, NULL));
    for (unsigned i = 0; i < capture->warnings->len; i++)
        g_ptr_array_add(why->not_seen, g_strconcat("Warning: ", capture->warnings->pdata[i], NULL));
}

static bool answer(const struct vt_cli *cli, struct vt_reading *reading, bool for_tenant,
                   GError **error)
{
    const struct vt_capture_info *info = &reading->capture->info;
    g_autoptr(vt_why) why =
        vt_why_ask(reading->capture, &reading->selection, &reading->decoding, NULL, error);

    vt_progress_clear(&reading->progress);
    if (!why)
        return false;
    if (!for_tenant)
        add_warnings(why, reading->capture);
    if (!cli->json) {
        vt_why_print_findings(why->findings, for_tenant);
        vt_why_print_evidence(why, for_tenant);
        vt_why_print_not_seen(why->not_seen);
        return true;
    }

    json_object *object = json_object_new_object();

    vt_why_add_json(object, why->findings, why->not_seen, for_tenant);
    vt_json_text(object, "vm", info->vm_name);
    vt_json_text(object, "uuid", info->vm_uuid);
    vt_json_text(object, "path", for_tenant ? NULL : reading->capture->path);
    vt_json_text(object, "scope", info->scope);
    vt_json_bool(object, "pt", why->calls);
    vt_json_real_if(object, "traced", why->calls, 1 - why->thinned);
    vt_json_text(object, "method", vt_capture_method(info));
    vt_json_number_if(object, "samples", why->sampled, why->n_samples);
    vt_json_bool(object, "estimated", why->thinned || why->sampled);
    vt_json_number(object, "start_unix_ns", info->begin_unix_ns);
    vt_json_number(object, "window_ns", vt_capture_ns(info, why->window_ticks));
    vt_why_add_evidence(object, why, for_tenant);

    json_object *warnings = vt_json_array(object, "warnings");

    if (reading->capture->damage)
        vt_json_append_text(warnings, reading->capture->damage);
    vt_json_print(object);
    return true;
}

/* What shows the guest's code, from the most to the least. */
enum attempt {
    WITH_PT, /* the job itself takes samples where the host has none */
    WITH_SAMPLES,
    WITH_ADDRESSES, /* of exits */
    WITH_HOST_EVENTS,
};

static bool may_try_less(const struct vt_request *wanted, enum attempt attempt,
                         const GError *failure)
{
    if (attempt == WITH_HOST_EVENTS || failure->code == VT_EXIT_USAGE ||
        (wanted->has_scope && wanted->scope == VT_SCOPE_HOST))
        return false;
    return attempt < WITH_ADDRESSES || (!wanted->has_scope && failure->code == VT_EXIT_UNSUPPORTED);
}

/* Whatever keeps the last attempt from being made is the error. */
static bool record(struct vt_cli *cli, const struct vt_request *wanted, const char *output,
                   struct vt_recorded *recorded, GError **error)
{
    static const enum vt_method_choice methods[] = {[WITH_PT] = VT_METHOD_AUTO,
                                                    [WITH_SAMPLES] = VT_METHOD_SAMPLE,
                                                    [WITH_ADDRESSES] = VT_METHOD_PT,
                                                    [WITH_HOST_EVENTS] = VT_METHOD_PT};
    g_autofree char *cause = g_strdup(wanted->without_pt);

    for (enum attempt attempt = cause ? WITH_SAMPLES : WITH_PT;; attempt++) {
        struct vt_request request = *wanted;
        g_autoptr(GError) failure = NULL;

        request.method = methods[attempt];
        request.without_pt = cause;
        request.scope = attempt == WITH_HOST_EVENTS ? VT_SCOPE_HOST : request.scope;
        request.has_scope |= attempt == WITH_HOST_EVENTS;
        if (vt_record(cli, &request, NULL, output, recorded, &failure))
            return true;
        if (recorded->has_begun || !may_try_less(wanted, attempt, failure)) {
            g_propagate_error(error, g_steal_pointer(&failure));
            return false;
        }

        g_autofree char *valid = g_utf8_make_valid(g_strdelimit(failure->message, "\n", ' '), -1);

        g_free(cause);
        cause = g_utf8_substring(valid, 0, MIN(g_utf8_strlen(valid, -1), MAX_CAUSE_CHARACTERS));
    }
}

/* Leaves the capture's name as the command's argument. */
static bool look_now(struct vt_cli *cli, const struct vt_reading *reading,
                     const struct options *options, GError **error)
{
    struct vt_request request = {.has_scope = options->scope,
                                 .reason = options->reason,
                                 .over_budget = options->over_budget,
                                 .surroundings = true,
                                 .without_pt = options->no_pt ? "--no-pt was given." : NULL};
    VT_AUTO_RECORDED recorded = {0};
    g_autoptr(GArray) vcpus = NULL;
    int64_t window_ns;

    if (!vt_parse_duration("--for", options->window ?: USUAL_WINDOW, &window_ns, error) ||
        !vt_parse_choice("--scope", options->scope, vt_scope_names, &request.scope, error) ||
        (reading->vcpu_list && !(vcpus = vt_parse_list("--vcpu", reading->vcpu_list, error))))
        return false;
    if (window_ns <= 0 || reading->until)
        return vt_cli_fail_usage(
            cli, error, reading->until ? "--until needs --since" : "--for must be more than 0");
    request.window_ns = window_ns;
    request.vcpus = vcpus;
    if (!record(cli, &request, options->output, &recorded, error)) {
        g_prefix_error(error, "cannot look at %s: ", cli->arguments[0]);
        return false;
    }
    fprintf(stderr, "The evidence is in %s.\n", recorded.path);
    g_free(cli->arguments[0]);
    cli->arguments[0] = vt_cli_is_file(recorded.path) ? g_strdup(recorded.path)
                                                      : g_strconcat("./", recorded.path, NULL);
    return true;
}

bool vt_command_why(struct vt_cli *cli, GError **error)
{
    __attribute__((cleanup(options_clear))) struct options options = {0};
    const GOptionEntry entries[] = {
        VT_OPTION("for", 0, &options.window, "DURATION", "How long to look (" USUAL_WINDOW ")"),
        VT_OPTION("output", 'o', &options.output, "FILE", "The evidence (VM-TIMESTAMP.vtrace)"),
        VT_OPTION("scope", 0, &options.scope, "all|kernel|user|host",
                  "How much of the guest to see"),
        VT_FLAG("no-pt", &options.no_pt, "Take samples in place of PT"),
        VT_OPTION("reason", 0, &options.reason, "TEXT", "Why; it is stored in the capture"),
        VT_FLAG("over-budget", &options.over_budget, "Pass the VM's limit on overhead"),
        VT_FLAG("for-tenant", &options.for_tenant, "Name nothing of the host or of other VMs"),
        {0},
    };
    VT_AUTO_READING reading = {0};

    if (!vt_reading_parse(&reading, cli, entries, error))
        return false;

    bool is_vm = vt_reading_names_vm(cli->arguments[0]);

    if ((!is_vm || reading.since) &&
        (options.window || options.output || options.scope || options.no_pt || options.over_budget))
        return vt_cli_fail_usage(cli, error, "%s records nothing, so it takes no option for that",
                                 is_vm ? "--since" : "an answer from a capture");
    if (is_vm && reading.since && (reading.vcpu_list || reading.process))
        return vt_cli_fail_usage(cli, error, "the history is of whole VMs");
    if (is_vm && reading.since)
        return vt_why_from_history(cli,
                                   &(struct vt_why_period){reading.since, reading.until,
                                                           options.reason, options.for_tenant},
                                   error);
    return (!is_vm || look_now(cli, &reading, &options, error)) &&
           vt_reading_open(&reading, cli, error) && vt_reading_need_exits(&reading, "why", error) &&
           answer(cli, &reading, options.for_tenant, error);
}
