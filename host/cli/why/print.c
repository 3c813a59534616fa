#include "host/cli/why/print.h"

#include "host/values.h"

#include <inttypes.h>
#include <stdio.h>

static bool is(const char *text, const char *wanted)
{
    return !g_strcmp0(text, wanted);
}

static void append_site(GString *text, const struct vt_finding *finding)
{
    const struct vt_site *site = &finding->site;

    if (site->function)
        g_string_append_printf(text, " in %s", site->function);
    else if (finding->ip)
        g_string_append_printf(text, " at 0x%" PRIx64, finding->ip);
    if (site->module && site->process && !is(site->module, site->process))
        g_string_append_printf(text, " (%s, %s)", site->process, site->module);
    else if (site->module)
        g_string_append_printf(text, " (%s)", site->module);
    if (finding->caller)
        g_string_append_printf(text, ", called by %s", finding->caller);
}

static void append_spinning(GString *text, const struct vt_finding *finding)
{
    g_string_append(text, finding->is_hang ? "hangs" : "spins");
    append_site(text, finding);
    if (finding->is_hang)
        g_string_append(text, ", and serves no interrupt");
    if (finding->per_s)
        g_string_append_printf(text, ", with %s pause-loop exits a second",
                               vt_format_count(finding->per_s).text);
    if (finding->overlap)
        g_string_append_printf(text, "; for %.0f%% of the window, while vCPU %d waited for a CPU",
                               100 * finding->overlap, finding->other_vcpu);
    if (finding->is_estimated)
        g_string_append(text, " (estimated)");
}

static char *summarise(const struct vt_finding *finding, bool for_tenant)
{
    g_autofree char *who = vt_why_describe(&finding->culprit, for_tenant);
    GString *text = g_string_new("The VM ");
    const char *kind = finding->kind;

    if (finding->vcpu >= 0)
        g_string_printf(text, "vCPU %d ", finding->vcpu);
    if (is(kind, VT_FINDING_NEIGHBOUR)) {
        g_string_append_printf(text, "waits for a CPU that is held by %s", who);
    } else if (is(kind, VT_FINDING_SIBLING)) {
        g_string_append_printf(text, "shares its core with %s for %.0f%% of the window", who,
                               100 * finding->overlap);
    } else if (is(kind, VT_FINDING_THROTTLED)) {
        g_string_append_printf(text, "is held back by the CPU quota of %s", who);
    } else if (is(kind, VT_FINDING_SPINNING)) {
        append_spinning(text, finding);
    } else if (is(kind, VT_FINDING_EXITS)) {
        g_string_append_printf(text, "makes %s %s exits a second",
                               vt_format_count(finding->per_s).text, finding->reason);
        append_site(text, finding);
        if (is(finding->culprit.type, VT_CULPRIT_GUEST))
            g_string_append(text, ", for the guest's own timer");
    } else if (is(kind, VT_FINDING_IO) && finding->latency_ns) {
        g_string_append_printf(text, "waits for %s, whose requests take %s each", who,
                               vt_format_duration(finding->latency_ns).text);
    } else if (is(kind, VT_FINDING_IO)) {
        g_string_append_printf(text, "waits for %s, in which QEMU is stuck", who);
    } else if (is(kind, VT_FINDING_MEMORY)) {
        g_string_append_printf(text, "waits for the host to page its memory in, %s times a second",
                               vt_format_count(finding->per_s).text);
    } else {
        g_string_append(text, "is asleep in KVM or QEMU, though the guest has not halted it");
    }
    return g_string_free(g_string_append_c(text, '.'), false);
}

void vt_why_print_findings(const GArray *findings, bool for_tenant)
{
    if (!findings->len)
        puts("No finding: nothing that the host can see holds this VM back.");
    for (unsigned i = 0; i < findings->len; i++) {
        const struct vt_finding *finding = &g_array_index(findings, struct vt_finding, i);
        g_autofree char *summary = summarise(finding, for_tenant);

        printf("%3.0f%%  %-9s  %s\n", 100 * finding->share, finding->kind, summary);
    }
}

void vt_why_print_not_seen(const GPtrArray *not_seen)
{
    if (not_seen->len)
        puts("\nNot seen:");
    for (unsigned i = 0; i < not_seen->len; i++)
        printf("  %s\n", (char *)not_seen->pdata[i]);
}

void vt_why_add_culprit(json_object *object, const struct vt_culprit *culprit, bool for_tenant)
{
    struct vt_culprit shown = vt_why_disclose(culprit, for_tenant);

    vt_json_text(object, "type", shown.type);
    vt_json_text(object, "name", shown.name);
    vt_json_text(object, "uuid", shown.uuid);
}

static void add_code(json_object *item, const struct vt_finding *finding)
{
    vt_json_text(item, "function", finding->site.function);
    vt_json_text(item, "module", finding->site.module);
    vt_json_text(item, "process", finding->site.process);
    vt_json_number_if(item, "pid", finding->site.pid >= 0, finding->site.pid);
    vt_json_text(item, "address", NULL);
    if (finding->ip)
        vt_json_hex(item, "address", finding->ip);
}

static void add_finding(json_object *item, const struct vt_finding *finding, bool for_tenant)
{
    g_autofree char *summary = summarise(finding, for_tenant);
    json_object *culprit = json_object_new_object();
    bool spins = is(finding->kind, VT_FINDING_SPINNING);

    vt_json_text(item, "kind", finding->kind);
    vt_json_real(item, "share", finding->share);
    vt_why_add_culprit(culprit, &finding->culprit, for_tenant);
    json_object_object_add(item, "culprit", culprit);
    vt_json_number_if(item, "vcpu", finding->vcpu >= 0, finding->vcpu);
    vt_json_text(item, "summary", summary);
    vt_json_bool(item, "estimated", finding->is_estimated);
    if (is(finding->culprit.type, VT_CULPRIT_FUNCTION))
        add_code(item, finding);
    if (finding->reason)
        vt_json_text(item, "reason", finding->reason);
    if (finding->per_s)
        vt_json_real(item, "per_s", finding->per_s);
    if (is(finding->kind, VT_FINDING_IO))
        vt_json_number_if(item, "latency_ns", finding->latency_ns, finding->latency_ns);
    if (spins || is(finding->kind, VT_FINDING_SIBLING))
        vt_json_real(item, "overlap", finding->overlap);
    if (spins) {
        vt_json_number_if(item, "other_vcpu", finding->overlap, finding->other_vcpu);
        vt_json_text(item, "caller", finding->caller);
        vt_json_bool(item, "hang", finding->is_hang);
    }
}

void vt_why_add_json(json_object *answer, const GArray *findings, const GPtrArray *not_seen,
                     bool for_tenant)
{
    json_object *list = vt_json_array(answer, "findings");

    for (unsigned i = 0; i < findings->len; i++)
        add_finding(vt_json_item(list), &g_array_index(findings, struct vt_finding, i), for_tenant);
    list = vt_json_array(answer, "not_seen");
    vt_json_append_texts(list, not_seen);
}
