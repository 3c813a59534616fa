#include "host/worker/sample/turns.h"

/* A new name has an exact time, though `earliest_ns` is only that of the shift before. */
static bool may_have_begun(const struct vt_shift *shift, int64_t ns)
{
    return (shift->kind == VT_TURN_RENAME ? shift->latest_ns : shift->earliest_ns) <= ns;
}

struct vt_sample_turn vt_sample_turn_at(const struct vt_log *log, unsigned vcpu, uint64_t tsc)
{
    const GArray *shifts = log && log->is_dated ? vt_schedule_shifts(log->schedule, vcpu) : NULL;

    if (!shifts)
        return (struct vt_sample_turn){0};

    int64_t earliest_ns = vt_timebase_ns(&log->base, tsc - log->base.doubt_ticks);
    int64_t latest_ns = vt_timebase_ns(&log->base, tsc + log->base.doubt_ticks);
    const struct vt_shift *end = &g_array_index(shifts, struct vt_shift, shifts->len);
    const struct vt_shift *first = vt_shift_at(shifts, earliest_ns), *last = first;

    if (earliest_ns < log->readings[0].ns || latest_ns > log->schedule->whole_until_ns)
        return (struct vt_sample_turn){0};
    while (last + 1 < end && last < first + 2 && may_have_begun(last + 1, latest_ns))
        last++;
    if (last == first + 2)
        return (struct vt_sample_turn){.is_in_log = true};
    return (struct vt_sample_turn){
        true,
        first->actor == last->actor ? first->actor : NULL,
        {first->actor ? first->actor->program : NULL, last->actor ? last->actor->program : NULL}};
}
