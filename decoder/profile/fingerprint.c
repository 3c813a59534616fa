#include "decoder/profile/fingerprint.h"

#include "decoder/profile/rows.h"

#include <math.h>

#define NEW_PART 0.3

void vt_fingerprint_add(struct vt_fingerprint *fingerprint, const char *module,
                        const char *function, uint64_t instructions)
{
    uint32_t hash = (g_str_hash(module ?: "") * 31 + g_str_hash(function ?: "")) * 0x9e3779b1u;

    fingerprint->bins[(hash >> 16) % VT_FINGERPRINT_BINS] += instructions;
}

uint64_t vt_fingerprint_add_profile(struct vt_fingerprint *fingerprint,
                                    const struct vt_profile *profile)
{
    g_autoptr(GPtrArray) rows = vt_profile_rows_unsorted(profile, VT_BY_SYMBOL);
    uint64_t sum = 0;

    for (unsigned i = 0; i < rows->len; i++) {
        const struct vt_row *row = rows->pdata[i];
        uint64_t weight = vt_profile_count(row->own[vt_profile_main_column(profile)]);

        vt_fingerprint_add(fingerprint, row->function->module, row->function->name, weight);
        sum += weight;
    }
    return sum;
}

double vt_baseline_update(struct vt_baseline *baseline, const struct vt_fingerprint *fingerprint)
{
    double total = 0, known = 0, distance = 0;

    for (int i = 0; i < VT_FINGERPRINT_BINS; i++) {
        total += fingerprint->bins[i];
        known += baseline->shares[i];
    }
    for (int i = 0; total && i < VT_FINGERPRINT_BINS; i++) {
        double change = fingerprint->bins[i] / total - baseline->shares[i];

        distance += fabs(change) / 2;
        baseline->shares[i] += known ? NEW_PART * change : change;
    }
    return total && known ? distance : -1;
}

double vt_baseline_variance(double before, double n_samples)
{
    return before ? pow(1 - NEW_PART, 2) * before + pow(NEW_PART, 2) / n_samples : 1 / n_samples;
}

/* The mean of the distance between two draws of the same shares, and three standard deviations. */
double vt_baseline_noise(const struct vt_baseline *baseline, double of_baseline,
                         const struct vt_fingerprint *fingerprint, double n_samples)
{
    double total = 0, mean = 0, variance = 0;

    for (int i = 0; i < VT_FINGERPRINT_BINS; i++)
        total += fingerprint->bins[i];
    for (int i = 0; total && i < VT_FINGERPRINT_BINS; i++) {
        double share = CLAMP((fingerprint->bins[i] / total + baseline->shares[i]) / 2, 0, 1);
        double spread = share * (1 - share) * (1 / n_samples + of_baseline);

        mean += sqrt(2 / G_PI * spread) / 2;
        variance += (1 - 2 / G_PI) * spread / 2;
    }
    return mean + 3 * sqrt(variance);
}
