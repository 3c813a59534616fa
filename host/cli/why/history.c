#include "host/cli/why/history.h"

bool vt_why_from_history(const struct vt_cli *cli, G_GNUC_UNUSED const struct vt_why_period *period,
                         GError **error)
{
    return vt_cli_fail_usage(cli, error, "no history is kept");
}
