#pragma once

/* A row of a timeline: stays in numbered states, one after the other. Stays that are shorter than
 * a grain are pooled until they fill one. A pool keeps each state's time, but not their order. */

#include <glib.h>
#include <json.h>
#include <stdbool.h>
#include <stdint.h>

struct vt_html_stay {
    uint32_t state;
    uint64_t ns;
};

struct vt_html_strip {
    GArray *stays;
    uint64_t grain_ns;
    uint64_t end_ns; /* of the last stay */
    unsigned pool;   /* where it begins among the stays */
    uint64_t pool_ns;
};

void vt_html_strip_init(struct vt_html_strip *strip, uint64_t begin_ns, uint64_t grain_ns);
void vt_html_strip_finish(struct vt_html_strip *strip);

/* It was in this state from the end of the last stay on, if that is earlier. */
void vt_html_strip_extend(struct vt_html_strip *strip, uint32_t state, uint64_t end_ns);

/* The grain may be coarser than its own. */
json_object *vt_html_strip_pack(const struct vt_html_strip *strip, uint64_t grain_ns);
