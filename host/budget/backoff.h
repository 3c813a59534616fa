#pragma once

/* How far background tracing has backed off from pressure. It goes down at once, and comes back a
 * step at a time; each time that proves too early, it waits twice as long before the next try.
 *
 *     strain   ___|~~~~~~|_________|~~~|______________________
 *     share    ~~~|__________|--|~~|____________|-----|~~~~~~~
 */

#define VT_BACKOFF_MAX_LEVEL 3

/* One that is all zeros has not backed off. */
struct vt_backoff {
    unsigned level;
    unsigned calm_slots;
    unsigned relapses;
    unsigned probation_slots; /* in which a new fall counts as a relapse */
    double usual_strain;
};

/* Once for each slot. `strain` runs from 0 to 1. */
void vt_backoff_update(struct vt_backoff *backoff, double strain);

/* The part of its share that is left. */
static inline double vt_backoff_factor(const struct vt_backoff *backoff)
{
    return 1.0 / (1u << backoff->level);
}
