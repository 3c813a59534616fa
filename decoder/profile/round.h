#pragma once

/* The profile of one round of background profiling, with all that a period needs to know of that
 * round. Its capture stores it, so that a period is read without decoding. */

#include "decoder/profile/profile.h"

struct vt_round_vcpu {
    unsigned vcpu;
    uint64_t traced_ns; /* whether or not it could be decoded */
};

/* Within a window. Times are from the start of the round. */
struct vt_round_gap {
    unsigned vcpu;
    const char *cause; /* interned */
    uint64_t begin_ns, end_ns;
};

struct vt_round_profile {
    struct vt_profile *profile; /* in whole numbers and nanoseconds, and not scaled up */
    unsigned n_windows;
    uint64_t sample_hz; /* 0 with PT. Only those profiles are stored */
    GArray *vcpus;      /* struct vt_round_vcpu, rising */
    GArray *gaps;       /* struct vt_round_gap */
    bool lacks_callers; /* some of its samples have none */
    bool is_idle;       /* it was sampled, and has no stack at all */
};

typedef struct vt_round_profile vt_round_profile;

/* Takes over the profile. */
struct vt_round_profile *vt_round_profile_new(struct vt_profile *profile);
void vt_round_profile_free(struct vt_round_profile *round);

/* Keeps only a process, and some vCPUs (unsigned). Either may be NULL, for all. */
void vt_round_profile_keep(struct vt_round_profile *round, const char *process,
                           const GArray *vcpus);

/* Whether each of its threads ran on a known vCPU, as those of the daemon's rounds do. */
bool vt_round_profile_knows_vcpus(const struct vt_round_profile *round);

/* The mean over its vCPUs; 0 if it has none. */
double vt_round_profile_traced_ns(const struct vt_round_profile *round);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(vt_round_profile, vt_round_profile_free)
