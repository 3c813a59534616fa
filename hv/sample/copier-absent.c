/* For a build without libbpf or clang. */

#include "hv/sample/copier.h"

struct vt_copier *vt_copier_open(G_GNUC_UNUSED const struct vt_copier_options *options,
                                 GError **error)
{
    vt_hv_fail(error, VT_HV_ERROR_UNSUPPORTED,
               "this virt-trace was built without BPF.\nBuild it with libbpf and clang.");
    return NULL;
}

void vt_copier_close(G_GNUC_UNUSED struct vt_copier *copier)
{
    g_assert_not_reached();
}

bool vt_copier_attach(G_GNUC_UNUSED struct vt_copier *copier, G_GNUC_UNUSED unsigned slot,
                      G_GNUC_UNUSED int timer_fd, G_GNUC_UNUSED GError **error)
{
    g_assert_not_reached();
}

void vt_copier_set_regions(G_GNUC_UNUSED struct vt_copier *copier,
                           G_GNUC_UNUSED const GArray *regions)
{
}

void vt_copier_drain(G_GNUC_UNUSED struct vt_copier *copier)
{
    g_assert_not_reached();
}

uint32_t vt_copier_count_lost(G_GNUC_UNUSED const struct vt_copier *copier,
                              G_GNUC_UNUSED unsigned slot)
{
    g_assert_not_reached();
}
