#include "decoder/why/overlaps.h"

static struct vt_finding *finding_of(const struct vt_why *why, const struct vt_offered_spin *spin)
{
    return &g_array_index(why->findings, struct vt_finding, spin->place);
}

static int compare_spins(const void *left, const void *right, void *why)
{
    double a = finding_of(why, left)->share, b = finding_of(why, right)->share;

    return (a < b) - (a > b);
}

static int compare_waiters(const void *left, const void *right, void *why)
{
    double a = vt_overlap_most(why, *(struct vt_split *const *)left);
    double b = vt_overlap_most(why, *(struct vt_split *const *)right);

    return (a < b) - (a > b);
}

/* The struct vt_split of those that waited long enough, the longest first. */
static GPtrArray *list_waiters(struct vt_why *why)
{
    GPtrArray *waiters = g_ptr_array_new();

    for (unsigned i = 0; i < why->n_vcpus; i++)
        if (vt_overlap_most(why, &why->splits[i]) >= VT_OVERLAP_MIN_SHARE)
            g_ptr_array_add(waiters, &why->splits[i]);
    g_ptr_array_sort_with_data(waiters, compare_waiters, why);
    return waiters;
}

static void compare_with(const struct vt_why *why, const struct vt_offered_spin *spin,
                         const struct vt_split *other)
{
    struct vt_finding *finding = finding_of(why, spin);
    int vcpu = other->vcpu;

    if (vcpu == finding->vcpu)
        return;

    double overlap =
        vt_why_share(why, vt_flow_slices_scale(spin->slices, spin->times, other->waits));

    if (overlap < VT_OVERLAP_MIN_SHARE || overlap < finding->overlap ||
        (overlap == finding->overlap && vcpu > finding->other_vcpu))
        return;
    finding->overlap = overlap;
    finding->other_vcpu = vcpu;
}

unsigned vt_overlaps_find(struct vt_why *why, GArray *spins)
{
    g_autoptr(GPtrArray) waiters = list_waiters(why);
    g_autoptr(GHashTable) reported = g_hash_table_new(NULL, NULL); /* interned functions */
    unsigned n_searches = 0, n_partial = 0;

    g_array_sort_with_data(spins, compare_spins, why);
    for (unsigned i = 0; i < spins->len; i++) {
        const struct vt_offered_spin *spin = &g_array_index(spins, struct vt_offered_spin, i);
        struct vt_finding *finding = finding_of(why, spin);

        /* Of all that spin in one function, only the longest is reported. */
        if (g_hash_table_contains(reported, finding->site.function)) {
            finding->share = 0;
            continue;
        }

        unsigned count = n_searches++ < VT_OVERLAP_MAX_COMPARED
                             ? waiters->len
                             : MIN(waiters->len, VT_OVERLAP_MAX_COMPARED);

        n_partial += count < waiters->len;
        for (unsigned j = 0; j < count; j++)
            compare_with(why, spin, waiters->pdata[j]);
        if (spin->needs_overlap && !finding->overlap)
            finding->share = 0;
        else
            g_hash_table_add(reported, (void *)finding->site.function);
    }
    return n_partial;
}
