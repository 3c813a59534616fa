#pragma once

/* Gives the image its address spaces. The log decides whose a root was; where it does not reach,
 * the kernel's flow and the looks that we took at the root do. */

#include "decoder/sideband/kernel-events.h"
#include "decoder/sideband/root-owners.h"
#include "host/worker/guest/copy-rules.h"
#include "host/worker/guest/layouts.h"
#include "host/worker/guest/roots.h"

/* Where a space's code can be found: its `source`. */
struct vt_origin {
    const struct vt_sighting *live;  /* the same process after the window; may be NULL */
    const struct vt_sighting *noted; /* may be NULL */
    uint64_t since_tsc, until_tsc;   /* between which its notes are of this process */
    uint64_t first_tsc;              /* before which none of the space's code ran */
    bool is_described;
    struct vt_copy_rules copied;

    /* Where the log knows the program; otherwise NULL. */
    const struct vt_layouts *layouts;
    const struct vt_program *program;
    const GArray *last_maps; /* after the window; NULL if they are unknown */
    uint64_t exec_tsc;       /* since when it has had its memory, or a parent has */
};

/* Whether nothing can have written the file of one of a space's maps while the process ran. Linux
 * sees to that for the program itself, which an exec maps first, and for the vDSO. */
bool vt_space_map_is_fixed(const struct vt_space *space, const struct vt_map *map);

struct vt_spaces_input {
    struct vt_modules *modules;
    const struct vt_roots *roots;
    struct vt_root_owners *root_owners;
    const struct vt_kernel_events *events;
    struct vt_layouts *layouts; /* NULL without a dated log */
    const struct vt_timebase *base;
    uint64_t tsc_hz, mtc_ticks;
    const struct vt_copies *copies; /* may be NULL */
};

/* Returns an array that owns the origins. They last no longer than the input. */
GPtrArray *vt_spaces_build(const struct vt_spaces_input *input);
