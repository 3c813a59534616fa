#include "decoder/analysis/samples/samples.h"

#include <math.h>
#include <sqlite3.h>

/* The normal distribution's quantile for a 95% interval. */
#define Z 1.96

/* Beyond this, a vCPU's last gap grows to cover the next. */
#define MAX_GAPS (1u << 20)

struct loading {
    struct vt_capture *capture;
    const struct vt_selection *selection;
    struct vt_samples *samples;
    GHashTable *by_id;
    GArray *gaps;
};

static void stack_free(void *stack)
{
    g_array_unref(((struct vt_stored_stack *)stack)->frames);
    g_free(stack);
}

static void *find(GHashTable *table, sqlite3_stmt *row, int column)
{
    return sqlite3_column_type(row, column) == SQLITE_NULL
               ? NULL
               : g_hash_table_lookup(table, (void *)(intptr_t)sqlite3_column_int64(row, column));
}

/* The worker wrote these rows. One that makes no sense costs its own samples, and no others. */
static bool load_stack(void *context, sqlite3_stmt *row)
{
    struct loading *it = context;
    const struct vt_capture *capture = it->capture;
    const void *bytes = sqlite3_column_blob(row, 4);
    unsigned thread = GPOINTER_TO_UINT(find(capture->thread_indexes, row, 2));
    uint64_t end = sqlite3_column_int64(row, 3);
    struct vt_stored_stack *stack = g_new(struct vt_stored_stack, 1);

    *stack = (struct vt_stored_stack){
        find(capture->spaces, row, 1) ?: capture->image->shared,
        thread ? &g_array_index(capture->threads, struct vt_guest_thread, thread - 1) : NULL, end,
        g_array_new(false, false, sizeof(struct vt_stack_frame))};
    g_ptr_array_add(it->samples->stacks, stack);
    if (end < VT_STACK_N_ENDS &&
        vt_sample_rows_unpack_frames(bytes, sqlite3_column_bytes(row, 4), stack->frames))
        g_hash_table_insert(it->by_id, (void *)(intptr_t)sqlite3_column_int64(row, 0), stack);
    return true;
}

static bool load_ticks(void *values, sqlite3_stmt *row)
{
    const void *bytes = sqlite3_column_blob(row, 1);

    return vt_sample_rows_unpack_values(bytes, sqlite3_column_bytes(row, 1), values);
}

/* The worker wrote these too. */
static bool load_samples(void *values, sqlite3_stmt *row)
{
    load_ticks(values, row);
    return true;
}

struct vt_process vt_stored_stack_process(const struct vt_stored_stack *stack)
{
    const struct vt_space *space = stack->space;
    const struct vt_guest_thread *thread = stack->thread;

    if (thread && (thread->pid != space->pid || !space->name))
        return (struct vt_process){thread->pid, thread->process, 0, NULL};
    return (struct vt_process){space->pid, space->name, space->root, space->cgroup};
}

static void add_gap(GArray *gaps, unsigned vcpu, uint64_t begin_tsc, uint64_t end_tsc)
{
    struct vt_gap gap = {vcpu, g_intern_static_string(VT_GAP_SAMPLES_LOST), begin_tsc, end_tsc};
    struct vt_gap *last = gaps->len ? &g_array_index(gaps, struct vt_gap, gaps->len - 1) : NULL;

    if (last && last->vcpu == vcpu && last->cause == gap.cause && last->end_tsc <= begin_tsc &&
        (last->end_tsc == begin_tsc || gaps->len >= MAX_GAPS))
        last->end_tsc = end_tsc;
    else
        g_array_append_val(gaps, gap);
}

/* `stack` is NULL if the tick has none, and `before_tsc` is the time of the tick before. */
static void take_tick(const struct loading *it, struct vt_vcpu_samples *vcpu,
                      const struct vt_timed_value *tick, const struct vt_stored_stack *stack,
                      uint64_t before_tsc)
{
    vcpu->n_ticks[tick->value]++;
    if (tick->value != VT_TICK_IN_GUEST)
        return;
    if (!stack) {
        add_gap(it->gaps, vcpu->vcpu, before_tsc, tick->tsc);
        return;
    }

    struct vt_process process = vt_stored_stack_process(stack);

    if (vt_selection_has_process(it->selection, process.pid, process.name))
        g_array_append_vals(vcpu->stacks, (&(struct vt_timed_stack){tick->tsc, stack}), 1);
}

static bool load_vcpu(const struct loading *it, struct vt_vcpu_samples *vcpu, GError **error)
{
    g_autoptr(GArray) ticks = g_array_new(false, false, sizeof(struct vt_timed_value));
    g_autoptr(GArray) sampled = g_array_new(false, false, sizeof(struct vt_timed_value));
    struct vt_interval window = vt_selection_window(it->selection, &it->capture->info);

    if (!vt_capture_read_rows(it->capture, VT_TABLE_TICKS, vcpu->vcpu, load_ticks, ticks, error) ||
        !vt_capture_read_rows(it->capture, VT_TABLE_SAMPLES, vcpu->vcpu, load_samples, sampled,
                              error))
        return false;

    const struct vt_timed_value *all = (const void *)ticks->data,
                                *ids = (const void *)sampled->data;

    for (unsigned i = 0, at = 0; i < ticks->len; i++) {
        if (all[i].value >= VT_TICK_N_PLACES)
            return vt_capture_fail_damaged(it->capture, "a tick has an unknown place", error);
        while (at < sampled->len && ids[at].tsc < all[i].tsc)
            at++;

        bool has_id = at < sampled->len && ids[at].tsc == all[i].tsc;

        if (all[i].tsc >= window.begin_tsc && all[i].tsc < window.end_tsc)
            take_tick(it, vcpu, &all[i],
                      has_id ? g_hash_table_lookup(it->by_id, (void *)ids[at].value) : NULL,
                      i ? all[i - 1].tsc : window.begin_tsc);
    }
    return true;
}

struct vt_samples *vt_samples_read(struct vt_capture *capture, const struct vt_selection *selection,
                                   GArray *gaps, GError **error)
{
    g_autoptr(vt_samples) samples = g_new(struct vt_samples, 1);
    g_autoptr(GHashTable) by_id = g_hash_table_new(NULL, NULL);
    struct loading it = {capture, selection, samples, by_id, gaps};

    *samples = (struct vt_samples){capture, g_ptr_array_new_with_free_func(stack_free),
                                   g_new(struct vt_vcpu_samples, selection->vcpus->len), 0};
    if (!vt_capture_read_rows(capture, VT_TABLE_STACKS, -1, load_stack, &it, error))
        return NULL;
    for (unsigned i = 0; i < selection->vcpus->len; i++) {
        samples->vcpus[samples->n_vcpus++] = (struct vt_vcpu_samples){
            .vcpu = g_array_index(selection->vcpus, unsigned, i),
            .stacks = g_array_new(false, false, sizeof(struct vt_timed_stack))};
        if (!load_vcpu(&it, &samples->vcpus[i], error))
            return NULL;
    }
    return g_steal_pointer(&samples);
}

bool vt_samples_have_callers(const struct vt_samples *samples)
{
    for (unsigned i = 0; i < samples->stacks->len; i++)
        if (((const struct vt_stored_stack *)samples->stacks->pdata[i])->end ==
            VT_STACK_ONLY_ADDRESS)
            return false;
    return true;
}

void vt_samples_free(struct vt_samples *samples)
{
    for (unsigned i = 0; i < samples->n_vcpus; i++)
        g_array_unref(samples->vcpus[i].stacks);
    g_free(samples->vcpus);
    g_ptr_array_unref(samples->stacks);
    g_free(samples);
}

void vt_vcpu_samples_split_time(const struct vt_vcpu_samples *samples, struct vt_vcpu_time *time)
{
    uint64_t *ticks = time->ticks, count = 0, running = ticks[VT_VCPU_HOST] + ticks[VT_VCPU_GUEST];

    for (int place = 0; place < VT_TICK_N_PLACES; place++)
        count += samples->n_ticks[place];
    /* It was never switched, and its ticks show that it was not asleep. */
    if (count && !running && !ticks[VT_VCPU_PREEMPTED] && !ticks[VT_VCPU_ASLEEP]) {
        running = ticks[VT_VCPU_UNKNOWN];
        ticks[VT_VCPU_UNKNOWN] = 0;
    }
    ticks[VT_VCPU_HOST] =
        count ? (unsigned __int128)running * samples->n_ticks[VT_TICK_IN_HOST] / count : 0;
    ticks[VT_VCPU_GUEST] = count ? running - ticks[VT_VCPU_HOST] : 0;
    ticks[VT_VCPU_UNKNOWN] += count ? 0 : running;
}

/* Wilson's interval, which holds for few samples too. It is not centred on the share, so this is
 * the distance to its further end. */
double vt_samples_share_error(double count, double all)
{
    if (all <= 0)
        return 1;

    double centre = (count + Z * Z / 2) / (all + Z * Z);
    double half = Z * sqrt(MAX(count * (all - count) / all, 0) + Z * Z / 4) / (all + Z * Z);

    return half + fabs(centre - count / all);
}
