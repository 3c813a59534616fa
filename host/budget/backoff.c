#include "host/budget/backoff.h"

#include <glib.h>

#define HYSTERESIS 0.03
#define PATIENCE_SLOTS 5u
#define MAX_RELAPSES 4u
#define PROBATION_SLOTS 30

/* The strain from which each level holds. */
static const double thresholds[VT_BACKOFF_MAX_LEVEL + 1] = {0, 0.3, 0.6, 0.75};

void vt_backoff_update(struct vt_backoff *backoff, double strain)
{
    unsigned wanted = VT_BACKOFF_MAX_LEVEL;

    while (wanted && strain < thresholds[wanted])
        wanted--;
    backoff->usual_strain += (strain - backoff->usual_strain) / 3;
    if (wanted > backoff->level) {
        backoff->relapses = MIN(backoff->relapses + !!backoff->probation_slots, MAX_RELAPSES);
        backoff->level = wanted;
        backoff->calm_slots = backoff->probation_slots = 0;
        return;
    }
    if (backoff->probation_slots && !--backoff->probation_slots)
        backoff->relapses = 0;
    if (wanted == backoff->level ||
        backoff->usual_strain > thresholds[backoff->level] - HYSTERESIS) {
        backoff->calm_slots = 0;
    } else if (++backoff->calm_slots >= PATIENCE_SLOTS << backoff->relapses) {
        backoff->level--;
        backoff->calm_slots = 0;
        backoff->probation_slots = PROBATION_SLOTS;
    }
}
