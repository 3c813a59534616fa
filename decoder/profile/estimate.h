#pragma once

/* Estimates a profile from samples of it, each scaled up to the time that it stands for, and how
 * far off each row's share may be. */

#include "decoder/profile/merge.h"
#include "decoder/profile/rows.h"

typedef struct vt_estimate vt_estimate;

/* `groupings` has a bit for each enum vt_grouping whose errors will be asked for. */
struct vt_estimate *vt_estimate_new(unsigned groupings);
void vt_estimate_free(struct vt_estimate *estimate);

/* Adds a sample, which came from so many windows. */
void vt_estimate_add(struct vt_estimate *estimate, const struct vt_profile *sample, double scale,
                     unsigned n_windows);

/* The same for a profile whose times are so many ticks of a timer in each second. */
void vt_estimate_add_sampled(struct vt_estimate *estimate, const struct vt_profile *sample,
                             double scale, uint64_t rate_hz);

/* The estimate's own profile, in whole numbers. Nothing may be added after this. */
struct vt_profile *vt_estimate_finish(struct vt_estimate *estimate);

/* Whether there were too many processes to keep those of one name apart. */
bool vt_estimate_has_joined_processes(const struct vt_estimate *estimate);

struct vt_share {
    double value; /* of the profile's main column */
    double error; /* half of its 95% interval */
};

/* Of a row of that profile. */
struct vt_share vt_estimate_share(const struct vt_estimate *estimate, enum vt_grouping grouping,
                                  const struct vt_row *row);

/* How many of those ticks fell in a row, and in all. */
uint64_t vt_estimate_row_ticks(const struct vt_estimate *estimate, enum vt_grouping grouping,
                               const struct vt_row *row);
uint64_t vt_estimate_ticks(const struct vt_estimate *estimate);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(vt_estimate, vt_estimate_free)
