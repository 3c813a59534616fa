#pragma once

/* What `report VM` has estimated, and the two forms in which it prints that. */

#include "decoder/analysis/merge.h"
#include "host/cli/read/period.h"
#include "host/cli/report/report.h"

struct vt_vm_report {
    const struct vt_period *period;
    const char *under;
    unsigned by, top;
    struct vt_merge *functions, *groups; /* the same one, if it is by function */
};

void vt_vm_report_print_text(const struct vt_vm_report *report);
void vt_vm_report_print_json(const struct vt_vm_report *report);
