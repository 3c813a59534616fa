#include "decoder/export/timeline-levels.h"

uint64_t vt_level_ns(unsigned level)
{
    static const unsigned steps[] = {10, 15, 20, 30, 50, 70};

    if (!level || level == VT_N_LEVELS - 1)
        return level ? UINT64_MAX : 0;

    uint64_t ns = steps[(level - 1) % G_N_ELEMENTS(steps)];

    for (unsigned i = (level - 1) / G_N_ELEMENTS(steps); i > 0; i--)
        ns *= 10;
    return ns;
}

bool vt_levels_init(struct vt_levels *levels, const struct vt_capture *capture, GError **error)
{
    const struct vt_capture_info *info = &capture->info;

    if (!info->tsc_hz || !info->end_tsc)
        return vt_decoder_fail(error,
                               "%s has no times, which a timeline needs.\nImport a stream that has "
                               "TSC packets, with --tsc-hz; or export it as pprof or folded.",
                               capture->path);
    for (unsigned i = 0; i < VT_N_LEVELS; i++) {
        unsigned __int128 ticks =
            ((unsigned __int128)vt_level_ns(i) * info->tsc_hz + 999999999) / 1000000000;

        levels->min_ticks[i] = MIN(ticks, UINT64_MAX);
    }
    return true;
}

unsigned vt_levels_find(const struct vt_levels *levels, uint64_t ticks)
{
    unsigned level = 0;

    while (level < VT_N_LEVELS - 2 && ticks >= levels->min_ticks[level + 1])
        level++;
    return level;
}
