#include "host/worker/guest/spaces.h"

#define MAX_SPACES (1u << 18)

/* Past this many, no space is cut for the sake of copies, so that the rest is left to processes. */
#define MAX_SPACES_TO_CUT (MAX_SPACES / 4)

/* That those cuts copy, in all. */
#define MAX_CUT_MAPS (1u << 20)

/* The flow's time lags by up to one MTC period on each vCPU. */
#define MARGIN_PERIODS 2

struct builder {
    const struct vt_spaces_input *in;
    GPtrArray *origins;
    GHashTable *holders;   /* by pid, the sighting of that process's own root */
    GHashTable *has_files; /* by module, whether the agent still has its file */
    size_t n_cut_maps;

    /* Of the root in hand. */
    uint64_t root;
    uint64_t free_tsc; /* before this, it was of what booted the kernel */
    struct vt_space *space;
};

/* With too many, a root's last space has no names and no code. */
static bool add_space(struct builder *b, uint64_t begin_tsc, const struct vt_origin *origin)
{
    struct vt_image *image = b->in->modules->image;
    bool is_full = image->spaces->len >= MAX_SPACES;

    if ((is_full || !origin) && (b->space ? !b->space->source : is_full))
        return false;
    b->space = vt_image_add_space(image, b->root,
                                  b->space ? MAX(begin_tsc, b->space->begin_tsc)
                                           : MAX(begin_tsc, b->free_tsc));
    b->space->has_code = true;
    if (origin && !is_full)
        g_ptr_array_add(b->origins, b->space->source = g_memdup2(origin, sizeof *origin));
    return b->space->source;
}

/* What runs from that time on is another space of the same process. */
static bool split(struct builder *b, uint64_t tsc)
{
    const struct vt_space *before = b->space;
    struct vt_origin *earlier = before->source, origin = *earlier;

    origin.first_tsc = origin.copied.begin_tsc = tsc;
    if (!add_space(b, tsc, &origin))
        return false;
    earlier->copied.end_tsc = b->space->begin_tsc;
    b->space->pid = before->pid;
    b->space->name = g_strdup(before->name);
    b->space->cgroup = g_strdup(before->cgroup);
    g_array_append_vals(b->space->maps, before->maps->data, before->maps->len);
    return true;
}

/* A copy of a page says nothing of the time before it was made. */
static void split_at_copy(struct builder *b, uint64_t copied_tsc, uint64_t end_tsc)
{
    if (copied_tsc > ((const struct vt_origin *)b->space->source)->first_tsc &&
        copied_tsc < end_tsc)
        split(b, copied_tsc);
}

/* A process has its pages from its first visit until it begins to exit, which may be long after
 * its last. The root's next visit comes at `next_tsc` or later. */
static struct vt_copy_rules copy_rules_of(const struct builder *b, const struct vt_visit *visits,
                                          uint64_t next_tsc)
{
    const struct vt_spaces_input *in = b->in;
    uint64_t margin_ticks = MARGIN_PERIODS * in->mtc_ticks;
    uint64_t exit_tsc =
        vt_kernel_events_first_exit(in->events, b->root, visits->last_tsc, next_tsc);

    return (struct vt_copy_rules){vt_copies_looks(in->copies, b->root,
                                                  visits->first_tsc + margin_ticks,
                                                  MAX(visits->last_tsc, exit_tsc)),
                                  in->events,
                                  b->root,
                                  margin_ticks,
                                  visits->first_tsc,
                                  visits->last_tsc};
}

bool vt_space_map_is_fixed(const struct vt_space *space, const struct vt_map *map)
{
    const struct vt_origin *origin = space->source;

    return g_str_equal(map->module->path, "[vdso]") ||
           (origin->exec_tsc && map->module == g_array_index(space->maps, struct vt_map, 0).module);
}

static bool has_file(const struct builder *b, const struct vt_map *map)
{
    uint8_t page[VT_PAGE_BYTES];

    if (!g_hash_table_contains(b->has_files, map->module))
        g_hash_table_insert(b->has_files, map->module,
                            GINT_TO_POINTER(map->module->source &&
                                            vt_agent_code(b->in->modules->agent,
                                                          map->module->source, map->offset, page)));
    return g_hash_table_lookup(b->has_files, map->module);
}

/* The agent sees that a file was written in place only while the file is there. */
static bool has_shared_code(const struct builder *b)
{
    for (unsigned i = 0; i < b->space->maps->len; i++) {
        const struct vt_map *map = &g_array_index(b->space->maps, struct vt_map, i);

        if (vt_module_is_transient(map->module) ||
            !(vt_space_map_is_fixed(b->space, map) ||
              vt_modules_is_anonymous(b->in->modules, map->module) || has_file(b, map)))
            return true;
    }
    return false;
}

/* Of a process that has ended. Without a pid, a number ties its spaces together. */
static void split_at_looks(struct builder *b)
{
    const struct vt_origin *origin = b->space->source;
    const GPtrArray *spaces = b->in->modules->image->spaces;

    if (!origin || origin->live || origin->copied.looks.first == origin->copied.looks.end)
        return;

    g_autoptr(GArray) cuts =
        vt_copy_rules_cuts(&origin->copied, origin->program, origin->program && has_shared_code(b));
    size_t n_maps = (size_t)cuts->len * b->space->maps->len;

    if (!cuts->len || spaces->len + cuts->len > MAX_SPACES_TO_CUT ||
        b->n_cut_maps + n_maps > MAX_CUT_MAPS)
        return;
    b->n_cut_maps += n_maps;
    if (b->space->pid < 0)
        b->space->pid = -1 - b->space->id;
    for (unsigned i = 0; i < cuts->len; i++)
        split(b, g_array_index(cuts, uint64_t, i));
}

static uint64_t copied_tsc_of(const struct builder *b, const struct vt_origin *origin)
{
    const struct vt_sighting *live = origin->live;
    uint64_t copied_tsc =
        live && live->late
            ? vt_process_table_copied_tsc(b->in->roots->process_table, live->late->pid)
            : 0;

    return copied_tsc || !live ? copied_tsc
                               : vt_frames_first_read_tsc(&live->frames, origin->since_tsc);
}

static void name_space(struct builder *b, const struct vt_sighting *sighting,
                       const struct vt_agent_process *process)
{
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
static bool was_born_by(const struct builder *b, const struct vt_agent_process *late, uint64_t tsc)
{
    return late && ((double)late->asked_tsc - tsc) * 1e9 / b->in->tsc_hz <= (double)late->age_ns;
}

/* The look that came first while or after an address space ran. NULL if the looks found two. */
static const struct vt_sighting *find_sighting(const struct builder *b,
                                               const struct vt_visit *visits)
{
    const struct vt_sighting *sighting = g_hash_table_lookup(b->in->roots->first, (void *)b->root);

    while (sighting && sighting->last_look_tsc < visits->first_tsc)
        sighting = sighting->next;
    return sighting && sighting->next && sighting->next->first_look_tsc < visits->last_tsc
               ? NULL
               : sighting;
}

/* One address space that the log does not have. The root's next one first ran at `next_tsc`. */
static void add_sighted(struct builder *b, const struct vt_visit *visits, uint64_t begin_tsc,
                        uint64_t next_tsc)
{
    const struct vt_kernel_events *events = b->in->events;
    const struct vt_sighting *sighting = find_sighting(b, visits);

    if (!sighting || sighting->is_empty) {
        add_space(b, begin_tsc, NULL);
        return;
    }

    bool is_first =
        !begin_tsc && !vt_kernel_events_has_start(events, b->root, 0, visits->first_tsc);
    bool is_late = was_born_by(b, sighting->late,
                               next_tsc == UINT64_MAX ? visits->last_tsc : visits->first_tsc);
    bool has_gone = sighting->late
                        ? !is_late
                        : vt_kernel_events_has_exit(events, b->root, visits->last_tsc, next_tsc);
    struct vt_origin origin = {.noted = sighting,
                               .since_tsc = is_first ? 0 : visits->first_tsc,
                               .until_tsc = has_gone ? visits->last_tsc : next_tsc,
                               .first_tsc = visits->first_tsc,
                               .copied = copy_rules_of(b, visits, next_tsc)};
    const struct vt_agent_process *process = is_late ? sighting->late : NULL;

    if (is_late)
        origin.until_tsc = UINT64_MAX;
    if (origin.until_tsc == UINT64_MAX && sighting->last_frames)
        origin.live = sighting;
    if (!process && sighting->early_tsc >= origin.since_tsc &&
        sighting->early_tsc <= origin.until_tsc)
        process = sighting->early;
    origin.is_described = process;
    if (!add_space(b, begin_tsc, &origin))
        return;
    if (process)
        name_space(b, sighting, process);
    split_at_copy(b, copied_tsc_of(b, &origin), visits->last_tsc);
    split_at_looks(b);
}

static uint64_t exec_tsc_of(const struct builder *b, const struct vt_program *program)
{
    for (unsigned i = 0; program->forked_from && i < VT_MAX_GENERATIONS; i++)
        program = program->forked_from;
    return program->was_there || program->forked_from
               ? 0
               : vt_timebase_tsc(b->in->base, program->begin_ns);
}

/* The flow's time lags, and the old code was gone well before the new was mapped. */
static uint64_t layout_tsc(const struct vt_spaces_input *in, const struct vt_layout *layout)
{
    uint64_t lag = in->mtc_ticks + in->base->doubt_ticks;

    return MAX(vt_timebase_tsc(in->base, layout->begin_ns), lag) - lag;
}

static void add_program(struct builder *b, const struct vt_root_owner *root_owner,
                        uint64_t begin_tsc, uint64_t end_tsc)
{
    const struct vt_spaces_input *in = b->in;
    const struct vt_program *program = root_owner->program;
    const struct vt_agent_process *process = vt_layouts_description(in->layouts, program);
    const struct vt_sighting *last = g_hash_table_lookup(in->roots->latest, (void *)b->root);
    const GArray *layouts = vt_layouts_of(in->layouts, program);
    const struct vt_layout *all = (const void *)layouts->data;
    struct vt_origin origin = {.noted = g_hash_table_lookup(in->roots->first, (void *)b->root),
                               .since_tsc = program->was_there ? 0 : root_owner->visits.first_tsc,
                               .until_tsc = root_owner->visits.last_tsc,
                               .is_described = true,
                               .copied = copy_rules_of(b, &root_owner->visits, end_tsc),
                               .layouts = in->layouts,
                               .program = program,
                               .last_maps = all[layouts->len - 1].maps,
                               .exec_tsc = exec_tsc_of(b, program)};

    if (last && last->late && vt_layouts_program_of(in->layouts, last->late) == program)
        origin.live = last;
    while (origin.noted && origin.noted->last_look_tsc < origin.since_tsc)
        origin.noted = origin.noted->next;
    if (!origin.last_maps)
        origin.live = origin.noted = NULL;
    for (unsigned i = 0; i < layouts->len; i++) {
        uint64_t from = layout_tsc(in, &all[i]);
        uint64_t to = i + 1 < layouts->len ? layout_tsc(in, &all[i + 1]) : UINT64_MAX;

        if (i && from >= end_tsc)
            break;
        origin.copied.begin_tsc = origin.first_tsc = MAX(from, root_owner->visits.first_tsc);
        origin.copied.end_tsc = MIN(to, root_owner->visits.last_tsc);
        if (!add_space(b, MAX(from, begin_tsc), &origin))
            return;
        b->space->pid = program->pid;
        b->space->name = g_strdup(program->name);
        b->space->cgroup = process ? g_strdup(process->cgroup) : NULL;
        if (all[i].maps)
            g_array_append_vals(b->space->maps, all[i].maps->data, all[i].maps->len);
        split_at_copy(b, copied_tsc_of(b, &origin), origin.copied.end_tsc);
        split_at_looks(b);
    }
}

static uint64_t begin_of(const struct vt_root_owner *root_owners, size_t index)
{
    uint64_t left_tsc = index ? root_owners[index - 1].visits.last_tsc : 0;

    return index ? left_tsc + (MAX(root_owners[index].visits.entered_tsc, left_tsc) - left_tsc) / 2
                 : 0;
}

/* Whether one look before a rest, and one after it, found the same address space. */
static bool was_seen_across(const struct builder *b, uint64_t left_tsc, uint64_t back_tsc)
{
    const struct vt_sighting *sighting = g_hash_table_lookup(b->in->roots->first, (void *)b->root);

    while (sighting && sighting->last_look_tsc < back_tsc)
        sighting = sighting->next;
    return sighting && (sighting->first_look_tsc <= left_tsc ||
                        (sighting->early && sighting->early->asked_tsc <= left_tsc) ||
                        was_born_by(b, sighting->late, left_tsc));
}

/* Whether the root may have gone to another process in the rest before a visit. Without the
 * kernel's flow, it may whenever the vCPU has had another root since. */
static bool may_have_changed_hands(const struct builder *b, uint64_t left_tsc,
                                   const struct vt_visit *visit)
{
    const struct vt_kernel_events *events = b->in->events;

    if (visit->first_tsc <= left_tsc)
        return false;
    if (vt_kernel_events_has_exit(events, b->root, left_tsc, visit->first_tsc) &&
        vt_kernel_events_has_start(events, b->root, left_tsc, visit->first_tsc))
        return true;
    return !vt_kernel_events_cover(events, left_tsc, visit->first_tsc) &&
           visit->entered_tsc > left_tsc && !was_seen_across(b, left_tsc, visit->first_tsc);
}

static void add_root_owners(struct builder *b, const struct vt_root_owner *root_owners,
                            size_t count)
{
    for (size_t i = 0, next; i < count; i = next) {
        struct vt_visit visits = root_owners[i].visits;

        for (next = i + 1; !root_owners[i].in_log && next < count && !root_owners[next].in_log &&
                           !may_have_changed_hands(b, visits.last_tsc, &root_owners[next].visits);
             next++)
            visits.last_tsc = MAX(visits.last_tsc, root_owners[next].visits.last_tsc);
        if (root_owners[i].program)
            add_program(b, &root_owners[i], begin_of(root_owners, i),
                        next < count ? begin_of(root_owners, next) : UINT64_MAX);
        else if (!root_owners[i].in_log)
            add_sighted(b, &visits, begin_of(root_owners, i),
                        next < count ? root_owners[next].visits.first_tsc : UINT64_MAX);
        else
            add_space(b, begin_of(root_owners, i), NULL);
    }
}

/* A root under which only the kernel ran has a name, and needs no code. */
static void add_unvisited(struct builder *b, const struct vt_sighting *sighting)
{
    const struct vt_agent_process *process = sighting->late ?: sighting->early;

    if (!sighting->is_empty && add_space(b, sighting->ran_tsc, &(struct vt_origin){0}) && process)
        name_space(b, sighting, process);
}

static void start_root(struct builder *b, uint64_t root)
{
    const GPtrArray *uses = g_hash_table_lookup(b->in->modules->image->roots, (void *)root);

    b->root = root;
    b->free_tsc = uses ? ((const struct vt_space *)uses->pdata[uses->len - 1])->begin_tsc : 0;
    b->space = NULL;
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
    return vt_root_owners_settle(b->in->root_owners, programs);
}

static bool isolates_tables(const struct vt_roots *roots)
{
    for (unsigned i = 0; i < roots->sightings->len; i++) {
        const struct vt_sighting *it = roots->sightings->pdata[i];
        const struct vt_sighting *twin =
            g_hash_table_lookup(roots->latest, (void *)(it->root ^ VT_USER_ROOT_BIT));

        if (twin && it->late && twin->late == it->late &&
            vt_tables_same_space(it->table, twin->table))
            return true;
    }
    return false;
}

/* The kernel's copy of a root changes hands with the user's. */
static void add_kernel_twins(struct vt_image *image, unsigned first)
{
    for (unsigned i = first, count = image->spaces->len; i < count; i++) {
        const struct vt_space *user = image->spaces->pdata[i];

        if (!(user->root & VT_USER_ROOT_BIT))
            continue;

        struct vt_space *twin =
            vt_image_add_space(image, user->root ^ VT_USER_ROOT_BIT, user->begin_tsc);

        twin->has_code = true;
        twin->pid = user->pid;
        twin->name = g_strdup(user->name);
        twin->cgroup = g_strdup(user->cgroup);
    }
}

GPtrArray *vt_spaces_build(const struct vt_spaces_input *input)
{
    g_autoptr(GHashTable) holders = g_hash_table_new(NULL, NULL);
    g_autoptr(GHashTable) has_files = g_hash_table_new(NULL, NULL);
    struct builder b = {.in = input,
                        .origins = g_ptr_array_new_with_free_func(g_free),
                        .holders = holders,
                        .has_files = has_files};
    g_autoptr(GArray) root_owners = settle(&b);
    const struct vt_root_owner *all = (const void *)root_owners->data;
    const GPtrArray *sightings = input->roots->sightings;
    unsigned first = input->modules->image->spaces->len;
    bool isolated = isolates_tables(input->roots);

    for (size_t i = 0, next = 0; i < root_owners->len; i = next) {
        start_root(&b, all[i].visits.root);
        isolated &= !!(b.root & VT_USER_ROOT_BIT);
        while (next < root_owners->len && all[next].visits.root == b.root)
            next++;
        add_root_owners(&b, all + i, next - i);
    }
    if (isolated)
        add_kernel_twins(input->modules->image, first);
    for (unsigned i = 0; i < sightings->len; i++) {
        const struct vt_sighting *sighting = sightings->pdata[i];

        if (g_hash_table_contains(input->modules->image->roots, (void *)sighting->root))
            continue;
        for (start_root(&b, sighting->root); sighting; sighting = sighting->next)
            add_unvisited(&b, sighting);
    }
    return b.origins;
}
