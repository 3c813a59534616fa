#include "host/worker/guest/roots.h"

#include "hv/perf/clock.h"

/* Tables read and pages noted: in one look at a process, in all the window, and after it. */
#define WALK_BUDGET 131072
#define TOTAL_BUDGET (8u << 20)
#define MAX_SIGHTINGS 65536

struct notes {
    GHashTable *frames;
    unsigned round;
};

static void sighting_free(void *pointer)
{
    struct vt_sighting *sighting = pointer;

    g_hash_table_unref(sighting->frames);
    g_clear_pointer(&sighting->last_frames, g_hash_table_unref);
    g_free(sighting);
}

void vt_roots_init(struct vt_roots *roots, struct vt_census *census)
{
    *roots =
        (struct vt_roots){census, g_ptr_array_new_with_free_func(sighting_free),
                          g_hash_table_new(NULL, NULL), g_hash_table_new(NULL, NULL), TOTAL_BUDGET};
}

void vt_roots_finish(struct vt_roots *roots)
{
    g_ptr_array_unref(roots->sightings);
    g_hash_table_unref(roots->first);
    g_hash_table_unref(roots->latest);
}

static bool note_frame(void *context, uint64_t gva, uint64_t gpa)
{
    const struct notes *notes = context;

    if (!g_hash_table_contains(notes->frames, (void *)gva))
        g_hash_table_insert(notes->frames, (void *)gva, (void *)(gpa | notes->round));
    return true;
}

/* Where the agent has told us the maps, the tables of a large heap need not be read. Returns
 * whether it has seen them all. */
static bool note_frames(struct vt_roots *roots, const struct vt_sighting *sighting,
                        const struct vt_agent_process *process, struct notes *notes)
{
    const struct vt_paging *paging = &roots->census->tables->paging;
    const GArray *maps = process && process->maps->len ? process->maps : NULL;
    uint64_t granted = MIN(roots->budget, WALK_BUDGET), left = granted;
    uint64_t last = vt_paging_last_user_gva(paging);

    if (!maps)
        vt_paging_visit_code(paging, sighting->table, 0, last, &left, note_frame, notes);
    for (unsigned i = 0; maps && left && i < maps->len; i++) {
        const struct vt_agent_map *map = &g_array_index(maps, struct vt_agent_map, i);

        left--;
        vt_paging_visit_code(paging, sighting->table, map->start, MIN(map->end - 1, last), &left,
                             note_frame, notes);
    }
    roots->budget -= granted - left;
    return left;
}

static struct vt_sighting *add_sighting(struct vt_roots *roots, uint64_t root, uint64_t tsc,
                                        struct vt_sighting *before)
{
    struct vt_sighting *sighting = g_new0(struct vt_sighting, 1);

    sighting->root = root;
    sighting->ran_tsc = tsc;
    sighting->first_look_tsc = vt_clock_now_tsc();
    sighting->frames = g_hash_table_new(NULL, NULL);
    g_ptr_array_add(roots->sightings, sighting);
    g_hash_table_insert(roots->latest, (void *)root, sighting);
    if (before)
        before->next = sighting;
    else
        g_hash_table_insert(roots->first, (void *)root, sighting);
    return sighting;
}

static struct vt_sighting *look(struct vt_roots *roots, uint64_t root, uint64_t tsc)
{
    const uint64_t *table = vt_tables_read_root(roots->census->tables, root);
    struct vt_sighting *sighting = g_hash_table_lookup(roots->latest, (void *)root);

    /* A root with no lower half is the kernel's own, or a dead process's. */
    if (!table || !vt_tables_same_space(table, table))
        return NULL;
    if (!sighting || !vt_tables_same_space(sighting->table, table)) {
        if (roots->sightings->len == MAX_SIGHTINGS)
            return NULL;
        sighting = add_sighting(roots, root, tsc, sighting);
    }
    memcpy(sighting->table, table, sizeof sighting->table);
    sighting->last_look_tsc = vt_clock_now_tsc();
    return sighting;
}

void vt_roots_see(struct vt_roots *roots, uint64_t root, uint64_t tsc)
{
    struct vt_census *census = roots->census;
    struct vt_sighting *sighting = look(roots, root, tsc);

    if (!sighting)
        return;

    /* A young process maps new code quickly, and an old one seldom. */
    unsigned times = ++sighting->times_seen, round = g_bit_nth_msf(times, -1);

    if (times & (times - 1))
        return;
    if (!sighting->early)
        sighting->early = vt_census_match(census, census->early, sighting->table);
    note_frames(roots, sighting, sighting->early, &(struct notes){sighting->frames, round});
    sighting->round_tscs[round] = vt_clock_now_tsc();
    if (!sighting->early && vt_census_add_woken(census))
        sighting->early = vt_census_match(census, census->early, sighting->table);
}

void vt_roots_look_last(struct vt_roots *roots)
{
    struct vt_census *census = roots->census;
    g_autoptr(GList) all = g_hash_table_get_keys(roots->first);

    roots->budget = TOTAL_BUDGET;
    for (GList *item = all; item; item = item->next) {
        vt_tables_refresh(census->tables);

        struct vt_sighting *sighting = look(roots, (uintptr_t)item->data, vt_clock_now_tsc());

        if (!sighting)
            continue;
        sighting->late = vt_census_match(census, census->late, sighting->table);
        sighting->last_frames = g_hash_table_new(NULL, NULL);
        sighting->has_all_frames =
            note_frames(roots, sighting, sighting->late, &(struct notes){sighting->last_frames, 0});
        if (sighting->late)
            vt_census_compare(census, sighting->late->pid, sighting->last_frames);
    }
}

bool vt_sighting_noted(const struct vt_sighting *sighting, uint64_t gva, uint64_t since_tsc,
                       uint64_t until_tsc, uint64_t *gpa)
{
    void *noted;

    if (!g_hash_table_lookup_extended(sighting->frames, (void *)gva, NULL, &noted))
        return false;

    uint64_t tsc = sighting->round_tscs[(uintptr_t)noted % VT_PAGE_BYTES];

    *gpa = vt_page_floor((uintptr_t)noted);
    return tsc >= since_tsc && tsc <= until_tsc;
}
