#include "decoder/why/split.h"

#include "decoder/analysis/exits/exit-reasons.h"
#include "decoder/analysis/exits/vcpu-time.h"

const char *const vt_use_names[VT_N_USES] = {"guest",   "hypervisor", "waiting", "throttled",
                                             "blocked", "halted",     "unknown"};

struct walk {
    vt_vcpu_span_fn *fn;
    void *context;
    struct vt_vcpu_span span; /* it may yet grow */

    const char *isa;
    uint64_t at_tsc, end_tsc;
    enum vt_vcpu_state state;
    bool has_begun;
    int64_t reason; /* of the last exit */
    enum vt_exit_class cause;
    const GArray *waits, *losses;
    unsigned next_wait, next_loss;
};

struct sum {
    struct vt_split *split;
    const char *isa;
    GHashTable *holders; /* their places in the split's, plus 1 */
};

static void end_span(struct walk *walk)
{
    if (walk->span.begin_tsc < walk->span.end_tsc)
        walk->fn(walk->context, &walk->span);
    walk->span.begin_tsc = walk->span.end_tsc;
}

static void spend(struct walk *walk, enum vt_use use, const struct vt_culprit *holder,
                  uint64_t until_tsc)
{
    struct vt_vcpu_span *span = &walk->span;
    bool is_outside = use != VT_USE_GUEST && use != VT_USE_UNKNOWN;

    if (span->use != use || span->holder != holder)
        end_span(walk);
    span->use = use;
    span->holder = holder;
    span->reason = is_outside ? walk->reason : -1;
    span->end_tsc = walk->at_tsc = until_tsc;
}

/* KVM polls for a while before it lets a halted vCPU sleep. Without its tracepoints, all that is
 * known is whether the thread ran. */
static enum vt_use use_of(const struct walk *walk)
{
    bool is_halted = walk->cause == VT_EXIT_CLASS_HALT;

    switch (walk->state) {
    case VT_VCPU_GUEST:
        return VT_USE_GUEST;
    case VT_VCPU_HOST:
        return !walk->isa ? VT_USE_GUEST : is_halted ? VT_USE_HALTED : VT_USE_HYPERVISOR;
    case VT_VCPU_PREEMPTED:
        return VT_USE_WAITING;
    case VT_VCPU_ASLEEP:
        return is_halted ? VT_USE_HALTED : VT_USE_BLOCKED;
    default:
        return VT_USE_UNKNOWN;
    }
}

static void charge(struct walk *walk, uint64_t until_tsc)
{
    if (until_tsc > walk->at_tsc)
        spend(walk, use_of(walk), NULL, until_tsc);
}

/* The vCPU's own events say whether it is off its CPU, and the waits then say for whom. */
static void advance(struct walk *walk, uint64_t tsc)
{
    if (vt_vcpu_losses_pass(walk->losses, &walk->next_loss, tsc))
        walk->state = VT_VCPU_UNKNOWN;
    tsc = MIN(tsc, walk->end_tsc);
    for (; walk->state >= VT_VCPU_PREEMPTED && walk->next_wait < walk->waits->len;
         walk->next_wait++) {
        const struct vt_wait *wait = &g_array_index(walk->waits, struct vt_wait, walk->next_wait);

        charge(walk, MIN(wait->begin_tsc, tsc));
        if (MIN(wait->end_tsc, tsc) > walk->at_tsc)
            spend(walk, VT_USE_WAITING, wait->holder, MIN(wait->end_tsc, tsc));
        if (wait->end_tsc > tsc)
            break;
    }
    charge(walk, tsc);
}

static void on_event(void *context, const struct vt_capture_event *event)
{
    struct walk *walk = context;
    enum vt_vcpu_state next = vt_vcpu_state_after(event, walk->state);
    bool is_exit = event->kind == VT_EVENT_EXIT;

    if (!walk->has_begun)
        walk->state = vt_vcpu_state_before(event, walk->state);
    walk->has_begun = true;
    advance(walk, event->tsc);
    walk->state = next;
    if (!is_exit)
        return;
    end_span(walk);
    walk->reason = event->reason;
    walk->cause = vt_exit_reason_class(walk->isa, event->reason);
}

bool vt_split_walk(struct vt_capture *capture, const struct vt_surroundings *surroundings,
                   unsigned vcpu, struct vt_interval window, vt_vcpu_span_fn *fn, void *context,
                   GError **error)
{
    g_autoptr(GArray) waits = vt_surroundings_waits(surroundings, capture, vcpu, error);
    g_autoptr(GArray) losses = vt_vcpu_losses(capture, vcpu);
    uint64_t span_ns = vt_surroundings_value(surroundings, -1, NULL, VT_READING_SPAN_NS);
    bool was_blocked = vt_surroundings_value(surroundings, vcpu, NULL, VT_READING_BLOCKED_AT_START);
    struct walk walk = {
        .fn = fn,
        .context = context,
        .span = {.vcpu = vcpu, .begin_tsc = window.begin_tsc, .end_tsc = window.begin_tsc},
        .isa = capture->info.isa,
        .at_tsc = window.begin_tsc,
        .end_tsc = window.end_tsc,
        .state = span_ns ? VT_VCPU_ASLEEP : VT_VCPU_UNKNOWN,
        .reason = -1,
        .cause = was_blocked ? VT_EXIT_CLASS_OTHER : VT_EXIT_CLASS_HALT,
        .waits = waits,
        .losses = losses};

    if (!waits || !vt_capture_read_events(capture, vcpu, on_event, &walk, error))
        return false;
    /* On a CPU of its own with no tick, a guest can run for all of a window without an exit. */
    if (!walk.has_begun &&
        vt_surroundings_value(surroundings, vcpu, NULL, VT_READING_RUNNING_NS) > span_ns / 2)
        walk.state = VT_VCPU_GUEST;
    advance(&walk, window.end_tsc);
    end_span(&walk);
    return true;
}

static void add_wait(const struct sum *sum, const struct vt_vcpu_span *span)
{
    struct vt_split *split = sum->split;
    struct vt_interval *last =
        split->waits->len ? &g_array_index(split->waits, struct vt_interval, split->waits->len - 1)
                          : NULL;
    uintptr_t place = (uintptr_t)g_hash_table_lookup(sum->holders, span->holder);

    if (!place) {
        place = g_array_append_vals(split->holders, &(struct vt_held){span->holder, 0}, 1)->len;
        g_hash_table_insert(sum->holders, (void *)span->holder, (void *)place);
    }
    g_array_index(split->holders, struct vt_held, place - 1).ticks +=
        span->end_tsc - span->begin_tsc;
    if (last && last->end_tsc == span->begin_tsc)
        last->end_tsc = span->end_tsc;
    else
        g_array_append_vals(split->waits, &(struct vt_interval){span->begin_tsc, span->end_tsc}, 1);
}

static void add_span(void *context, const struct vt_vcpu_span *span)
{
    const struct sum *sum = context;

    sum->split->ticks[span->use] += span->end_tsc - span->begin_tsc;
    if (span->use == VT_USE_WAITING)
        add_wait(sum, span);
    if (span->use == VT_USE_BLOCKED &&
        vt_exit_reason_class(sum->isa, span->reason) == VT_EXIT_CLASS_PAGE)
        sum->split->page_ticks += span->end_tsc - span->begin_tsc;
}

static int compare_held(const void *left, const void *right)
{
    const struct vt_held *a = left, *b = right;

    return a->ticks > b->ticks ? -1 : a->ticks < b->ticks;
}

bool vt_split_read(struct vt_split *split, struct vt_capture *capture,
                   const struct vt_surroundings *surroundings, unsigned vcpu,
                   struct vt_interval window, GError **error)
{
    g_autoptr(GHashTable) holders = g_hash_table_new(NULL, NULL);

    *split = (struct vt_split){.vcpu = vcpu,
                               .waits = g_array_new(false, false, sizeof(struct vt_interval)),
                               .holders = g_array_new(false, false, sizeof(struct vt_held))};
    if (!vt_split_walk(capture, surroundings, vcpu, window, add_span,
                       &(struct sum){split, capture->info.isa, holders}, error) ||
        !(split->siblings = vt_surroundings_siblings(surroundings, capture, vcpu, error)))
        return false;
    g_array_sort(split->siblings, compare_held);
    return true;
}

void vt_split_clear(struct vt_split *split)
{
    g_clear_pointer(&split->waits, g_array_unref);
    g_clear_pointer(&split->holders, g_array_unref);
    g_clear_pointer(&split->siblings, g_array_unref);
}

static bool is_idle(const struct vt_held *held)
{
    return held->holder && g_str_equal(held->holder->type, VT_HOLDER_IDLE);
}

/* A thread that may run does not wait for an idle CPU, so those waits are the first to go. */
static void take_out_throttling(struct vt_split *split)
{
    struct vt_held *holders = (void *)split->holders->data;
    double *ticks = split->ticks, idle = 0;

    for (unsigned i = 0; i < split->holders->len; i++)
        idle += is_idle(&holders[i]) ? holders[i].ticks : 0;
    ticks[VT_USE_THROTTLED] = CLAMP(ticks[VT_USE_THROTTLED], idle, ticks[VT_USE_WAITING]);

    double rest = ticks[VT_USE_WAITING] - ticks[VT_USE_THROTTLED];

    for (unsigned i = split->holders->len; i-- > 0;) {
        if (is_idle(&holders[i]) || rest <= 0)
            g_array_remove_index(split->holders, i);
        else
            holders[i].ticks *= rest / (ticks[VT_USE_WAITING] - idle);
    }
    ticks[VT_USE_WAITING] = rest;
}

/* `throttled` is one of the vCPU's readings of throttled periods. A cgroup's time is summed over
 * the CPUs, so its vCPUs share it as they share the waiting. */
static void weigh_quota(struct vt_split *split, const struct vt_host_reading *throttled,
                        const struct vt_surroundings *surroundings, GHashTable *waits_by_cgroup,
                        double ticks_per_ns)
{
    const char *cgroup = throttled->subject;
    uint64_t periods =
        vt_surroundings_value(surroundings, throttled->vcpu, cgroup, VT_READING_PERIODS);
    double ticks =
        ticks_per_ns * split->ticks[VT_USE_WAITING] *
        vt_surroundings_value(surroundings, throttled->vcpu, cgroup, VT_READING_THROTTLED_NS) /
        MAX((uintptr_t)g_hash_table_lookup(waits_by_cgroup, cgroup), 1);

    if (split->cgroup && ticks <= split->ticks[VT_USE_THROTTLED])
        return;
    split->cgroup = cgroup;
    split->ticks[VT_USE_THROTTLED] = ticks;
    split->throttled_periods = (double)throttled->value / MAX(periods, throttled->value);
}

void vt_splits_settle(struct vt_split *splits, unsigned count,
                      const struct vt_surroundings *surroundings, double window_ticks)
{
    g_autoptr(GHashTable) by_vcpu = g_hash_table_new(NULL, NULL);
    g_autoptr(GHashTable) waits_by_cgroup = g_hash_table_new(NULL, NULL);
    const GArray *readings = surroundings->readings;
    uint64_t span_ns = vt_surroundings_value(surroundings, -1, NULL, VT_READING_SPAN_NS);

    for (unsigned i = 0; i < count; i++)
        g_hash_table_insert(by_vcpu, GINT_TO_POINTER(splits[i].vcpu), &splits[i]);
    for (unsigned i = 0; i < readings->len; i++) {
        const struct vt_host_reading *it = &g_array_index(readings, struct vt_host_reading, i);
        const struct vt_split *split = g_hash_table_lookup(by_vcpu, GINT_TO_POINTER(it->vcpu));

        if (split && g_str_equal(it->name, VT_READING_PERIODS))
            g_hash_table_insert(
                waits_by_cgroup, (void *)it->subject,
                (void *)((uintptr_t)g_hash_table_lookup(waits_by_cgroup, it->subject) +
                         (uintptr_t)split->ticks[VT_USE_WAITING]));
    }
    for (unsigned i = 0; i < readings->len; i++) {
        const struct vt_host_reading *it = &g_array_index(readings, struct vt_host_reading, i);
        struct vt_split *split = g_hash_table_lookup(by_vcpu, GINT_TO_POINTER(it->vcpu));

        if (split && it->subject && it->value &&
            g_str_equal(it->name, VT_READING_THROTTLED_PERIODS))
            weigh_quota(split, it, surroundings, waits_by_cgroup, window_ticks / MAX(span_ns, 1));
    }
    for (unsigned i = 0; i < count; i++) {
        if (splits[i].cgroup)
            take_out_throttling(&splits[i]);
        g_array_sort(splits[i].holders, compare_held);
    }
}
