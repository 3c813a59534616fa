#include "host/worker/guest/spaces.h"

#define MAX_SPACES (1u << 18)

/* With page-table isolation, Linux keeps the root for user mode in the page after the kernel's. */
#define USER_ROOT_BIT VT_PAGE_BYTES

struct builder {
    const struct vt_spaces_input *in;
    GPtrArray *origins;
    GHashTable *holders; /* by pid, the sighting of that process's own root */

    /* Of the root in hand. */
    uint64_t root;
    struct vt_space *space;
    const struct vt_sighting *sighting; /* that the space was made from, if it was */
    const struct vt_agent_process *process;
};

/* With too many, a root's last space has no names and no code. */
static bool add_space(struct builder *b, uint64_t begin_tsc, const struct vt_origin *origin)
{
    struct vt_image *image = b->in->modules->image;
    bool is_full = image->spaces->len >= MAX_SPACES;

    b->sighting = NULL;
    if ((is_full || !origin) && (b->space ? !b->space->source : is_full))
        return false;
    b->space = vt_image_add_space(image, b->root,
                                  b->space ? MAX(begin_tsc, b->space->begin_tsc) : begin_tsc);
    b->space->has_code = true;
    if (origin && !is_full)
        g_ptr_array_add(b->origins, b->space->source = g_memdup2(origin, sizeof *origin));
    return b->space->source;
}

static void add_sighted(struct builder *b, const struct vt_sighting *sighting,
                        const struct vt_agent_process *process, uint64_t begin_tsc)
{
    struct vt_origin origin = {
        .live = sighting->last_frames && (!sighting->late || sighting->late == process) ? sighting
                                                                                        : NULL,
        .noted = sighting,
        .until_tsc = UINT64_MAX,
        .has_one_layout = true,
        .is_described = process};

    if ((b->sighting == sighting && b->process == process) || !add_space(b, begin_tsc, &origin))
        return;
    b->sighting = sighting;
    b->process = process;
    if (!process)
        return;

    const struct vt_sighting *holder = g_hash_table_lookup(b->holders, (void *)process->pid);

    /* A forked child has its parent's old anchors, and its program, but not its pid. */
    if (process == sighting->late || !holder ||
        vt_tables_same_space(holder->table, sighting->table)) {
        b->space->pid = process->pid;
        g_hash_table_insert(b->holders, (void *)process->pid, (void *)(holder ?: sighting));
    }
    b->space->name = g_strdup(process->name);
    b->space->cgroup = g_strdup(process->cgroup);
    vt_modules_add_maps(b->in->modules, process, b->space->maps);
}

/* A process that was found after the window cannot have run before it was born. */
static const struct vt_agent_process *owner_at(const struct builder *b,
                                               const struct vt_sighting *sighting, uint64_t tsc)
{
    const struct vt_agent_process *late = sighting->late;

    if (late && ((double)late->asked_tsc - tsc) * 1e9 / b->in->tsc_hz <= (double)late->age_ns)
        return late;
    return sighting->early;
}

static void add_program(struct builder *b, const struct vt_tenure *tenure, uint64_t begin_tsc,
                        uint64_t end_tsc)
{
    const struct vt_spaces_input *in = b->in;
    const struct vt_program *program = tenure->program;
    const struct vt_agent_process *process = vt_layouts_description(in->layouts, program);
    const struct vt_sighting *last = g_hash_table_lookup(in->roots->latest, (void *)b->root);
    const GArray *layouts = vt_layouts_of(in->layouts, program);
    const struct vt_layout *all = (const void *)layouts->data;
    struct vt_origin origin = {.noted = g_hash_table_lookup(in->roots->first, (void *)b->root),
                               .since_tsc = program->was_there ? 0 : tenure->visits.first_tsc,
                               .until_tsc = tenure->visits.last_tsc,
                               .last_maps = all[layouts->len - 1].maps,
                               .has_one_layout = layouts->len == 1,
                               .is_described = true};

    if (last && last->late && vt_layouts_program_of(in->layouts, last->late) == program)
        origin.live = last;
    while (origin.noted && origin.noted->last_look_tsc < origin.since_tsc)
        origin.noted = origin.noted->next;
    if (!origin.last_maps)
        origin.live = origin.noted = NULL;
    for (unsigned i = 0; i < layouts->len; i++) {
        /* The flow's time lags, and the old code was gone well before the new was mapped. */
        uint64_t lag = in->mtc_ticks + in->base->doubt_ticks;
        uint64_t from = MAX(vt_timebase_tsc(in->base, all[i].begin_ns), lag) - lag;

        if (i && from >= end_tsc)
            break;
        if (!add_space(b, MAX(from, begin_tsc), &origin))
            return;
        b->space->pid = program->pid;
        b->space->name = g_strdup(program->name);
        b->space->cgroup = process ? g_strdup(process->cgroup) : NULL;
        if (all[i].maps)
            g_array_append_vals(b->space->maps, all[i].maps->data, all[i].maps->len);
    }
}

static uint64_t begin_of(const struct vt_tenure *tenures, size_t index)
{
    uint64_t left_tsc = index ? tenures[index - 1].visits.last_tsc : 0;

    return index ? left_tsc + (MAX(tenures[index].visits.entered_tsc, left_tsc) - left_tsc) / 2 : 0;
}

static int64_t rest_before(const struct vt_tenure *tenures, size_t index)
{
    return index ? (int64_t)(tenures[index].visits.first_tsc - tenures[index - 1].visits.last_tsc)
                 : 0;
}

/* The root changed hands between two looks: most likely where it had its longest rest. Returns the
 * first tenure after that. */
static size_t find_handover(const struct vt_sighting *sighting, const struct vt_tenure *tenures,
                            size_t from, size_t count)
{
    if (!sighting || !sighting->next)
        return count;
    while (from < count && tenures[from].visits.first_tsc <= sighting->last_look_tsc)
        from++;
    for (size_t i = from;
         i < count && tenures[i].visits.first_tsc <= sighting->next->first_look_tsc; i++)
        from = rest_before(tenures, i) > rest_before(tenures, from) ? i : from;
    return from;
}

static void add_tenures(struct builder *b, const struct vt_tenure *tenures, size_t count)
{
    const struct vt_sighting *sighting = g_hash_table_lookup(b->in->roots->first, (void *)b->root);
    size_t handover = find_handover(sighting, tenures, 0, count);

    for (size_t i = 0; i < count; i++) {
        for (; sighting && handover == i; handover = find_handover(sighting, tenures, i, count))
            sighting = sighting->next;
        if (tenures[i].program)
            add_program(b, &tenures[i], begin_of(tenures, i),
                        i + 1 < count ? begin_of(tenures, i + 1) : UINT64_MAX);
        else if (sighting && !tenures[i].in_log)
            add_sighted(b, sighting, owner_at(b, sighting, tenures[i].visits.last_tsc),
                        begin_of(tenures, i));
        else
            add_space(b, begin_of(tenures, i), NULL);
    }
}

static void start_root(struct builder *b, uint64_t root)
{
    b->root = root;
    b->space = NULL;
    b->sighting = NULL;
}

static GArray *settle(struct builder *b)
{
    g_autoptr(GHashTable) programs = g_hash_table_new(NULL, NULL);
    const GPtrArray *sightings = b->in->roots->sightings;

    for (unsigned i = 0; i < sightings->len; i++) {
        struct vt_sighting *sighting = sightings->pdata[i];

        if (sighting->late)
            g_hash_table_insert(b->holders, (void *)sighting->late->pid, sighting);
        if (sighting->late && b->in->layouts)
            g_hash_table_insert(programs, (void *)sighting->root,
                                (void *)vt_layouts_program_of(b->in->layouts, sighting->late));
    }
    return vt_tenures_settle(b->in->tenures, programs);
}

static bool isolates_tables(const struct vt_roots *roots)
{
    for (unsigned i = 0; i < roots->sightings->len; i++) {
        const struct vt_sighting *it = roots->sightings->pdata[i];
        const struct vt_sighting *twin =
            g_hash_table_lookup(roots->latest, (void *)(it->root ^ USER_ROOT_BIT));

        if (twin && it->late && twin->late == it->late &&
            vt_tables_same_space(it->table, twin->table))
            return true;
    }
    return false;
}

/* The kernel's copy of a root changes hands with the user's. */
static void add_kernel_twins(struct vt_image *image)
{
    for (unsigned i = 1, count = image->spaces->len; i < count; i++) {
        const struct vt_space *user = image->spaces->pdata[i];

        if (!(user->root & USER_ROOT_BIT))
            continue;

        struct vt_space *twin =
            vt_image_add_space(image, user->root ^ USER_ROOT_BIT, user->begin_tsc);

        twin->has_code = true;
        twin->pid = user->pid;
        twin->name = g_strdup(user->name);
        twin->cgroup = g_strdup(user->cgroup);
    }
}

GPtrArray *vt_spaces_build(const struct vt_spaces_input *input)
{
    g_autoptr(GHashTable) holders = g_hash_table_new(NULL, NULL);
    struct builder b = {
        .in = input, .origins = g_ptr_array_new_with_free_func(g_free), .holders = holders};
    g_autoptr(GArray) tenures = settle(&b);
    const struct vt_tenure *all = (const void *)tenures->data;
    const GPtrArray *sightings = input->roots->sightings;
    bool isolated = isolates_tables(input->roots);

    for (size_t i = 0, next = 0; i < tenures->len; i = next) {
        start_root(&b, all[i].visits.root);
        isolated &= !!(b.root & USER_ROOT_BIT);
        while (next < tenures->len && all[next].visits.root == b.root)
            next++;
        add_tenures(&b, all + i, next - i);
    }
    if (isolated)
        add_kernel_twins(input->modules->image);
    /* Roots under which only the kernel ran. */
    for (unsigned i = 0; i < sightings->len; i++) {
        const struct vt_sighting *sighting = sightings->pdata[i];

        if (g_hash_table_contains(input->modules->image->roots, (void *)sighting->root))
            continue;
        for (start_root(&b, sighting->root); sighting; sighting = sighting->next)
            add_sighted(&b, sighting, sighting->late ?: sighting->early, sighting->ran_tsc);
    }
    return b.origins;
}
