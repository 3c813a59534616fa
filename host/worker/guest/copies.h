#pragma once

/* Copies the code of processes while they run, since nothing may have it once they have ended. A
 * *look* at a root reads all of its executable pages. Looks follow each other for as long as the
 * root runs, and one more comes after it has stopped. Whose root it was is decided afterwards. */

#include "host/worker/guest/snapshot.h"

struct vt_look {
    uint64_t begin_tsc, end_tsc;
    bool has_written; /* a page that is dirty or writable */
    /* Against the look before. A page that has changed is both new and lost. */
    bool has_new, has_new_written, has_lost;
};

/* Some looks at one root, from `first` up to `end`. */
struct vt_looks {
    const struct vt_copied_root *root;
    const struct vt_look *all;
    unsigned first, end;
};

/* A page, for as long as each look found it the same. */
struct vt_copy {
    const uint8_t *bytes;  /* NULL if they could not be had. The same bytes are kept once */
    const uint8_t *header; /* the page with an ELF header that lay before it; may be NULL */
    uint64_t header_gva;
    unsigned first_look, last_look;
    bool is_written, is_writable;
};

/* Reads up to VT_LINK_MAX_PAGES pages of guest RAM. One that is missing has zeros. */
typedef void vt_read_pages_fn(const uint64_t *gpas, size_t count, uint8_t *pages);

typedef struct vt_copies vt_copies;

/* `digest` gets the tables' context. */
struct vt_copies *vt_copies_new(struct vt_tables *tables, vt_digest_fn *digest,
                                vt_read_pages_fn *read, bool wants_headers);
void vt_copies_free(struct vt_copies *copies);

/* The root was in use a moment ago. */
void vt_copies_see_root(struct vt_copies *copies, uint64_t cr3);

/* Takes one look if that is due, which refreshes the tables. Returns the microseconds until the
 * next is. */
int64_t vt_copies_keep_up(struct vt_copies *copies);

/* After the last look: those that lie between two times. `copies` may be NULL. */
struct vt_looks vt_copies_looks(const struct vt_copies *copies, uint64_t cr3, uint64_t since_tsc,
                                uint64_t until_tsc);

/* The struct vt_copy that those looks made of a page, the earliest first. */
GArray *vt_looks_copies(const struct vt_looks *looks, uint64_t gva);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(vt_copies, vt_copies_free)
