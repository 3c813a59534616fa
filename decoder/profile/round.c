#include "decoder/profile/round.h"

#include "decoder/profile/filter.h"

struct vt_round_profile *vt_round_profile_new(struct vt_profile *profile)
{
    struct vt_round_profile *round = g_new(struct vt_round_profile, 1);

    *round =
        (struct vt_round_profile){.profile = profile,
                                  .vcpus = g_array_new(false, false, sizeof(struct vt_round_vcpu)),
                                  .gaps = g_array_new(false, false, sizeof(struct vt_round_gap))};
    return round;
}

void vt_round_profile_free(struct vt_round_profile *round)
{
    vt_profile_free(round->profile);
    g_array_unref(round->vcpus);
    g_array_unref(round->gaps);
    g_free(round);
}

void vt_round_profile_keep(struct vt_round_profile *round, const char *process, const GArray *vcpus)
{
    struct vt_round_gap *gaps = (void *)round->gaps->data;
    unsigned n_gaps = 0;

    vt_profile_keep_threads(round->profile, process, vcpus);
    if (!vcpus)
        return;
    for (unsigned i = round->vcpus->len; i-- > 0;)
        if (!vt_vcpus_have(vcpus, g_array_index(round->vcpus, struct vt_round_vcpu, i).vcpu))
            g_array_remove_index(round->vcpus, i);
    for (unsigned i = 0; i < round->gaps->len; i++)
        if (vt_vcpus_have(vcpus, gaps[i].vcpu))
            gaps[n_gaps++] = gaps[i];
    g_array_set_size(round->gaps, n_gaps);
}

bool vt_round_profile_knows_vcpus(const struct vt_round_profile *round)
{
    const GPtrArray *threads = round->profile->threads;

    for (unsigned i = 0; i < threads->len; i++)
        if (((const struct vt_profile_thread *)threads->pdata[i])->vcpu < 0)
            return false;
    return true;
}

double vt_round_profile_traced_ns(const struct vt_round_profile *round)
{
    double sum_ns = 0;

    for (unsigned i = 0; i < round->vcpus->len; i++)
        sum_ns += g_array_index(round->vcpus, struct vt_round_vcpu, i).traced_ns;
    return sum_ns / MAX(round->vcpus->len, 1);
}
