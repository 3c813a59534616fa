#include "decoder/why/sampled-code.h"

#include "decoder/flow/index.h"
#include "decoder/why/findings.h"

#include <sqlite3.h>

/* Fewer can fall in a loop that turns only a few times. */
#define MIN_SPIN_SAMPLES 10

/* The timer's periods differ from their mean by up to a half. */
#define LONGEST_PERIOD 1.5

struct place {
    const struct vt_space *space;
    uint64_t gva;
};

struct loading {
    const struct vt_capture *capture;
    GHashTable *places;
};

static const struct vt_timed_stack *sample_at(const struct vt_vcpu_samples *vcpu, unsigned index)
{
    return &g_array_index(vcpu->stacks, struct vt_timed_stack, index);
}

static uint64_t gva_at(const struct vt_stored_stack *stack, unsigned frame)
{
    return g_array_index(stack->frames, struct vt_stack_frame, frame).gva;
}

static struct vt_site site_of(const struct vt_samples *samples, const struct vt_stored_stack *stack,
                              uint64_t gva)
{
    struct vt_site site = vt_site_at(samples->capture->image, stack->space, gva);
    struct vt_process process = vt_stored_stack_process(stack);

    site.process = g_intern_string(process.name);
    site.pid = process.pid;
    return site;
}

/* The first sample from that time on. */
static unsigned find_sample(const struct vt_vcpu_samples *vcpu, uint64_t tsc)
{
    unsigned low = 0;

    for (unsigned high = vcpu->stacks->len; low < high;) {
        unsigned middle = (low + high) / 2;

        if (sample_at(vcpu, middle)->tsc < tsc)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

struct vt_site vt_sampled_site_at(const struct vt_samples *samples,
                                  const struct vt_vcpu_samples *vcpu, uint64_t tsc, uint64_t ip)
{
    const struct vt_site unknown = {.pid = -1};
    unsigned next = find_sample(vcpu, tsc);

    if (!next || next == vcpu->stacks->len)
        return unknown;

    const struct vt_stored_stack *stack = sample_at(vcpu, next)->stack;

    if (stack->space != sample_at(vcpu, next - 1)->stack->space ||
        !vt_image_locate(samples->capture->image, stack->space, ip).symbol)
        return unknown;
    return site_of(samples, stack, ip);
}

const char *vt_sampled_caller(const struct vt_samples *samples, const struct vt_vcpu_samples *vcpu,
                              const char *function)
{
    g_autoptr(GHashTable) counts = g_hash_table_new(NULL, NULL);
    const char *best = NULL;
    unsigned most = 0;

    for (unsigned i = 0; i < vcpu->stacks->len; i++) {
        const struct vt_stored_stack *stack = sample_at(vcpu, i)->stack;

        if (stack->frames->len < 2 ||
            g_array_index(stack->frames, struct vt_stack_frame, 0).entry != VT_STACK_CALLED ||
            g_strcmp0(site_of(samples, stack, gva_at(stack, 0)).function, function) != 0)
            continue;

        const char *caller = site_of(samples, stack, gva_at(stack, 1)).function;
        unsigned count = GPOINTER_TO_UINT(g_hash_table_lookup(counts, caller)) + 1;

        g_hash_table_insert(counts, (void *)caller, GUINT_TO_POINTER(count));
        best = count > most ? caller : best;
        most = MAX(most, count);
    }
    return best;
}

static guint hash_place(const void *pointer)
{
    const struct place *place = pointer;

    return vt_hash_pair((uintptr_t)place->space, place->gva);
}

static gboolean same_place(const void *left, const void *right)
{
    const struct place *a = left, *b = right;

    return a->space == b->space && a->gva == b->gva;
}

static bool load_place(void *context, sqlite3_stmt *row)
{
    const struct loading *it = context;
    struct place place = {
        g_hash_table_lookup(it->capture->spaces, (void *)(intptr_t)sqlite3_column_int64(row, 0)),
        sqlite3_column_int64(row, 1)};

    if (sqlite3_column_int64(row, 2) & VT_SAMPLE_SHAPE_SPINS)
        g_hash_table_add(it->places, g_memdup2(&place, sizeof place));
    return true;
}

static void spin_free(void *spin)
{
    g_array_unref(((struct vt_spin *)spin)->times);
    g_free(spin);
}

static void add_to_spin(GHashTable *spins, struct vt_site site, uint64_t gva,
                        struct vt_interval time)
{
    void *key = site.function ? (void *)site.function : (void *)gva;
    struct vt_spin *spin = g_hash_table_lookup(spins, key);

    if (!spin) {
        spin = g_new(struct vt_spin, 1);
        *spin = (struct vt_spin){site, gva, g_array_new(false, false, sizeof time), 0};
        g_hash_table_insert(spins, key, spin);
    }
    g_array_append_val(spin->times, time);
    spin->ticks += time.end_tsc - time.begin_tsc;
}

/* A sample stands for the time since the one before, as far as one period reaches. */
static struct vt_spin find_spin(const struct vt_samples *samples,
                                const struct vt_vcpu_samples *vcpu, GHashTable *places)
{
    g_autoptr(GHashTable) spins = g_hash_table_new_full(NULL, NULL, NULL, spin_free);
    double period = vt_capture_sample_ticks(&samples->capture->info);
    struct vt_spin longest = {0};
    GHashTableIter iter;
    void *value;

    for (unsigned i = 1; i < vcpu->stacks->len; i++) {
        const struct vt_timed_stack *it = sample_at(vcpu, i);
        uint64_t gva = gva_at(it->stack, 0), ticks = it->tsc - sample_at(vcpu, i - 1)->tsc;
        struct place place = {gva >> 63 ? samples->capture->image->shared : it->stack->space, gva};

        if (ticks > LONGEST_PERIOD * period)
            ticks = period;
        if (g_hash_table_contains(places, &place))
            add_to_spin(spins, site_of(samples, it->stack, gva), gva,
                        (struct vt_interval){it->tsc - ticks, it->tsc});
    }
    for (g_hash_table_iter_init(&iter, spins); g_hash_table_iter_next(&iter, NULL, &value);) {
        const struct vt_spin *spin = value;

        if (spin->times->len >= MIN_SPIN_SAMPLES && spin->ticks > longest.ticks &&
            !vt_site_is_idle(&spin->site))
            longest = *spin;
    }
    if (longest.times)
        g_array_ref(longest.times);
    return longest;
}

bool vt_sampled_spins_find(struct vt_spin *longest, struct vt_capture *capture,
                           const struct vt_samples *samples, GError **error)
{
    g_autoptr(GHashTable) places = g_hash_table_new_full(hash_place, same_place, g_free, NULL);

    if (!vt_capture_read_rows(capture, VT_TABLE_SHAPES, -1, load_place,
                              &(struct loading){capture, places}, error))
        return false;
    for (unsigned i = 0; i < samples->n_vcpus; i++)
        longest[i] = find_spin(samples, &samples->vcpus[i], places);
    return true;
}
