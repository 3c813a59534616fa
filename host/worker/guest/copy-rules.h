#pragma once

/* Decides when a copy that a look made is known to be the code that ran. That holds only for a part
 * of a process's life, so the life is cut into spaces, and a copy is right for all of a space or
 * is not used in it.
 *
 *     mprotect()     x x                    x
 *     looks               |     |     |        |     |
 *     a file's page  ...###############.......########...
 *     a written page ......############........#######...
 */

#include "decoder/sideband/kernel-events.h"
#include "host/worker/guest/copies.h"

/* Of one space. Each part has its own blocks, here and in every report. */
#define VT_MAX_CUTS 48

struct vt_copy_rules {
    struct vt_looks looks; /* those that are of this process beyond doubt */
    const struct vt_kernel_events *events;
    uint64_t root;
    uint64_t margin_ticks;       /* by which the flow's time may lag; 0 if it has no time */
    uint64_t begin_tsc, end_tsc; /* a space's code ran only between these */
};

/* What is known of a page from elsewhere. */
enum vt_copy_kind {
    VT_COPY_UNKNOWN,   /* nothing, since there is no log */
    VT_COPY_OF_FILE,   /* it is of a file that cannot be written, and cannot have been patched */
    VT_COPY_ANONYMOUS, /* it is anonymous, and was never made writable again */
    VT_COPY_PRIVATE,   /* none of those, or it was seen to be written */
};

/* The times, in order, at which the space should be cut. `has_shared_code` is for a process whose
 * log shows code of shared memory, or of a library that has gone. */
GArray *vt_copy_rules_cuts(const struct vt_copy_rules *rules, bool has_log, bool has_shared_code);

/* Whether two looks found other code in a clean page, as when its file is written in place. */
bool vt_copy_rules_saw_rewrite(const struct vt_copy_rules *rules, uint64_t gva);

/* The page's bytes throughout the space; NULL if they are not known. */
const uint8_t *vt_copy_rules_page(const struct vt_copy_rules *rules, uint64_t gva,
                                  enum vt_copy_kind kind);

/* The page with the ELF header that the looks found before these bytes; or NULL. */
const uint8_t *vt_copy_rules_header(const struct vt_copy_rules *rules, uint64_t gva,
                                    const uint8_t *bytes, uint64_t *header_gva);
