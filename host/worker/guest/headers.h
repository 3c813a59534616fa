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

/* The same in two steps, for a process that may end in between. The first returns the address of
 * the nearest header from `gva` down to `lowest_gva`, or 0. A translation takes one of the steps,
 * and reading a page 1,024. The second takes the page that was there. */
uint64_t vt_headers_seek(struct vt_tables *tables, const uint64_t *root, uint64_t lowest_gva,
                         uint64_t gva, int64_t *steps_left);
void vt_headers_add(struct vt_headers *headers, struct vt_space *space, const uint8_t *header,
                    uint64_t header_gva, uint64_t gva);
