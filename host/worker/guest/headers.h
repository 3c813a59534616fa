#pragma once

/* Finds out which file a page of code is of, with no agent: by the ELF header that lies before it
 * in the process's memory. */

#include "decoder/image/image.h"
#include "host/worker/guest/tables.h"

struct vt_headers {
    struct vt_image *image;
    struct vt_tables *tables;
    GHashTable *modules; /* by build id */
    int64_t steps_left;
};

void vt_headers_init(struct vt_headers *headers, struct vt_image *image, struct vt_tables *tables);
void vt_headers_finish(struct vt_headers *headers);

/* Gives the space a map at `gva`, if a header with a build id is in RAM. `root` is the table of a
 * process that still lives. */
void vt_headers_find(struct vt_headers *headers, struct vt_space *space, const uint64_t *root,
                     uint64_t gva);
