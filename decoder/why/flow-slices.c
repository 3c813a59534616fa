#include "decoder/why/flow-slices.h"

#include "decoder/pt/sieve.h"

/* The flow's times are too rough for a slice with less than this part of a second in the guest. */
#define MIN_SAMPLES_PER_S 50000

/* A spin lasts through exits and through waits for a CPU, and so is scaled by the time awake. */
struct run_time {
    double guest_ticks, awake_ticks;
};

struct slice {
    struct vt_interval time;
    uint64_t until_tsc;       /* it stands for the time up to this */
    struct run_time own, all; /* in it, and in all the time that it stands for */
};

struct walk {
    GArray *slices;
    unsigned next;
};

static struct slice *slice_at(const GArray *slices, unsigned index)
{
    return &g_array_index(slices, struct slice, index);
}

static uint64_t common_ticks(struct vt_interval a, struct vt_interval b)
{
    uint64_t begin_tsc = MAX(a.begin_tsc, b.begin_tsc), end_tsc = MIN(a.end_tsc, b.end_tsc);

    return end_tsc > begin_tsc ? end_tsc - begin_tsc : 0;
}

/* A gap has the cause with which it began, so a full buffer's can hold pauses too. */
static bool is_untraced(const struct vt_gap *gap)
{
    return g_strv_contains(
        (const char *[]){VT_GAP_THINNED, VT_GAP_BUFFER_FULL, VT_GAP_STORE_FULL, NULL}, gap->cause);
}

/* Time without flow must not count as time in which it did something else. A nested guest is
 * something else. */
static bool ends_slice(const struct vt_gap *gap)
{
    return !g_str_equal(gap->cause, VT_GAP_HOST_EVENTS) && !g_str_equal(gap->cause, VT_GAP_NESTED);
}

/* What `record` has lost is not spread over the window, so the rest is no sample of it. */
static bool is_thinned(struct vt_gap_range gaps, const struct vt_surroundings *surroundings)
{
    for (const struct vt_gap *gap = gaps.begin; gap < gaps.end; gap++)
        if (surroundings->readings->len ? is_untraced(gap)
                                        : g_str_equal(gap->cause, VT_GAP_THINNED))
            return true;
    return false;
}

static void add_slice(GArray *slices, struct vt_interval time, uint64_t window_end_tsc)
{
    struct slice *last = slices->len ? slice_at(slices, slices->len - 1) : NULL;

    if (time.begin_tsc >= time.end_tsc)
        return;
    if (last)
        last->until_tsc = last->time.end_tsc + (time.begin_tsc - last->time.end_tsc) / 2;
    g_array_append_vals(slices, (&(struct slice){.time = time, .until_tsc = window_end_tsc}), 1);
}

static GArray *list_slices(struct vt_gap_range gaps, struct vt_interval window)
{
    GArray *slices = g_array_new(false, false, sizeof(struct slice));
    uint64_t begin_tsc = window.begin_tsc;

    for (const struct vt_gap *gap = gaps.begin; gap < gaps.end; gap++) {
        if (!ends_slice(gap) || gap->begin_tsc >= gap->end_tsc)
            continue;
        add_slice(slices, (struct vt_interval){begin_tsc, MIN(gap->begin_tsc, window.end_tsc)},
                  window.end_tsc);
        begin_tsc = MAX(begin_tsc, gap->end_tsc);
    }
    add_slice(slices, (struct vt_interval){begin_tsc, window.end_tsc}, window.end_tsc);
    return slices;
}

/* Where host events were lost, the vCPU is taken to have run. */
static void add_time(struct run_time *time, enum vt_use use, uint64_t ticks)
{
    time->guest_ticks += use == VT_USE_GUEST || use == VT_USE_UNKNOWN ? ticks : 0;
    time->awake_ticks += use == VT_USE_HALTED || use == VT_USE_BLOCKED ? 0 : ticks;
}

static void take_span(void *context, const struct vt_vcpu_span *span)
{
    struct walk *walk = context;

    for (uint64_t tsc = span->begin_tsc; tsc < span->end_tsc && walk->next < walk->slices->len;) {
        struct slice *slice = slice_at(walk->slices, walk->next);
        struct vt_interval part = {tsc, CLAMP(slice->until_tsc, tsc, span->end_tsc)};

        add_time(&slice->all, span->use, part.end_tsc - part.begin_tsc);
        add_time(&slice->own, span->use, common_ticks(part, slice->time));
        tsc = part.end_tsc;
        walk->next += tsc >= slice->until_tsc;
    }
}

static void move_time(struct run_time *to, struct run_time *from)
{
    to->guest_ticks += from->guest_ticks;
    to->awake_ticks += from->awake_ticks;
    *from = (struct run_time){0};
}

/* A slice in which the vCPU did not run leaves its time to the next in which it did. */
static unsigned pass_on_time(GArray *slices, double min_ticks)
{
    struct run_time left = {0};
    struct slice *last = NULL;
    unsigned n_samples = 0;

    for (unsigned i = 0; i < slices->len; i++) {
        struct slice *slice = slice_at(slices, i);

        move_time(&left, &slice->all);
        if (slice->own.guest_ticks <= min_ticks)
            continue;
        last = slice;
        move_time(&last->all, &left);
        n_samples++;
    }
    if (last)
        move_time(&last->all, &left);
    return n_samples;
}

bool vt_flow_slices_read(struct vt_flow_slices *slices, struct vt_capture *capture,
                         const struct vt_surroundings *surroundings, unsigned vcpu,
                         struct vt_interval window, GError **error)
{
    struct vt_gap_range gaps = vt_gaps_of_vcpu(capture->gaps_by_vcpu, vcpu);

    *slices = (struct vt_flow_slices){0};
    if (!is_thinned(gaps, surroundings))
        return true;

    g_autoptr(GArray) all = list_slices(gaps, window);

    slices->thinned_ticks = window.end_tsc - window.begin_tsc;
    for (unsigned i = 0; i < all->len; i++)
        slices->thinned_ticks -= common_ticks(slice_at(all, i)->time, window);
    if (!slices->thinned_ticks)
        return true;
    slices->slices = g_steal_pointer(&all);
    if (!vt_split_walk(capture, surroundings, vcpu, window, take_span,
                       &(struct walk){slices->slices, 0}, error))
        return false;
    slices->n_samples =
        pass_on_time(slices->slices, (double)capture->info.tsc_hz / MIN_SAMPLES_PER_S);
    return true;
}

void vt_flow_slices_clear(struct vt_flow_slices *slices)
{
    g_clear_pointer(&slices->slices, g_array_unref);
}

static int compare_time(const void *key, const void *item)
{
    uint64_t tsc = *(const uint64_t *)key;
    const struct vt_interval *time = &((const struct slice *)item)->time;

    return (tsc >= time->end_tsc) - (tsc < time->begin_tsc);
}

static const struct slice *find_slice(const GArray *slices, uint64_t tsc)
{
    return slices->len
               ? bsearch(&tsc, slices->data, slices->len, sizeof(struct slice), compare_time)
               : NULL;
}

bool vt_flow_slices_miss(const struct vt_flow_slices *slices, uint64_t tsc)
{
    return slices->slices && !find_slice(slices->slices, tsc);
}

double vt_flow_slices_weight(const struct vt_flow_slices *slices, uint64_t tsc)
{
    if (!slices->slices)
        return 1;

    const struct slice *slice = find_slice(slices->slices, tsc);

    return slice ? slice->all.guest_ticks / MAX(slice->own.guest_ticks, 1) : 0;
}

/* The ticks of `times` that lie in `within`. `next` only moves forward. */
static uint64_t ticks_within(const GArray *times, unsigned *next, struct vt_interval within)
{
    uint64_t ticks = 0;

    for (; *next < times->len; ++*next) {
        struct vt_interval time = g_array_index(times, struct vt_interval, *next);

        ticks += common_ticks(time, within);
        if (time.end_tsc > within.end_tsc)
            break;
    }
    return ticks;
}

static GArray *intersect(const GArray *a, const GArray *b)
{
    GArray *common = g_array_new(false, false, sizeof(struct vt_interval));

    for (unsigned i = 0, j = 0; i < a->len && j < b->len;) {
        const struct vt_interval *left = &g_array_index(a, struct vt_interval, i);
        const struct vt_interval *right = &g_array_index(b, struct vt_interval, j);
        struct vt_interval both = {MAX(left->begin_tsc, right->begin_tsc),
                                   MIN(left->end_tsc, right->end_tsc)};

        if (both.begin_tsc < both.end_tsc)
            g_array_append_val(common, both);
        if (left->end_tsc < right->end_tsc)
            i++;
        else
            j++;
    }
    return common;
}

double vt_flow_slices_scale(const struct vt_flow_slices *slices, const GArray *times,
                            const GArray *mask)
{
    g_autoptr(GArray) masked = mask ? intersect(times, mask) : NULL;
    unsigned next = 0;
    double ticks = 0;

    times = masked ?: times;
    if (!slices || !slices->slices)
        return ticks_within(times, &next, (struct vt_interval){0, UINT64_MAX});
    for (unsigned i = 0; i < slices->slices->len; i++) {
        const struct slice *slice = slice_at(slices->slices, i);
        double share = ticks_within(times, &next, slice->time) / MAX(slice->own.awake_ticks, 1);

        ticks += MIN(share, 1) * slice->all.awake_ticks;
    }
    return ticks;
}
