#pragma once

/* What `report VM` has estimated, and the two forms in which it prints that. */

#include "decoder/analysis/merge.h"
#include "host/cli/read/report.h"

struct vt_vm_report {
    const char *vm, *uuid, *under;
    unsigned by, top;
    int64_t begin_ns, end_ns; /* Unix times: the part of the period in which it had rounds */

    unsigned n_rounds, n_windows;
    double traced_ns;
    uint64_t decode_errors;
    struct vt_merge *functions, *groups; /* the same one, if it is by function */
    json_object *gaps;                   /* within windows */
    GPtrArray *warnings;
};

void vt_vm_report_print_text(const struct vt_vm_report *report);
void vt_vm_report_print_json(const struct vt_vm_report *report);
