#pragma once

/* Looks at each root that runs, and notes the frames of its code, since its process may be gone by
 * the end. Pages themselves are read only if the flow reaches them. */

#include "host/worker/guest/census.h"

/* A root, for as long as it seemed to stand for one address space. */
struct vt_sighting {
    uint64_t root;
    uint64_t table[VT_PAGE_ENTRIES];
    uint64_t ran_tsc;                            /* when the trace first had it */
    uint64_t first_look_tsc, last_look_tsc;      /* which lag behind the trace */
    const struct vt_agent_process *early, *late; /* those that it matched; may be NULL */
    struct vt_sighting *next;

    GHashTable *last_frames; /* by gva, after the window; NULL if it had gone by then */
    bool has_all_frames;

    GHashTable *frames; /* by gva; below each gpa, the round in which it was noted */
    uint64_t round_tscs[32];
    unsigned times_seen;
};

struct vt_roots {
    struct vt_census *census;
    GPtrArray *sightings;
    GHashTable *first, *latest; /* by root */
    uint64_t budget;
};

void vt_roots_init(struct vt_roots *roots, struct vt_census *census);
void vt_roots_finish(struct vt_roots *roots);

/* The root was in use at `tsc`, a moment ago. The caller has refreshed the tables. */
void vt_roots_see(struct vt_roots *roots, uint64_t root, uint64_t tsc);

/* After the late census. */
void vt_roots_look_last(struct vt_roots *roots);

/* The frame of a page of code, if it was noted between the two times. */
bool vt_sighting_noted(const struct vt_sighting *sighting, uint64_t gva, uint64_t since_tsc,
                       uint64_t until_tsc, uint64_t *gpa);
