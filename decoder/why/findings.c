#include "decoder/why/findings.h"

bool vt_site_is_idle(const struct vt_site *site)
{
    return site->function && !g_strcmp0(site->module, VT_KERNEL_MODULE) &&
           g_regex_match_simple(
               "^(poll|mwait|intel|default|acpi)_idle|^cpu_idle_poll|safe_halt|ffh_cstate_enter",
               site->function, G_REGEX_RAW, 0);
}

static bool is_same_cause(const struct vt_finding *a, const struct vt_finding *b)
{
    return g_str_equal(a->kind, b->kind) && g_str_equal(a->culprit.type, b->culprit.type) &&
           !g_strcmp0(a->culprit.uuid, b->culprit.uuid) && !g_strcmp0(a->reason, b->reason) &&
           (!g_strcmp0(a->culprit.name, b->culprit.name) ||
            g_str_equal(a->culprit.type, VT_CULPRIT_CGROUP));
}

bool vt_findings_would_take(const GArray *findings, const struct vt_finding *finding)
{
    if (!(finding->share >= VT_FINDING_MIN_SHARE))
        return false;
    for (unsigned i = 0; i < findings->len; i++) {
        const struct vt_finding *other = &g_array_index(findings, struct vt_finding, i);

        if (other->share >= MIN(finding->share, 1) && is_same_cause(other, finding))
            return false;
    }
    return true;
}

void vt_findings_offer(GArray *findings, const struct vt_finding *finding)
{
    struct vt_finding offered = *finding;
    unsigned at = 0;

    offered.share = MIN(offered.share, 1);
    if (!vt_findings_would_take(findings, finding))
        return;
    while (at < findings->len &&
           g_array_index(findings, struct vt_finding, at).share >= offered.share)
        at++;
    for (unsigned i = findings->len; i-- > at;)
        if (is_same_cause(&g_array_index(findings, struct vt_finding, i), &offered))
            g_array_remove_index(findings, i);
    g_array_insert_val(findings, at, offered);
}
