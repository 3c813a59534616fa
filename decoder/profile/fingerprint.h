#pragma once

/* A profile of fixed size and with no text, which a privileged process can safely compare with
 * others: instructions, by a hash of their function's name. */

#include <stdint.h>

#define VT_FINGERPRINT_BINS 128

struct vt_fingerprint {
    uint64_t bins[VT_FINGERPRINT_BINS];
};

/* Both names may be NULL. */
void vt_fingerprint_add(struct vt_fingerprint *fingerprint, const char *module,
                        const char *function, uint64_t instructions);

struct vt_profile;

/* Adds its main column, and returns the sum of that. */
uint64_t vt_fingerprint_add_profile(struct vt_fingerprint *fingerprint,
                                    const struct vt_profile *profile);

/* The fingerprints so far, the later ones counting more. One that is all zeros has seen none. */
struct vt_baseline {
    float shares[VT_FINGERPRINT_BINS];
};

/* Takes a fingerprint in, and returns the share of its instructions that lay elsewhere before; or
 * -1 if either is empty. */
double vt_baseline_update(struct vt_baseline *baseline, const struct vt_fingerprint *fingerprint);

/* The variance of a baseline's shares, as that of 1 / this samples, once it has taken in a
 * fingerprint of so many. It starts as 0. */
double vt_baseline_variance(double before, double n_samples);

/* How much of that distance chance can make, if the fingerprint comes from so many samples. Ask
 * before the baseline takes it in; `of_baseline` is its variance. */
double vt_baseline_noise(const struct vt_baseline *baseline, double of_baseline,
                         const struct vt_fingerprint *fingerprint, double n_samples);
