#include "decoder/why/findings.h"

bool vt_site_is_idle(const struct vt_site *site)
{
    return site->function && !g_strcmp0(site->module, VT_KERNEL_MODULE) &&
           g_regex_match_simple(
               "^(poll|mwait|intel|default|acpi)_idle|^cpu_idle_poll|safe_halt|ffh_cstate_enter",
               site->function, G_REGEX_RAW, 0);
}

/* All quotas are one cause. */
static const char *name_of_cause(const struct vt_finding *finding)
{
    return g_str_equal(finding->culprit.type, VT_CULPRIT_CGROUP) ? NULL : finding->culprit.name;
}

static guint hash_cause(const void *pointer)
{
    const struct vt_finding *it = pointer;
    const char *parts[] = {it->kind, it->culprit.uuid, it->reason, name_of_cause(it)};
    guint hash = 0;

    for (size_t i = 0; i < G_N_ELEMENTS(parts); i++)
        hash = 31 * hash + g_str_hash(parts[i] ?: "");
    return hash;
}

static gboolean is_same_cause(const void *left, const void *right)
{
    const struct vt_finding *a = left, *b = right;

    return g_str_equal(a->kind, b->kind) && g_str_equal(a->culprit.type, b->culprit.type) &&
           !g_strcmp0(a->culprit.uuid, b->culprit.uuid) && !g_strcmp0(a->reason, b->reason) &&
           !g_strcmp0(name_of_cause(a), name_of_cause(b));
}

bool vt_findings_offer(GArray *findings, const struct vt_finding *finding)
{
    struct vt_finding offered = *finding;

    if (!(offered.share >= VT_FINDING_MIN_SHARE))
        return false;
    offered.share = MIN(offered.share, 1);
    g_array_append_val(findings, offered);
    return true;
}

static int compare_shares(const void *left, const void *right)
{
    const struct vt_finding *a = left, *b = right;

    return (a->share < b->share) - (a->share > b->share);
}

void vt_findings_settle(GArray *findings)
{
    g_autoptr(GHashTable) causes = g_hash_table_new(hash_cause, is_same_cause);
    struct vt_finding *all = (void *)findings->data;
    unsigned n_kept = 0;

    g_array_sort(findings, compare_shares);
    for (unsigned i = 0; i < findings->len && all[i].share; i++) {
        if (g_hash_table_contains(causes, &all[i]))
            continue;
        all[n_kept] = all[i];
        g_hash_table_add(causes, &all[n_kept++]);
    }
    g_array_set_size(findings, n_kept);
}
