#pragma once

/* Pages of code that are read again and again while the window is open, in passes. A byte is known
 * at a time only if all versions that the page can have had then agree on it. */

#include "decoder/image/digest.h"
#include "decoder/image/image.h"

struct vt_tsc_range {
    uint64_t begin_tsc, end_tsc;
};

struct vt_pass {
    struct vt_tsc_range reading;
    /* When the differences from the pass before were made. Its maker may know better. */
    struct vt_tsc_range changing;
    bool has_changes;
};

/* How the guest's RAM is read. A page that is missing has zeros, for its bytes or its digest. */
struct vt_ram_reader {
    void (*read)(uint64_t gpa, size_t n_pages, uint8_t *pages); /* up to VT_LINK_MAX_PAGES */
    void (*digest)(void *context, const uint64_t *gpas, size_t count, struct vt_digest *digests);
};

struct vt_versions {
    struct vt_ram_reader ram;
    unsigned max_versions; /* of a page, which is unknown from then on */
    GArray *passes;        /* struct vt_pass */
    GHashTable *pages;     /* by gva */
    GPtrArray *followed;
    unsigned n_copies, n_changing_passes;
};

void vt_versions_init(struct vt_versions *versions, const struct vt_ram_reader *ram,
                      unsigned max_versions);
void vt_versions_finish(struct vt_versions *versions);

/* Has the next pass read this page too, unless it is known. */
void vt_versions_add(struct vt_versions *versions, uint64_t gva, uint64_t gpa);

/* Reads the pages, and returns whether any has changed. */
bool vt_versions_pass(struct vt_versions *versions);

/* For a first pass that the caller has made: gives each page, and then the time. */
void vt_versions_add_read(struct vt_versions *versions, uint64_t gva, uint64_t gpa,
                          const uint8_t *bytes);
void vt_versions_end_pass(struct vt_versions *versions, struct vt_tsc_range reading);

/* After the last pass, from which on nothing is known. */
void vt_versions_close(struct vt_versions *versions);

/* Appends the times at which what is known may change. */
void vt_versions_list_times(const struct vt_versions *versions, GArray *times);

/* Adds what is known of the page from the space's beginning up to the next of those times. */
void vt_versions_load(struct vt_versions *versions, struct vt_space *space, uint64_t gva);
