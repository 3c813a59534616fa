/* A hole is a time in which a vCPU has neither flow nor a gap. Most are the host's: an exit, or a
 * sleep. One pass over the host's events tells which are not:
 *
 *   events   entry      exit   entry   exit   entry   exit        entry     exit
 *   flow        =========                                            =======
 *   hole                 |-------------------------------------------|
 *   gap                        |-----------------------|
 *
 * The tracepoints lie some way outside the guest's time, and the two clocks differ a little. So a
 * visit to the guest that only reaches into a hole proves nothing unless it reaches far. */

#include "decoder/analysis/no-flow.h"

#include "decoder/analysis/exits/vcpu-time.h"
#include "decoder/analysis/gaps.h"
#include "decoder/pt/clock.h"

/* The flow's time is that of the last MTC, which can be late. */
#define DOUBT_MTC_PERIODS 3
#define DOUBT_NS 10000
#define DOUBT_WITHOUT_MTC_NS 1000000

/* The events' clock may have been calibrated, and then drifts by up to one part in this many. */
#define DRIFT_DIVISOR 250000

/* The longest that the host is taken to need beside an entry or exit. VMX has both tracepoints
 * where interrupts are off. On SVM the host's interrupts can come before kvm_exit
 * (svm_handle_exit() in Linux 6.1), and those take any time. */
#define HOST_NS 1000000
#define SVM_HOST_NS 500000000

/* Without entries and exits, QEMU's time on the vCPU's thread looks like a loss too. So this much
 * of it is let pass; and more where the sieve has followed the thread and seen only the host. */
#define QEMU_NS 10000000
#define WATCHED_NS 250000000

/* VMX's bit for it, which SVM_EXIT_ERR has too. */
#define FAILED_ENTRY (INT64_C(1) << 31)

struct hole {
    uint64_t begin_tsc, end_tsc;
    /* The flow before it ended with no instruction, as when a REP is interrupted. Such a stretch
     * has no length, whatever time it took. */
    bool begins_early;
    bool was_watched; /* it lies within one chunk, in thread mode */
};

/* A loss of host events. */
struct missing_flow {
    uint64_t begin_tsc, end_tsc;
    bool was_traced;
};

/* The time between two events. */
struct segment {
    uint64_t begin_tsc, end_tsc;
    enum vt_vcpu_state state; /* UNKNOWN in a loss; ASLEEP if nothing says that it ran */
    bool is_visit;            /* from an entry to its exit */
    uint64_t exit_ip;
};

/* What may be missing in a hole. */
struct suspicion {
    uint64_t begin_tsc, end_tsc, ticks;
    bool is_proven;
};

struct event_cursor {
    unsigned vcpu;
    GArray *holes, *losses;
    uint64_t reached_tsc; /* by the flow */
    bool ended_idle;

    unsigned next_hole, next_loss;
    uint64_t event_tsc;
    enum vt_vcpu_state state;
    bool has_events;
    struct suspicion in_guest, on_cpu;
};

struct vt_no_flow {
    struct vt_capture *capture;
    struct vt_decoding inner;
    struct event_cursor *cursors, *last;
    unsigned n_cursors;
    uint64_t doubt_ticks, host_ticks, edge_ticks, qemu_ticks, watched_ticks;
    bool is_filtered, has_entries;

    /* struct vt_gap. The last counts only if the capture turns out to have no entries. */
    GArray *found, *found_by_switches;
};

static uint64_t ticks_of(const struct vt_capture_info *info, uint64_t ns)
{
    return (unsigned __int128)ns * info->tsc_hz / 1000000000;
}

static uint64_t doubt_ticks_of(const struct vt_capture_info *info)
{
    struct vt_pt_clock clock;

    vt_pt_clock_init(&clock, &info->params, 0);

    uint64_t mtc_ticks = vt_pt_clock_mtc_ticks(&clock);

    return DOUBT_MTC_PERIODS * mtc_ticks + (info->end_tsc - info->begin_tsc) / DRIFT_DIVISOR +
           ticks_of(info, mtc_ticks ? DOUBT_NS : DOUBT_WITHOUT_MTC_NS);
}

struct vt_no_flow *vt_no_flow_new(struct vt_capture *capture, const GArray *vcpus)
{
    const struct vt_capture_info *info = &capture->info;
    struct vt_no_flow *search = g_new0(struct vt_no_flow, 1);
    bool applies = vt_capture_has_flow(info) && info->tsc_hz && info->begin_tsc < info->end_tsc;

    search->capture = capture;
    search->n_cursors = applies ? vcpus->len : 0;
    search->cursors = g_new0(struct event_cursor, search->n_cursors);
    search->doubt_ticks = doubt_ticks_of(info);
    search->host_ticks = ticks_of(info, HOST_NS);
    search->qemu_ticks = ticks_of(info, QEMU_NS);
    search->watched_ticks = ticks_of(info, WATCHED_NS);
    search->edge_ticks = ticks_of(info, g_strcmp0(info->isa, "svm") ? HOST_NS : SVM_HOST_NS);
    search->is_filtered =
        info->params.filters[0].last || (info->scope && !g_str_equal(info->scope, "all"));
    search->found = g_array_new(false, false, sizeof(struct vt_gap));
    search->found_by_switches = g_array_new(false, false, sizeof(struct vt_gap));
    for (unsigned i = 0; i < search->n_cursors; i++)
        search->cursors[i] =
            (struct event_cursor){.vcpu = g_array_index(vcpus, unsigned, i),
                                  .holes = g_array_new(false, false, sizeof(struct hole)),
                                  .losses = g_array_new(false, false, sizeof(struct missing_flow)),
                                  .state = VT_VCPU_ASLEEP};
    return search;
}

void vt_no_flow_free(struct vt_no_flow *search)
{
    for (unsigned i = 0; i < search->n_cursors; i++) {
        g_array_unref(search->cursors[i].holes);
        g_array_unref(search->cursors[i].losses);
    }
    g_array_unref(search->found);
    g_array_unref(search->found_by_switches);
    g_free(search->cursors);
    g_free(search);
}

static int compare_vcpu(const void *vcpu, const void *cursor)
{
    unsigned wanted = *(const unsigned *)vcpu, its = ((const struct event_cursor *)cursor)->vcpu;

    return wanted < its ? -1 : wanted > its;
}

/* NULL if that vCPU is not searched. */
static struct event_cursor *cursor_of(struct vt_no_flow *search, unsigned vcpu)
{
    if (search->n_cursors && (!search->last || search->last->vcpu != vcpu))
        search->last = bsearch(&vcpu, search->cursors, search->n_cursors,
                               sizeof(struct event_cursor), compare_vcpu);
    return search->last;
}

/* One that is all within the doubt of its two ends can prove nothing. */
static void add_hole(const struct vt_no_flow *search, GArray *holes, struct hole hole)
{
    hole.begin_tsc = MAX(hole.begin_tsc, search->capture->info.begin_tsc);
    hole.end_tsc = MIN(hole.end_tsc, search->capture->info.end_tsc);
    if (hole.begin_tsc < hole.end_tsc && (hole.end_tsc - hole.begin_tsc) / 2 > search->doubt_ticks)
        g_array_append_val(holes, hole);
}

static bool is_idle(const struct vt_stretch *stretch)
{
    for (size_t i = 0; i < stretch->n_runs; i++)
        if (stretch->runs[i]->n_instructions)
            return false;
    return true;
}

static void take_batch(void *context, unsigned vcpu, const struct vt_batch *batch)
{
    struct vt_no_flow *search = context;
    struct event_cursor *cursor = cursor_of(search, vcpu);

    if (search->inner.tap)
        search->inner.tap(search->inner.tap_context, vcpu, batch);
    if (!cursor || !batch->n_stretches)
        return;

    uint64_t reached_tsc = cursor->reached_tsc, least_ticks = 2 * search->doubt_ticks;

    for (size_t i = 0; i < batch->n_stretches; i++) {
        const struct vt_stretch *stretch = &batch->stretches[i];

        if (G_UNLIKELY(stretch->begin_tsc > reached_tsc + least_ticks))
            add_hole(search, cursor->holes,
                     (struct hole){reached_tsc, stretch->begin_tsc,
                                   i ? is_idle(stretch - 1) : cursor->ended_idle, false});
        reached_tsc = MAX(reached_tsc, stretch->end_tsc);
    }
    cursor->reached_tsc = reached_tsc;
    cursor->ended_idle = is_idle(&batch->stretches[batch->n_stretches - 1]);
}

struct vt_decoding vt_no_flow_tap(struct vt_no_flow *search, const struct vt_decoding *decoding)
{
    struct vt_decoding tapped = search->inner = *decoding;

    tapped.tap = take_batch;
    tapped.tap_context = search;
    return tapped;
}

static void add_gap(GArray *gaps, unsigned vcpu, uint64_t begin_tsc, uint64_t end_tsc)
{
    g_array_append_vals(gaps, (&(struct vt_gap){vcpu, VT_GAP_NO_FLOW, begin_tsc, end_tsc}), 1);
}

/* A chunk that runs on from another begins when that ends. If not, the flow has no hole there, but
 * only because the last instructions before the seam take up all the time. */
static bool look_at_chunks(struct vt_no_flow *search, struct event_cursor *cursor, GError **error)
{
    const struct vt_capture_info *info = &search->capture->info;
    g_autoptr(GArray) chunks = vt_capture_list_chunks(search->capture, cursor->vcpu, error);
    bool follows_thread = !g_strcmp0(info->mode, "thread");
    struct hole *holes = (void *)cursor->holes->data;
    const struct vt_chunk *before = NULL;

    for (unsigned i = 0, next = 0; chunks && i < chunks->len && info->sieved; i++) {
        const struct vt_chunk *chunk = &g_array_index(chunks, struct vt_chunk, i);

        if (before && chunk->joint == VT_CHUNK_CONTINUES && chunk->begin_tsc > before->end_tsc &&
            chunk->begin_tsc - before->end_tsc > search->doubt_ticks)
            add_gap(search->found, cursor->vcpu, before->end_tsc, chunk->begin_tsc);
        for (; next < cursor->holes->len && holes[next].end_tsc <= chunk->end_tsc; next++)
            holes[next].was_watched = follows_thread && holes[next].begin_tsc >= chunk->begin_tsc;
        before = chunk;
    }
    return chunks;
}

/* Takes a vCPU's gaps, which are sorted by time, out of its holes. */
static void subtract_gaps(const struct vt_no_flow *search, struct event_cursor *cursor,
                          const struct vt_gap *gap, const struct vt_gap *end)
{
    g_autoptr(GArray) holes = g_steal_pointer(&cursor->holes);
    uint64_t explained_tsc = 0;

    cursor->holes = g_array_new(false, false, sizeof(struct hole));
    for (unsigned i = 0; i < holes->len; i++) {
        struct hole rest = g_array_index(holes, struct hole, i);

        for (; gap < end && gap->begin_tsc < rest.end_tsc; gap++) {
            struct hole before = {MAX(rest.begin_tsc, explained_tsc), gap->begin_tsc,
                                  rest.begins_early, rest.was_watched};

            if (g_str_equal(gap->cause, VT_GAP_HOST_EVENTS))
                continue;
            add_hole(search, cursor->holes, before);
            explained_tsc = MAX(explained_tsc, MAX(gap->begin_tsc, gap->end_tsc));
        }
        rest.begin_tsc = MAX(rest.begin_tsc, explained_tsc);
        add_hole(search, cursor->holes, rest);
    }
}

static void take_gaps(const struct vt_no_flow *search, struct event_cursor *cursor,
                      struct vt_gap_range gaps)
{
    for (const struct vt_gap *gap = gaps.begin; gap < gaps.end; gap++) {
        struct missing_flow loss = {gap->begin_tsc, gap->end_tsc,
                                    g_str_equal(gap->cause, VT_GAP_HOST_EVENTS)};

        if (loss.was_traced || g_str_equal(gap->cause, VT_GAP_BETWEEN_WINDOWS))
            g_array_append_val(cursor->losses, loss);
    }
    subtract_gaps(search, cursor, gaps.begin, gaps.end);
}

static void suspect(struct suspicion *suspicion, uint64_t begin_tsc, uint64_t end_tsc)
{
    suspicion->begin_tsc = suspicion->end_tsc ? suspicion->begin_tsc : begin_tsc;
    suspicion->end_tsc = end_tsc;
}

/* A filter explains any visit but one that ended inside it. */
static bool needs_flow(const struct vt_no_flow *search, const struct segment *visit)
{
    return !search->is_filtered ||
           (visit->exit_ip &&
            !vt_pt_params_filter_out(&search->capture->info.params, visit->exit_ip));
}

/* The two overlap. */
static void weigh(const struct vt_no_flow *search, struct event_cursor *cursor,
                  const struct hole *hole, const struct segment *segment)
{
    uint64_t begin_tsc = MAX(segment->begin_tsc, hole->begin_tsc);
    uint64_t end_tsc = MIN(segment->end_tsc, hole->end_tsc), ticks = end_tsc - begin_tsc;
    bool at_begin = begin_tsc - hole->begin_tsc <= search->doubt_ticks;
    bool at_end = hole->end_tsc - end_tsc <= search->doubt_ticks;
    uint64_t least_ticks = search->doubt_ticks + (hole->was_watched ? search->watched_ticks : 0);
    struct suspicion *in_guest = &cursor->in_guest, *on_cpu = &cursor->on_cpu;

    if (segment->state == VT_VCPU_GUEST) {
        suspect(in_guest, begin_tsc, end_tsc);
        if (segment->is_visit && !at_begin && !at_end && needs_flow(search, segment))
            in_guest->ticks += ticks;
        in_guest->is_proven |=
            in_guest->ticks > search->doubt_ticks ||
            (ticks > search->edge_ticks + search->doubt_ticks && needs_flow(search, segment) &&
             !(at_begin && hole->begins_early) && !(search->is_filtered && at_end));
    } else if (segment->state == VT_VCPU_UNKNOWN && !search->is_filtered) {
        suspect(in_guest, begin_tsc, end_tsc);
        in_guest->is_proven |= ticks > least_ticks + search->host_ticks;
    } else if (segment->state == VT_VCPU_HOST && !search->is_filtered) {
        suspect(on_cpu, begin_tsc, end_tsc);
        on_cpu->ticks += ticks;
        on_cpu->is_proven |= on_cpu->ticks > least_ticks + search->qemu_ticks;
    }
}

static void settle(struct suspicion *suspicion, unsigned vcpu, GArray *gaps)
{
    if (suspicion->is_proven)
        add_gap(gaps, vcpu, suspicion->begin_tsc, suspicion->end_tsc);
    *suspicion = (struct suspicion){0};
}

static void take_segment(struct vt_no_flow *search, struct event_cursor *cursor,
                         const struct segment *segment)
{
    for (; cursor->next_hole < cursor->holes->len; cursor->next_hole++) {
        const struct hole *hole = &g_array_index(cursor->holes, struct hole, cursor->next_hole);

        if (MAX(hole->begin_tsc, segment->begin_tsc) < MIN(hole->end_tsc, segment->end_tsc))
            weigh(search, cursor, hole, segment);
        if (hole->end_tsc > segment->end_tsc)
            return;
        settle(&cursor->in_guest, cursor->vcpu, search->found);
        settle(&cursor->on_cpu, cursor->vcpu, search->found_by_switches);
    }
}

static void advance(struct vt_no_flow *search, struct event_cursor *cursor, struct segment segment)
{
    segment.begin_tsc = cursor->event_tsc;
    cursor->event_tsc = segment.end_tsc = MAX(segment.end_tsc, segment.begin_tsc);
    take_segment(search, cursor, &segment);
}

/* Passes the losses that begin before `tsc`. Returns whether there were any. */
static bool pass_losses(struct vt_no_flow *search, struct event_cursor *cursor, uint64_t tsc)
{
    unsigned first = cursor->next_loss;

    for (; cursor->next_loss < cursor->losses->len; cursor->next_loss++) {
        const struct missing_flow *loss =
            &g_array_index(cursor->losses, struct missing_flow, cursor->next_loss);

        if (loss->begin_tsc >= tsc)
            break;
        advance(search, cursor,
                (struct segment){.end_tsc = loss->begin_tsc, .state = cursor->state});
        advance(search, cursor,
                (struct segment){.end_tsc = MIN(loss->end_tsc, tsc),
                                 .state = loss->was_traced ? VT_VCPU_UNKNOWN : VT_VCPU_ASLEEP});
        cursor->state = VT_VCPU_ASLEEP;
        /* The events at the end of one window of a round say nothing of the next. */
        if (loss->end_tsc > tsc)
            return true;
    }
    return cursor->next_loss > first;
}

static void take_event(void *context, const struct vt_capture_event *event)
{
    struct vt_no_flow *search = context;
    struct event_cursor *cursor = search->last;
    bool follows = !pass_losses(search, cursor, event->tsc) && cursor->has_events;
    struct segment segment = {.end_tsc = event->tsc,
                              .state = follows ? cursor->state
                                               : vt_vcpu_state_before(event, VT_VCPU_ASLEEP)};
    bool is_in_hole =
        cursor->next_hole < cursor->holes->len &&
        g_array_index(cursor->holes, struct hole, cursor->next_hole).begin_tsc < event->tsc;

    if (is_in_hole && segment.state == VT_VCPU_GUEST && event->kind == VT_EVENT_EXIT) {
        segment.is_visit = follows;
        segment.exit_ip = event->ip;
        if (event->reason >= 0 && event->reason & FAILED_ENTRY)
            segment.state = VT_VCPU_HOST;
    }
    advance(search, cursor, segment);
    cursor->state = vt_vcpu_state_after(event, segment.state);
    cursor->has_events = true;
    search->has_entries |= cursor->state == VT_VCPU_GUEST;
}

/* A vCPU that has flow and no event was on its CPU all the time. An import has no events at all. */
static void take_rest(struct vt_no_flow *search, struct event_cursor *cursor)
{
    bool was_running = cursor->reached_tsc && !g_strcmp0(search->capture->info.source, "record");

    if (!pass_losses(search, cursor, UINT64_MAX) && !cursor->has_events && was_running)
        cursor->state = VT_VCPU_HOST;
    advance(search, cursor, (struct segment){.end_tsc = UINT64_MAX, .state = cursor->state});
}

bool vt_no_flow_add_gaps(struct vt_no_flow *search, GArray *gaps, GError **error)
{
    g_autoptr(GArray) sorted = vt_gaps_sort_by_vcpu(gaps);
    bool has_holes = false;

    for (unsigned i = 0; i < search->n_cursors; i++) {
        struct event_cursor *cursor = &search->cursors[i];

        add_hole(search, cursor->holes,
                 (struct hole){cursor->reached_tsc, UINT64_MAX, cursor->ended_idle, false});
        if (!look_at_chunks(search, cursor, error))
            return false;
        take_gaps(search, cursor, vt_gaps_of_vcpu(sorted, cursor->vcpu));
        has_holes |= cursor->holes->len > 0;
    }
    /* Also those of a vCPU with no holes, which tell whether the capture has entries. */
    for (unsigned i = 0; i < search->n_cursors; i++) {
        struct event_cursor *cursor = search->last = &search->cursors[i];

        if (has_holes &&
            !vt_capture_read_events(search->capture, cursor->vcpu, take_event, search, error))
            return false;
        take_rest(search, cursor);
    }
    g_array_append_vals(gaps, search->found->data, search->found->len);
    if (!search->has_entries)
        g_array_append_vals(gaps, search->found_by_switches->data, search->found_by_switches->len);
    return true;
}
