#include "decoder/analysis/exits/vcpu-time.h"

struct time_reader {
    struct vt_vcpu_time *time;
    uint64_t at_tsc, begin_tsc, end_tsc;
    enum vt_vcpu_state state;
    GArray *losses;
    unsigned next_loss;
    vt_vcpu_state_fn *fn;
    void *context;
    bool has_begun;
};

static void charge(struct time_reader *reader, enum vt_vcpu_state state, uint64_t until_tsc)
{
    until_tsc = CLAMP(until_tsc, reader->at_tsc, reader->end_tsc);
    reader->time->ticks[state] += until_tsc - reader->at_tsc;
    if (reader->fn && until_tsc > reader->at_tsc)
        reader->fn(reader->context, state, reader->at_tsc, until_tsc);
    reader->at_tsc = until_tsc;
}

bool vt_vcpu_losses_pass(const GArray *losses, unsigned *next, uint64_t tsc)
{
    unsigned first = *next;

    while (*next < losses->len && g_array_index(losses, uint64_t, *next) < tsc)
        ++*next;
    return *next > first;
}

static void advance(struct time_reader *reader, uint64_t tsc)
{
    if (vt_vcpu_losses_pass(reader->losses, &reader->next_loss, tsc))
        reader->state = VT_VCPU_UNKNOWN;
    charge(reader, reader->state, tsc);
}

enum vt_vcpu_state vt_vcpu_state_before(const struct vt_capture_event *first,
                                        enum vt_vcpu_state if_away)
{
    if (first->kind == VT_EVENT_SWITCH_IN)
        return if_away;
    return first->kind == VT_EVENT_EXIT ? VT_VCPU_GUEST : VT_VCPU_HOST;
}

enum vt_vcpu_state vt_vcpu_state_after(const struct vt_capture_event *event,
                                       enum vt_vcpu_state before)
{
    if (event->kind == VT_EVENT_EXIT || event->kind == VT_EVENT_SWITCH_IN)
        return VT_VCPU_HOST;
    if (event->kind == VT_EVENT_ENTRY)
        return VT_VCPU_GUEST;
    if (event->kind == VT_EVENT_PREEMPTED)
        return VT_VCPU_PREEMPTED;
    return event->kind == VT_EVENT_SWITCH_OUT ? VT_VCPU_ASLEEP : before;
}

static void on_event(void *context, const struct vt_capture_event *event)
{
    struct time_reader *reader = context;
    bool inside = event->tsc >= reader->begin_tsc && event->tsc < reader->end_tsc;
    bool exit = event->kind == VT_EVENT_EXIT;
    bool in = event->kind == VT_EVENT_SWITCH_IN;

    if (!reader->has_begun)
        reader->state = vt_vcpu_state_before(event, reader->state);
    reader->has_begun = true;
    advance(reader, event->tsc);
    reader->time->exits += inside && exit;
    reader->time->switches += inside && in;
    reader->state = vt_vcpu_state_after(event, reader->state);
}

GArray *vt_vcpu_losses(const struct vt_capture *capture, unsigned vcpu)
{
    GArray *losses = g_array_new(false, false, sizeof(uint64_t));
    struct vt_gap_range gaps = vt_gaps_of_vcpu(capture->gaps_by_vcpu, vcpu);

    for (const struct vt_gap *gap = gaps.begin; gap < gaps.end; gap++)
        if (g_str_equal(gap->cause, VT_GAP_HOST_EVENTS) ||
            g_str_equal(gap->cause, VT_GAP_BETWEEN_WINDOWS))
            g_array_append_val(losses, gap->begin_tsc);
    return losses;
}

static bool read_states(struct vt_capture *capture, unsigned vcpu,
                        const struct vt_selection *selection, struct vt_vcpu_time *time,
                        vt_vcpu_state_fn *fn, void *context, GError **error)
{
    g_autoptr(GArray) losses = vt_vcpu_losses(capture, vcpu);
    struct vt_interval window = vt_selection_window(selection, &capture->info);
    uint64_t begin = window.begin_tsc, end = window.end_tsc;
    struct time_reader reader = {time,   begin, begin, end,     VT_VCPU_UNKNOWN,
                                 losses, 0,     fn,    context, false};

    *time = (struct vt_vcpu_time){0};
    if (!vt_capture_read_events(capture, vcpu, on_event, &reader, error))
        return false;
    advance(&reader, end);
    return true;
}

bool vt_vcpu_states_read(struct vt_capture *capture, unsigned vcpu, vt_vcpu_state_fn *fn,
                         void *context, GError **error)
{
    struct vt_vcpu_time time;

    return read_states(capture, vcpu, &(struct vt_selection){.until_tsc = UINT64_MAX}, &time, fn,
                       context, error);
}

bool vt_vcpu_time_read(struct vt_capture *capture, unsigned vcpu,
                       const struct vt_selection *selection, struct vt_vcpu_time *time,
                       GError **error)
{
    return read_states(capture, vcpu, selection, time, NULL, NULL, error);
}
