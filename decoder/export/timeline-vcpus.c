#include "decoder/export/timeline-vcpus.h"

struct vt_interval vt_timeline_window(const struct vt_export *export)
{
    return vt_selection_window(export->selection, &export->capture->info);
}

bool vt_timeline_vcpus_read(const struct vt_export *export, vt_vcpu_span_fn *fn, void *context,
                            GError **error)
{
    const GArray *vcpus = export->selection->vcpus;
    struct vt_surroundings surroundings;

    if (!export->capture->info.scope)
        return true;

    bool done = vt_surroundings_read(&surroundings, export->capture, error);

    for (unsigned i = 0; done && i < vcpus->len; i++)
        done = vt_split_walk(export->capture, &surroundings, g_array_index(vcpus, unsigned, i),
                             vt_timeline_window(export), fn, context, error);
    vt_surroundings_clear(&surroundings);
    return done;
}

/* An import has none, so its flow need not be searched for their places. */
bool vt_timeline_exits_read(const struct vt_export *export, vt_exit_fn *fn, void *context,
                            GError **error)
{
    return !export->capture->info.scope ||
           vt_exits_each(export->capture, export->selection, export->decoding, fn, context, error);
}
