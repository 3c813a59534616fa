#include "host/worker/guest/roots.h"

#include "decoder/sideband/kernel-events.h"
#include "hv/perf/clock.h"

/* Tables read and pages noted: in one look at a process, in all the window, and after it. */
#define WALK_BUDGET 131072
#define TOTAL_BUDGET (8u << 20)
#define MAX_SIGHTINGS 65536

/* Pages that are read only to see whether they change: 1 GiB. */
#define MAX_CHECKSUMS (1u << 18)

/* Below the gpa in `last_frames`. */
#define WRITTEN_BIT 1

struct walk {
    const struct vt_paging *paging;
    struct vt_sighting *sighting;
};

static void sighting_free(void *pointer)
{
    struct vt_sighting *sighting = pointer;

    vt_frames_finish(&sighting->frames);
    g_clear_pointer(&sighting->last_frames, g_hash_table_unref);
    g_free(sighting);
}

void vt_roots_init(struct vt_roots *roots, struct vt_process_table *process_table)
{
    *roots = (struct vt_roots){.process_table = process_table,
                               .sightings = g_ptr_array_new_with_free_func(sighting_free),
                               .first = g_hash_table_new(NULL, NULL),
                               .latest = g_hash_table_new(NULL, NULL),
                               .checksums = g_hash_table_new(NULL, NULL),
                               .claims = g_hash_table_new(NULL, NULL),
                               .budget = TOTAL_BUDGET};
}

void vt_roots_finish(struct vt_roots *roots)
{
    g_ptr_array_unref(roots->sightings);
    g_hash_table_unref(roots->first);
    g_hash_table_unref(roots->latest);
    g_hash_table_unref(roots->checksums);
    g_hash_table_unref(roots->claims);
}

static bool note_frame(void *context, uint64_t gva, uint64_t gpa)
{
    const struct walk *walk = context;
    struct vt_sighting *sighting = walk->sighting;
    bool is_written = vt_paging_is_written(walk->paging, sighting->table, gva);
    bool is_writable = is_written && vt_paging_is_writable(walk->paging, sighting->table, gva);

    if (sighting->last_frames)
        g_hash_table_insert(sighting->last_frames, (void *)gva,
                            (void *)(gpa | (is_written ? WRITTEN_BIT : 0)));
    else
        vt_frames_note(&sighting->frames, gva,
                       (struct vt_frame_note){
                           .gpa = gpa, .is_written = is_written, .is_writable = is_writable});
    return true;
}

/* A library's frame is read once, however many processes map it. */
static void take_checksum(void *context, struct vt_frame_note *note)
{
    struct vt_roots *roots = context;
    const struct vt_tables *tables = roots->process_table->tables;
    uint8_t page[VT_PAGE_BYTES];
    void *known;

    if (!note->is_written &&
        g_hash_table_lookup_extended(roots->checksums, (void *)note->gpa, NULL, &known)) {
        note->has_checksum = true;
        note->checksum = GPOINTER_TO_UINT(known);
        return;
    }
    if (roots->n_checksums++ >= MAX_CHECKSUMS)
        return;
    /* Page tables that loop map one frame all over. */
    if (!roots->last_read.has_checksum || roots->last_read.gpa != note->gpa) {
        if (!tables->read(tables->context, note->gpa, page))
            return;
        roots->last_read = (struct vt_frame_note){
            .gpa = note->gpa, .has_checksum = true, .checksum = vt_page_checksum(page)};
    }
    note->has_checksum = true;
    note->checksum = roots->last_read.checksum;
    if (!note->is_written)
        g_hash_table_insert(roots->checksums, (void *)note->gpa, GUINT_TO_POINTER(note->checksum));
}

static bool lacks_files(const struct vt_process_table *process_table)
{
    const struct vt_agent_facts *facts = vt_agent_facts(process_table->agent);

    return !process_table->early->len || facts->withholds_files ||
           vt_agent_trouble(process_table->agent);
}

/* Where the agent has told us the maps, the tables of a large heap need not be read. Returns
 * whether it has seen them all. */
static bool note_frames(struct vt_roots *roots, struct vt_sighting *sighting,
                        const struct vt_agent_process *process)
{
    const struct vt_paging *paging = &roots->process_table->tables->paging;
    struct walk walk = {paging, sighting};
    const GArray *maps = process && process->maps->len ? process->maps : NULL;
    uint64_t granted = MIN(roots->budget, WALK_BUDGET), left = granted;
    uint64_t last = vt_paging_last_user_gva(paging);

    if (!maps)
        vt_paging_visit_code(paging, sighting->table, 0, last, &left, note_frame, &walk);
    for (unsigned i = 0; maps && left && i < maps->len; i++) {
        const struct vt_agent_map *map = &g_array_index(maps, struct vt_agent_map, i);

        left--;
        vt_paging_visit_code(paging, sighting->table, map->start, MIN(map->end - 1, last), &left,
                             note_frame, &walk);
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
    vt_frames_init(&sighting->frames);
    g_ptr_array_add(roots->sightings, sighting);
    g_hash_table_insert(roots->latest, (void *)root, sighting);
    if (before)
        before->next = sighting;
    else
        g_hash_table_insert(roots->first, (void *)root, sighting);
    return sighting;
}

/* NULL for a root with no lower half, which is the kernel's own or a dead process's. */
static struct vt_sighting *look(struct vt_roots *roots, uint64_t root, uint64_t tsc)
{
    const uint64_t *table = vt_tables_read_root(roots->process_table->tables, root);
    struct vt_sighting *sighting = g_hash_table_lookup(roots->latest, (void *)root);

    if (!table)
        return NULL;

    bool is_empty = !vt_tables_same_space(table, table);

    if (!sighting ||
        !(is_empty ? sighting->is_empty : vt_tables_same_space(sighting->table, table))) {
        if (roots->sightings->len == MAX_SIGHTINGS)
            return NULL;
        sighting = add_sighting(roots, root, tsc, sighting);
    }
    memcpy(sighting->table, table, sizeof sighting->table);
    sighting->is_empty = is_empty;
    sighting->last_look_tsc = vt_clock_now_tsc();
    return is_empty ? NULL : sighting;
}

static void match_early(struct vt_process_table *process_table, struct vt_sighting *sighting)
{
    sighting->early = vt_process_table_match(process_table, process_table->early, sighting->table);
    sighting->early_tsc = sighting->last_look_tsc;
}

void vt_roots_see(struct vt_roots *roots, uint64_t root, uint64_t tsc)
{
    struct vt_process_table *process_table = roots->process_table;
    struct vt_sighting *sighting = look(roots, root, tsc);

    if (!sighting)
        return;

    /* A young process maps new code quickly, and an old one seldom. */
    unsigned times = ++sighting->times_seen;

    if (times & (times - 1) || sighting->frames.n_looks == VT_MAX_LOOKS)
        return;
    if (!sighting->early)
        match_early(process_table, sighting);
    vt_frames_begin_look(&sighting->frames);
    note_frames(roots, sighting, sighting->early);
    roots->last_read.has_checksum = false;
    vt_frames_end_look(&sighting->frames, lacks_files(process_table) ? take_checksum : NULL, roots);
    if (!sighting->early && vt_process_table_add_woken(process_table))
        match_early(process_table, sighting);
}

/* A forked child matches its parent's anchors, but has run only after the parent. */
bool vt_roots_was_described(struct vt_roots *roots, uint64_t root, uint64_t tsc)
{
    const struct vt_sighting *sighting = g_hash_table_lookup(roots->latest, (void *)root);
    const struct vt_agent_process *process = sighting ? sighting->early : NULL;
    void *either_root = (void *)(root | VT_USER_ROOT_BIT);

    if (!process || process->asked_tsc > tsc || lacks_files(roots->process_table))
        return false;
    if (!g_hash_table_contains(roots->claims, process))
        g_hash_table_insert(roots->claims, (void *)process, either_root);
    return g_hash_table_lookup(roots->claims, process) == either_root;
}

void vt_roots_look_last(struct vt_roots *roots)
{
    struct vt_process_table *process_table = roots->process_table;
    g_autoptr(GList) all = g_hash_table_get_keys(roots->first);

    roots->budget = TOTAL_BUDGET;
    for (GList *item = all; item; item = item->next) {
        vt_tables_refresh(process_table->tables);

        struct vt_sighting *sighting = look(roots, (uintptr_t)item->data, vt_clock_now_tsc());

        if (!sighting)
            continue;
        sighting->late =
            vt_process_table_match(process_table, process_table->late, sighting->table);
        sighting->last_frames = g_hash_table_new(NULL, NULL);
        sighting->has_all_frames = note_frames(roots, sighting, sighting->late);
        if (sighting->late)
            vt_process_table_compare(process_table, sighting->late->pid, sighting->table);
    }
}

bool vt_sighting_last_frame(const struct vt_sighting *sighting, uint64_t gva,
                            struct vt_frame_note *note)
{
    void *value;

    if (!g_hash_table_lookup_extended(sighting->last_frames, (void *)gva, NULL, &value))
        return false;
    *note = (struct vt_frame_note){.gpa = vt_page_floor((uintptr_t)value),
                                   .is_written = (uintptr_t)value & WRITTEN_BIT};
    return true;
}
