#pragma once

/* What `report` has found, and the two forms in which it prints that. */

#include "decoder/analysis/coverage.h"
#include "decoder/analysis/exits/exit-rows.h"
#include "decoder/analysis/exits/vcpu-time.h"
#include "decoder/analysis/lines.h"
#include "decoder/analysis/slowest.h"
#include "decoder/analysis/syscalls.h"
#include "host/cli/read/reading.h"
#include "host/cli/report/views.h"

struct vt_report {
    struct vt_capture *capture;
    const struct vt_selection *selection;
    const struct vt_capture_info *info;
    const GArray *vcpus;
    bool timed;
    bool has_flow;

    struct vt_calls *calls;
    struct vt_profile *profile;
    struct vt_views views;
    struct vt_vcpu_time *times; /* NULL for an import */
    bool has_vcpu_costs;
    struct vt_slowest *slowest;   /* may be NULL */
    struct vt_syscalls *syscalls; /* may be NULL */
    struct vt_exit_rows *exits;   /* may be NULL */
    GPtrArray *lines;             /* may be NULL */
};

void vt_report_print_text(const struct vt_report *report);
void vt_report_print_json(const struct vt_report *report);

/* For a sampled capture. */
void vt_report_add_samples(const struct vt_report *report, json_object *result);
void vt_report_print_sample_totals(const struct vt_report *report);
void vt_report_print_sampled_functions(const struct vt_report *report);

/* Merges the rounds of the VM that the command names, and fills and prints the views. */
bool vt_report_period(const struct vt_cli *cli, struct vt_reading *reading, struct vt_views *views,
                      GError **error);

static inline uint64_t vt_report_ns(const struct vt_report *report, double ticks)
{
    return vt_capture_round_ns(report->info, ticks);
}
