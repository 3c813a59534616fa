#include "decoder/stack/stack-cache.h"

/* A state is a node's address with `how` in its low bits. */
#define HOW_BITS ((uintptr_t) _Alignof(struct vt_node) - 1)

/* Few runs leave or enter more. Every entry has room for this many of each, and all are timed, used
 * or not: that is faster than a loop whose end the CPU cannot foresee. */
#define USUAL_FRAMES 4u

/* A frame from before the run, which it leaves. */
struct pop {
    uint64_t longest_fine;
    struct vt_stamp stamp;
} __attribute__((packed));

/* Its pops follow, and then the offsets of the frames that it leaves open. */
struct vt_stack_cache_entry {
    const struct vt_run *run;
    uintptr_t from, to;
    uint64_t hits; /* one more than those that count; 0 if it is settled */
    uint64_t paces, slowest_pace;
    struct entry_counters *counters;
    uint16_t n_instructions;
    uint8_t n_pops, n_pushes;
    struct pop pops[];
};

/* What is needed only for settling, and is kept out of the cache's way. */
struct entry_counters {
    size_t n_charges;
    struct vt_charge charges[];
};

void vt_position_grow(struct vt_position *position, size_t n_frames)
{
    position->capacity = 2 * position->depth + n_frames + 1;
    position->room = g_renew(uint64_t, position->room, USUAL_FRAMES + position->capacity);
    position->entered_fine = position->room + USUAL_FRAMES;
    memset(position->room, 0, USUAL_FRAMES * sizeof *position->room);
}

void vt_journal_begin(struct vt_journal *journal)
{
    journal->n_charges = journal->n_pops = journal->n_open = journal->done = 0;
    journal->spoilt = false;
}

/* The index of one more entry. A journal that is full is spoilt, and its last entry is reused. */
static inline unsigned one_more(struct vt_journal *journal, unsigned *count)
{
    journal->spoilt |= *count == VT_JOURNAL_ENTRIES;
    *count += *count < VT_JOURNAL_ENTRIES;
    return *count - 1;
}

static inline struct vt_charge *charge_for(struct vt_journal *journal, struct vt_node *node)
{
    if (node->charge >= journal->n_charges || journal->charges[node->charge].node != node) {
        node->charge = one_more(journal, &journal->n_charges);
        journal->charges[node->charge] = (struct vt_charge){.node = node};
    }
    return &journal->charges[node->charge];
}

void vt_journal_enter(struct vt_journal *journal, struct vt_node *node)
{
    charge_for(journal, node);
    journal->open[one_more(journal, &journal->n_open)] =
        (struct vt_stamp){journal->done, node->charge};
}

void vt_journal_leave(struct vt_journal *journal, struct vt_node *node)
{
    struct vt_charge *charge = charge_for(journal, node);

    if (journal->n_open) {
        uint32_t length = journal->done - journal->open[--journal->n_open].offset;

        charge->longest = MAX(charge->longest, length);
    } else {
        journal->pops[one_more(journal, &journal->n_pops)] =
            (struct vt_stamp){journal->done, node->charge};
    }
}

void vt_journal_charge(struct vt_journal *journal, struct vt_node *node, unsigned instructions,
                       unsigned calls, unsigned calls_made)
{
    struct vt_charge *charge = charge_for(journal, node);

    charge->instructions += instructions;
    charge->calls += calls;
    charge->calls_made += calls_made;
    journal->done += instructions;
    journal->spoilt |= journal->done > INT16_MAX;
}

/* By the state's tag, which is known in time to fetch the slot. */
static inline uint64_t hash_of(uint16_t tag, const struct vt_run *run)
{
    return vt_hash_pair(tag, (uintptr_t)run);
}

static uint64_t hash_entry(const void *pointer)
{
    const struct vt_stack_cache_entry *entry = pointer;

    return hash_of(vt_hint_tag(entry->from), entry->run);
}

void vt_stack_cache_init(struct vt_stack_cache *cache, struct vt_hints *hints)
{
    *cache = (struct vt_stack_cache){.hints = hints};
    vt_index_init(&cache->all, hash_entry);
}

void vt_stack_cache_finish(struct vt_stack_cache *cache)
{
    g_clear_pointer(&cache->unsettled, g_ptr_array_unref);
    vt_index_finish(&cache->all);
    vt_arena_clear(&cache->arena);
    vt_arena_clear(&cache->counters);
}

static uintptr_t state_of(const struct vt_position *position)
{
    return (uintptr_t)position->top | position->how;
}

static inline uint16_t *pushes_of(struct vt_stack_cache_entry *entry, unsigned n_pops)
{
    return (uint16_t *)(void *)((char *)entry + offsetof(struct vt_stack_cache_entry, pops) +
                                MAX(n_pops, USUAL_FRAMES) * sizeof(struct pop));
}

size_t vt_stack_cache_add(struct vt_stack_cache *cache, const struct vt_position *from,
                          const struct vt_run *run, const struct vt_position *to,
                          const struct vt_journal *journal)
{
    if (journal->spoilt)
        return 0;

    size_t own_bytes = sizeof(struct vt_stack_cache_entry) +
                       MAX(journal->n_pops, USUAL_FRAMES) * sizeof(struct pop) +
                       MAX(journal->n_open, USUAL_FRAMES) * sizeof(uint16_t);
    size_t charges_bytes = journal->n_charges * sizeof *journal->charges;
    struct vt_stack_cache_entry *entry = vt_arena_take(&cache->arena, own_bytes, 64);
    struct entry_counters *counters =
        vt_arena_take(&cache->counters, sizeof *counters + charges_bytes, 8);

    *entry = (struct vt_stack_cache_entry){.run = run,
                                           .from = state_of(from),
                                           .to = state_of(to),
                                           .counters = counters,
                                           .n_instructions = run->n_instructions,
                                           .n_pops = journal->n_pops,
                                           .n_pushes = journal->n_open};
    memset(entry->pops, 0, USUAL_FRAMES * sizeof(struct pop));
    memset(pushes_of(entry, entry->n_pops), 0, USUAL_FRAMES * sizeof(uint16_t));
    for (unsigned i = 0; i < journal->n_pops; i++)
        entry->pops[i] = (struct pop){0, journal->pops[i]};
    for (unsigned i = 0; i < journal->n_open; i++)
        pushes_of(entry, entry->n_pops)[i] = journal->open[i].offset;
    counters->n_charges = journal->n_charges;
    memcpy(counters->charges, journal->charges, charges_bytes);
    vt_index_add(&cache->all, entry);
    vt_hints_add(cache->hints, vt_hint_hash(cache, run), entry->from, entry->to, entry);

    return own_bytes + charges_bytes + 64;
}

static inline struct vt_stack_cache_entry *find(const struct vt_stack_cache *cache, uintptr_t state,
                                                const struct vt_run *run)
{
    const struct vt_index_slots *table = vt_index_table(&cache->all);
    uint64_t hash = hash_of(vt_hint_tag(state), run), cursor = hash;
    struct vt_stack_cache_entry *entry;

    while ((entry = vt_index_next(table, hash, &cursor)))
        if (entry->run == run && entry->from == state)
            break;
    return entry;
}

/* Times that many pops and pushes, which may be more than the entry has. */
__attribute__((always_inline)) static inline void time_frames(struct vt_stack_cache_entry *entry,
                                                              struct vt_position *at, uint64_t pace,
                                                              unsigned n_pops, unsigned n_pushes)
{
    const uint16_t *pushes = pushes_of(entry, n_pops);
    uint64_t *left = at->entered_fine + at->depth, *entered = left - entry->n_pops;
    uint64_t clock_fine = at->clock_fine;

    at->depth += entry->n_pushes - entry->n_pops;
    at->clock_fine += entry->n_instructions * pace;
#pragma GCC unroll 4
    for (unsigned i = 0; i < n_pops; i++) {
        struct pop *pop = &entry->pops[i];
        uint64_t length = clock_fine + pop->stamp.offset * pace - *--left;

        pop->longest_fine = MAX(pop->longest_fine, length);
    }
#pragma GCC unroll 4
    for (unsigned i = 0; i < n_pushes; i++)
        entered[i] = clock_fine + pushes[i] * pace;
}

/* Fetches what a run will need if it begins in the state of `tag`. Returns the next tag. Both are 0
 * after a run that had no hint. */
static inline uint16_t look_ahead(const struct vt_stack_cache *cache, struct vt_hints *hints,
                                  struct vt_run *const *run, uint16_t tag)
{
    uint64_t hint = tag ? vt_hints_find(hints, vt_hint_hash(cache, *run), tag) : 0;
    char *entry = (char *)(hint & VT_INDEX_POINTER);

    *vt_hints_entry_for(hints, run) = entry;
    if (G_LIKELY(entry)) {
        __builtin_prefetch(entry);
        __builtin_prefetch(entry + 64);
    } else if (tag && *run) {
        vt_index_prefetch(vt_index_table(&cache->all), hash_of(tag, *run));
        __builtin_prefetch(*run);
        __builtin_prefetch((*run)->steps);
    }
    return hint >> 48;
}

/* Returns the tag of the state after the runs that it has followed. */
__attribute__((noinline)) static uint16_t restart_hints(struct vt_stack_cache *cache,
                                                        struct vt_run *const *run, uintptr_t state)
{
    struct vt_hints *hints = cache->hints;
    uint16_t tag = vt_hint_tag(state);

    memset(hints->entries, 0, sizeof hints->entries);
    for (unsigned i = 0; tag && i < VT_HINT_RUNS; i++)
        tag = look_ahead(cache, hints, run + i, tag);
    return tag;
}

/* For a run whose hint has failed. NULL if it has no entry. */
__attribute__((noinline)) static struct vt_stack_cache_entry *
find_unhinted(struct vt_stack_cache *cache, struct vt_run *const *run, uintptr_t state)
{
    struct vt_stack_cache_entry *entry = find(cache, state, *run);

    if (entry) {
        vt_hints_add(cache->hints, vt_hint_hash(cache, *run), state, entry->to, entry);
        cache->hints->last_tag = restart_hints(cache, run + 1, entry->to);
    }
    return entry;
}

__attribute__((noinline)) static void unsettle(struct vt_stack_cache *cache,
                                               struct vt_stack_cache_entry *entry)
{
    cache->unsettled = cache->unsettled ?: g_ptr_array_new();
    g_ptr_array_add(cache->unsettled, entry);
    entry->hits = 1;
}

__attribute__((noinline)) static void time_any_frames(struct vt_stack_cache_entry *entry,
                                                      struct vt_position *at, uint64_t pace)
{
    if (at->depth + entry->n_pushes + USUAL_FRAMES > at->capacity)
        vt_position_grow(at, entry->n_pushes + USUAL_FRAMES);
    time_frames(entry, at, pace, entry->n_pops, entry->n_pushes);
}

size_t vt_stack_cache_take(struct vt_stack_cache *cache, struct vt_position *position,
                           const struct vt_stretch *stretch, size_t first, bool counting,
                           uint64_t *done)
{
    struct vt_run *const *run = stretch->runs + first;
    struct vt_run *const *end = stretch->runs + stretch->n_runs;
    struct vt_hints *hints = cache->hints;
    uintptr_t state = state_of(position);
    uint64_t pace = counting ? stretch->pace : 0, instructions = 0;

    if (hints->next_run != run || hints->state != state)
        hints->last_tag = restart_hints(cache, run, state);
    for (; run < end; run++) {
        struct vt_stack_cache_entry *entry = *vt_hints_entry_for(hints, run);

        __builtin_prefetch(vt_hint_set_of(hints, vt_hint_hash(cache, run[VT_LOOKAHEAD])));
        if (G_LIKELY(entry && entry->run == *run && entry->from == state))
            hints->last_tag = look_ahead(cache, hints, run + VT_HINT_RUNS, hints->last_tag);
        else if (!(entry = find_unhinted(cache, run, state)))
            break;
        if (G_UNLIKELY(!entry->hits))
            unsettle(cache, entry);
        entry->hits += counting;
        entry->paces += pace;
        entry->slowest_pace = MAX(entry->slowest_pace, pace);
        instructions += entry->n_instructions;
        state = entry->to;
        /* Code that has no names stays in one frame. */
        if (position->depth == 1 && !entry->n_pops && !entry->n_pushes)
            position->clock_fine += entry->n_instructions * pace;
        else if (position->depth + USUAL_FRAMES <= position->capacity &&
                 MAX(entry->n_pops, entry->n_pushes) <= USUAL_FRAMES)
            time_frames(entry, position, pace, USUAL_FRAMES, USUAL_FRAMES);
        else
            time_any_frames(entry, position, pace);
    }
    hints->next_run = run;
    hints->state = state;
    position->top = (struct vt_node *)(state & ~HOW_BITS);
    position->how = state & HOW_BITS;
    *done += instructions;
    return run - stretch->runs;
}

/* Entries lead to counters, and those to nodes. Each is fetched some turns before the next. */
static void prefetch_unsettled(struct vt_stack_cache_entry *const *entries, size_t n_left)
{
    if (n_left <= 12)
        return;
    __builtin_prefetch(entries[12]);
    __builtin_prefetch(entries[8]->counters);
    __builtin_prefetch(entries[8]->counters->charges + 3);
    for (size_t i = 0; i < entries[4]->counters->n_charges; i++)
        vt_node_prefetch(entries[4]->counters->charges[i].node);
}

void vt_stack_cache_settle(struct vt_stack_cache *cache)
{
    GPtrArray *unsettled = cache->unsettled;

    for (unsigned at = 0; unsettled && at < unsettled->len; at++) {
        struct vt_stack_cache_entry *it = unsettled->pdata[at];
        uint64_t hits = it->hits - 1;

        prefetch_unsettled((void *)(unsettled->pdata + at), unsettled->len - at);
        for (size_t i = 0; i < it->counters->n_charges; i++) {
            const struct vt_charge *charge = &it->counters->charges[i];
            struct vt_node *node = charge->node;

            vt_node_touch(node);
            node->own.calls += hits * charge->calls;
            node->own.calls_made += hits * charge->calls_made;
            node->own.instructions += hits * charge->instructions;
            node->own.self_fine += it->paces * charge->instructions;
            node->longest_fine = MAX(node->longest_fine, it->slowest_pace * charge->longest);
        }
        for (unsigned i = 0; i < it->n_pops; i++) {
            struct vt_node *node = it->counters->charges[it->pops[i].stamp.charge].node;

            node->longest_fine = MAX(node->longest_fine, it->pops[i].longest_fine);
            it->pops[i].longest_fine = 0;
        }
        it->hits = it->paces = it->slowest_pace = 0;
    }
    if (unsettled)
        g_ptr_array_set_size(unsettled, 0);
}

void vt_stack_cache_forget(struct vt_stack_cache *cache)
{
    vt_stack_cache_settle(cache);
    vt_stack_cache_finish(cache);
    vt_stack_cache_init(cache, cache->hints);
}
