#pragma once

/* Gives the image its address spaces. The log decides whose a root was; where it does not reach,
 * the looks that we took at the root do. */

#include "decoder/sideband/tenure.h"
#include "host/worker/guest/layouts.h"
#include "host/worker/guest/roots.h"

/* Where a space's code can be found: its `source`. */
struct vt_origin {
    const struct vt_sighting *live;  /* the same process after the window; may be NULL */
    const struct vt_sighting *noted; /* may be NULL */
    uint64_t since_tsc, until_tsc;   /* between which its notes are of this process */
    const GArray *last_maps;         /* those after the window; NULL if none are known to differ */
    bool has_one_layout, is_described;
};

struct vt_spaces_input {
    struct vt_modules *modules;
    const struct vt_roots *roots;
    struct vt_tenures *tenures;
    struct vt_layouts *layouts; /* NULL without a dated log */
    const struct vt_timebase *base;
    uint64_t tsc_hz, mtc_ticks;
};

/* Returns an array that owns the origins. They last no longer than the input. */
GPtrArray *vt_spaces_build(const struct vt_spaces_input *input);
