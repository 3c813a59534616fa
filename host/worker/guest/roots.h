#pragma once

/* Looks at each root that runs, and notes the frames of its code, since its process may be gone by
 * the end. Where the agent has the files, pages themselves are read only if the flow reaches them.
 * Otherwise a checksum of each is the only way to tell that it has not changed. */

#include "host/worker/guest/frames.h"
#include "host/worker/guest/process-table.h"

/* A root, for as long as it seemed to stand for one address space, or for none. */
struct vt_sighting {
    uint64_t root;
    uint64_t table[VT_PAGE_ENTRIES];
    bool is_empty;                               /* it is the kernel's own, or a dead process's */
    uint64_t ran_tsc;                            /* when the trace first had it */
    uint64_t first_look_tsc, last_look_tsc;      /* which lag behind the trace */
    const struct vt_agent_process *early, *late; /* those that it matched; may be NULL */
    uint64_t early_tsc;                          /* when it matched that one */
    struct vt_sighting *next;

    GHashTable *last_frames; /* after the window; NULL if it had gone by then */
    bool has_all_frames;

    struct vt_frames frames;
    unsigned times_seen;
};

struct vt_roots {
    struct vt_process_table *process_table;
    GPtrArray *sightings;
    GHashTable *first, *latest; /* by root */
    GHashTable *checksums;      /* by gpa, of the frames that no process has written to */
    GHashTable *claims;         /* by early process, the first root that matched it */
    uint64_t budget, n_checksums;
    struct vt_frame_note last_read; /* in the look that is under way */
};

void vt_roots_init(struct vt_roots *roots, struct vt_process_table *process_table);
void vt_roots_finish(struct vt_roots *roots);

/* The root was in use at `tsc`, a moment ago. The caller has refreshed the tables. */
void vt_roots_see(struct vt_roots *roots, uint64_t root, uint64_t tsc);

/* After that: whether the root is of a process that the agent had described by a time, and whose
 * files it gives. */
bool vt_roots_was_described(struct vt_roots *roots, uint64_t root, uint64_t tsc);

/* After vt_process_table_take_late(). */
void vt_roots_look_last(struct vt_roots *roots);

/* Where a page of code lay after the window, if it was there. */
bool vt_sighting_last_frame(const struct vt_sighting *sighting, uint64_t gva,
                            struct vt_frame_note *note);
