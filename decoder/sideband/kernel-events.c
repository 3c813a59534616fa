#include "decoder/sideband/kernel-events.h"

#include "decoder/pt/clock.h"

/* Past these, the answer to each question is the doubtful one. */
#define MAX_EVENTS (1u << 22)
#define MAX_PROBED_PAGES (1u << 16)

struct event {
    enum vt_watched_kind kind;
    uint64_t root, tsc; /* a write has the root 0, and so has a change to the kernel */
};

struct loss {
    uint64_t begin_tsc, end_tsc; /* once settled, the latest end of all up to this one */
};

struct vt_kernel_events {
    bool is_searched;
    uint64_t slack_ticks;

    GArray *events, *losses;
    GHashTable *probed_pages;
    struct vt_kernel_patching patching;
    bool had_root, has_reboot;
    size_t n_vcpus;
    uint64_t heard_tsc; /* the earliest end among those before the one in hand */

    /* Of the vCPU in hand. */
    unsigned vcpu;
    uint64_t left_user_gva, last_tsc;
    struct event last_event;
};

struct vt_kernel_events *vt_kernel_events_new(const struct vt_watched *watched,
                                              const struct vt_pt_params *params)
{
    struct vt_kernel_events *events = g_new0(struct vt_kernel_events, 1);
    struct vt_pt_clock clock;

    vt_pt_clock_init(&clock, params, 0);
    events->heard_tsc = UINT64_MAX;
    events->is_searched = watched->count;
    events->slack_ticks = vt_pt_clock_mtc_ticks(&clock);
    events->events = g_array_new(false, false, sizeof(struct event));
    events->losses = g_array_new(false, false, sizeof(struct loss));
    events->probed_pages = g_hash_table_new(NULL, NULL);
    return events;
}

void vt_kernel_events_free(struct vt_kernel_events *events)
{
    g_array_unref(events->events);
    g_array_unref(events->losses);
    g_hash_table_unref(events->probed_pages);
    g_free(events);
}

static bool is_full(const struct vt_kernel_events *events)
{
    return events->events->len + events->losses->len >= MAX_EVENTS;
}

/* Two pages that happen to share a key are both taken to have a probe. */
static void *probe_key(uint64_t root, uint64_t gva)
{
    return (void *)(vt_page_floor(gva) + (root & ~VT_USER_ROOT_BIT) * UINT64_C(0x9e3779b97f4b));
}

static void add_event(struct vt_kernel_events *events, const struct vt_watched_run *run)
{
    struct event event = {run->kind,
                          run->kind == VT_WATCHED_WRITE || run->kind >= VT_WATCHED_REWRITE
                              ? 0
                              : run->root & ~VT_USER_ROOT_BIT,
                          run->tsc};
    const struct event *last = &events->last_event;

    if (is_full(events) ||
        (last->kind == event.kind && last->root == event.root && last->tsc == event.tsc))
        return;
    events->last_event = event;
    g_array_append_val(events->events, event);
}

static void add_patch(struct vt_kernel_patching *patching, enum vt_watched_kind kind, uint64_t tsc)
{
    patching->first_tsc = patching->was_seen ? MIN(patching->first_tsc, tsc) : tsc;
    patching->last_tsc = MAX(patching->last_tsc, tsc);
    patching->was_seen = true;
    patching->has_unloaded |= kind == VT_WATCHED_UNLOAD;
}

static void take_run(struct vt_kernel_events *events, const struct vt_watched_run *run)
{
    if (run->kind == VT_WATCHED_PATCH || run->kind == VT_WATCHED_UNLOAD)
        add_patch(&events->patching, run->kind, run->tsc);
    else if (run->kind != VT_WATCHED_PROBE)
        add_event(events, run);
    else if (g_hash_table_size(events->probed_pages) < MAX_PROBED_PAGES)
        g_hash_table_add(events->probed_pages,
                         probe_key(run->root, run->left_user_gva ?: events->left_user_gva));
}

static void add_loss(struct vt_kernel_events *events, uint64_t end_tsc)
{
    if (!is_full(events))
        g_array_append_vals(events->losses, &(struct loss){events->last_tsc, end_tsc}, 1);
}

void vt_kernel_events_add(struct vt_kernel_events *events, const struct vt_survey *survey)
{
    const struct vt_chunk *chunk = &survey->chunk;

    if (chunk->vcpu != events->vcpu || !events->n_vcpus) {
        if (events->n_vcpus++)
            events->heard_tsc = MIN(events->heard_tsc, events->last_tsc);
        events->last_tsc = events->left_user_gva = 0;
    }
    events->vcpu = chunk->vcpu;
    if (chunk->joint == VT_CHUNK_AFTER_GAP)
        add_loss(events, chunk->begin_tsc);
    for (unsigned i = 0; i < survey->runs->len; i++)
        take_run(events, &g_array_index(survey->runs, struct vt_watched_run, i));
    events->left_user_gva = survey->left_user_gva ?: events->left_user_gva;
    events->last_tsc = survey->last_tsc;
    if (survey->is_cut_short && chunk->end_tsc > survey->last_tsc)
        add_loss(events, chunk->end_tsc);
    if (chunk->vcpu)
        return;
    events->patching.has_boot |= survey->lacks_root;
    events->has_reboot |= survey->loses_root || (survey->lacks_root && events->had_root);
    events->had_root |= survey->has_root;
}

static int compare_events(const void *left, const void *right)
{
    const struct event *a = left, *b = right;

    if (a->kind != b->kind)
        return a->kind < b->kind ? -1 : 1;
    if (a->root != b->root)
        return a->root < b->root ? -1 : 1;
    return a->tsc < b->tsc ? -1 : a->tsc > b->tsc;
}

static int compare_losses(const void *left, const void *right)
{
    const struct loss *a = left, *b = right;

    return a->begin_tsc < b->begin_tsc ? -1 : a->begin_tsc > b->begin_tsc;
}

void vt_kernel_events_settle(struct vt_kernel_events *events)
{
    struct loss *losses = (void *)events->losses->data;

    g_array_sort(events->events, compare_events);
    g_array_sort(events->losses, compare_losses);
    for (unsigned i = 1; i < events->losses->len; i++)
        losses[i].end_tsc = MAX(losses[i].end_tsc, losses[i - 1].end_tsc);
}

/* How many elements of a sorted array come before the key. */
static unsigned count_before(GArray *array, const void *key, GCompareFunc compare)
{
    size_t size = g_array_get_element_size(array);
    unsigned low = 0;

    for (unsigned high = array->len; low < high;) {
        unsigned middle = (low + high) / 2;

        if (compare(array->data + middle * size, key) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

bool vt_kernel_events_are_known(const struct vt_kernel_events *events)
{
    return events->is_searched && !is_full(events);
}

bool vt_kernel_events_cover(const struct vt_kernel_events *events, uint64_t begin_tsc,
                            uint64_t end_tsc)
{
    unsigned begun = count_before(events->losses, &(struct loss){end_tsc, 0}, compare_losses);

    return vt_kernel_events_are_known(events) &&
           (!begun || g_array_index(events->losses, struct loss, begun - 1).end_tsc <= begin_tsc);
}

/* The time on each vCPU lags by up to an MTC period. */
static bool has_event(const struct vt_kernel_events *events, enum vt_watched_kind kind,
                      uint64_t root, uint64_t begin_tsc, uint64_t end_tsc)
{
    uint64_t slack = events->slack_ticks;
    struct event first = {kind, root & ~VT_USER_ROOT_BIT, MAX(begin_tsc, slack) - slack};
    struct event last = {kind, first.root, MIN(end_tsc, UINT64_MAX - slack) + slack};
    unsigned index = count_before(events->events, &first, compare_events);

    return is_full(events) ||
           (index < events->events->len &&
            compare_events(&g_array_index(events->events, struct event, index), &last) <= 0);
}

bool vt_kernel_events_has_write(const struct vt_kernel_events *events, uint64_t begin_tsc,
                                uint64_t end_tsc)
{
    return has_event(events, VT_WATCHED_WRITE, 0, begin_tsc, end_tsc);
}

bool vt_kernel_events_has_probe(const struct vt_kernel_events *events, uint64_t root, uint64_t gva)
{
    return g_hash_table_size(events->probed_pages) == MAX_PROBED_PAGES ||
           g_hash_table_contains(events->probed_pages, probe_key(root, gva));
}

bool vt_kernel_events_has_mprotect(const struct vt_kernel_events *events, uint64_t root,
                                   uint64_t begin_tsc, uint64_t end_tsc)
{
    return has_event(events, VT_WATCHED_PROTECT, root, begin_tsc, end_tsc);
}

uint64_t vt_kernel_events_last_mprotect(const struct vt_kernel_events *events, uint64_t root,
                                        uint64_t begin_tsc, uint64_t end_tsc)
{
    struct event first = {VT_WATCHED_PROTECT, root & ~VT_USER_ROOT_BIT, begin_tsc};
    struct event end = {first.kind, first.root, end_tsc};
    unsigned count = count_before(events->events, &end, compare_events);

    if (count <= count_before(events->events, &first, compare_events))
        return 0;
    return g_array_index(events->events, struct event, count - 1).tsc;
}

uint64_t vt_kernel_events_first_exit(const struct vt_kernel_events *events, uint64_t root,
                                     uint64_t begin_tsc, uint64_t end_tsc)
{
    uint64_t slack = events->slack_ticks;
    struct event first = {VT_WATCHED_EXIT, root & ~VT_USER_ROOT_BIT, MAX(begin_tsc, slack) - slack};
    struct event end = {first.kind, first.root, end_tsc};
    unsigned index = count_before(events->events, &first, compare_events);

    if (index >= count_before(events->events, &end, compare_events))
        return 0;

    uint64_t tsc = g_array_index(events->events, struct event, index).tsc;

    return vt_kernel_events_cover(events, begin_tsc, tsc) ? tsc : 0;
}

bool vt_kernel_events_has_exit(const struct vt_kernel_events *events, uint64_t root,
                               uint64_t begin_tsc, uint64_t end_tsc)
{
    return has_event(events, VT_WATCHED_EXIT, root, begin_tsc, end_tsc);
}

bool vt_kernel_events_has_start(const struct vt_kernel_events *events, uint64_t root,
                                uint64_t begin_tsc, uint64_t end_tsc)
{
    return has_event(events, VT_WATCHED_START, root, begin_tsc, end_tsc);
}

GArray *vt_kernel_events_times(const struct vt_kernel_events *events, enum vt_watched_kind kind)
{
    GArray *times = g_array_new(false, false, sizeof(uint64_t));

    for (unsigned i = 0; i < events->events->len; i++) {
        const struct event *event = &g_array_index(events->events, struct event, i);

        if (event->kind == kind)
            g_array_append_val(times, event->tsc);
    }
    return times;
}

GArray *vt_kernel_events_losses(const struct vt_kernel_events *events)
{
    GArray *times = g_array_new(false, false, sizeof(uint64_t));

    return g_array_append_vals(times, events->losses->data, 2 * events->losses->len);
}

uint64_t vt_kernel_events_heard_tsc(const struct vt_kernel_events *events, size_t n_vcpus)
{
    return events->n_vcpus < n_vcpus ? 0 : MIN(events->heard_tsc, events->last_tsc);
}

const struct vt_kernel_patching *vt_kernel_events_patching(const struct vt_kernel_events *events)
{
    return &events->patching;
}

bool vt_kernel_events_has_boot(const struct vt_kernel_events *events)
{
    return events->patching.has_boot;
}

bool vt_kernel_events_has_reboot(const struct vt_kernel_events *events)
{
    return events->has_reboot;
}
