#pragma once

/* What `diff` has found, and the forms in which it shows that. */

#include "decoder/export/output.h"
#include "decoder/profile/diff.h"
#include "host/cli/read/reading.h"

/* A capture, or a VM's rounds. */
struct vt_diff_source {
    const char *argument;
    struct vt_side *side;
    bool wants_stacks; /* for a page */

    char *vm, *vm_uuid, *host, *scope; /* each may be NULL */
    int64_t begin_unix_ns;             /* 0 if unknown */
    uint64_t window_ns;                /* likewise */
    double coverage;                   /* NAN if unknown */
    unsigned n_rounds;                 /* 0 for a capture */
    bool has_samples;                  /* so it has neither instructions nor calls */
    uint64_t sample_hz;                /* of a capture that was sampled; otherwise 0 */
    double n_samples;                  /* of a period */
    size_t n_gaps;
    uint64_t decode_errors;
};

struct vt_diff_report {
    struct vt_diff_source sources[2];
    unsigned weight, top;
    bool has_weight; /* the user chose it */
    struct vt_diff *diff;
    GPtrArray *warnings;
    unsigned n_source_warnings; /* the first ones, which the hosts wrote */
    char *html_path;            /* may be NULL */
    struct vt_output *page;     /* at that path */
    gboolean for_tenant;
};

extern const char *const vt_weight_names[];

void vt_diff_print_text(const struct vt_diff_report *report);
void vt_diff_print_json(const struct vt_diff_report *report);
bool vt_diff_write_html(const struct vt_diff_report *report, GError **error);
