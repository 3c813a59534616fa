/* `report VM`: the rounds of background profiling in a period, merged into one estimate. */

#include "host/cli/report/report-vm.h"

static void merge_round(const struct vt_round *round, struct vt_merge *merge,
                        enum vt_grouping grouping)
{
    g_autoptr(GPtrArray) rows = vt_profile_rows(round->calls, grouping);

    vt_merge_add(merge, rows, round->scale, round->capture->info.tsc_hz, round->n_windows);
}

static void take_round(void *context, const struct vt_round *round)
{
    const struct vt_vm_report *report = context;

    if (report->under)
        vt_calls_keep_under(round->calls, report->under);
    merge_round(round, report->functions, VT_BY_FUNCTION);
    if (report->groups != report->functions)
        merge_round(round, report->groups, report->by);
}

bool vt_report_vm(const struct vt_cli *cli, const struct vt_reading *reading,
                  const struct vt_report *wishes, GError **error)
{
    __attribute__((cleanup(vt_period_clear))) struct vt_period period = {0};
    g_autoptr(vt_merge) functions = vt_merge_new(VT_BY_FUNCTION);
    g_autoptr(vt_merge) groups = wishes->by == VT_BY_FUNCTION ? NULL : vt_merge_new(wishes->by);
    struct vt_vm_report report = {.period = &period,
                                  .by = wishes->by,
                                  .top = wishes->top,
                                  .under = wishes->under,
                                  .functions = functions,
                                  .groups = groups ?: functions};

    if (!vt_period_read(&period, cli->arguments[0], cli, reading,
                        &(struct vt_period_reader){0, take_round, &report}, error))
        return false;
    (cli->json ? vt_vm_report_print_json : vt_vm_report_print_text)(&report);
    return true;
}
