#include "host/worker/guest.h"

#include "decoder/flow/block.h"
#include "host/worker/kernel-names.h"

#include <string.h>

/* Tables read and pages noted: in one look at a process, and in all. */
#define WALK_BUDGET 32768
#define TOTAL_BUDGET (16u << 20)
#define MAX_SPACES 65536

/* What we know of a space, as its `source`. */
struct sighting {
    struct vt_space *space;
    uint64_t root[VT_PAGE_ENTRIES];
    GHashTable *frames; /* of code, by gva */
    unsigned times_seen;
    bool live; /* after the window */
    const struct vt_agent_process *process;
};

struct vt_guest {
    struct vt_agent *agent;
    enum vt_scope scope;
    struct vt_image *image;
    struct vt_tables tables;
    uint64_t budget;
    GPtrArray *before, *after; /* processes */
    GPtrArray *sightings;
    GHashTable *latest;  /* sightings, by root */
    GHashTable *modules; /* by path and key */
    struct vt_module *kernel;
    const char *kallsyms, *trouble;
};

static void sighting_free(void *pointer)
{
    struct sighting *sighting = pointer;

    g_hash_table_unref(sighting->frames);
    g_free(sighting);
}

static size_t read_from_file(struct vt_guest *guest, const struct vt_space *space, uint64_t gva,
                             uint8_t *page)
{
    const struct vt_map *map = vt_space_find_map(space, gva);

    return map && map->module->source ? vt_agent_code(guest->agent, map->module->source,
                                                      gva - map->start + map->offset, page)
                                      : 0;
}

static size_t read_frame(struct vt_guest *guest, uint64_t gpa, uint8_t *page)
{
    return guest->tables.read(guest->tables.context, gpa, page) ? VT_PAGE_BYTES : 0;
}

/* A noted frame comes last, since it may have been freed with its process. */
static size_t read_user_page(struct vt_guest *guest, const struct vt_space *space, uint64_t gva,
                             uint8_t *page)
{
    const struct sighting *sighting = space->source;
    void *noted;
    uint64_t gpa;
    size_t size = 0;

    if (sighting->live &&
        vt_paging_translate(&guest->tables.paging, sighting->root, gva, true, &gpa))
        size = read_frame(guest, gpa, page);
    if (!size)
        size = read_from_file(guest, space, gva, page);
    if (!size && g_hash_table_lookup_extended(sighting->frames, (void *)gva, NULL, &noted))
        size = read_frame(guest, (uintptr_t)noted, page);
    return size;
}

static void load_page(void *context, struct vt_space *space, uint64_t gva)
{
    struct vt_guest *guest = context;
    uint8_t page[VT_PAGE_BYTES];
    uint64_t gpa;

    if (!vt_scope_holds(guest->scope, gva))
        return;
    if (space->source)
        vt_space_add_code(space, gva, page, read_user_page(guest, space, gva, page));
    else if (vt_tables_find_kernel_page(&guest->tables, gva, true, &gpa))
        vt_space_add_code(space, gva, page, read_frame(guest, gpa, page));
}

static void load_symbols(void *context, struct vt_module *module)
{
    struct vt_guest *guest = context;

    if (module->sorted || (!module->source && module != guest->kernel))
        return;
    if (vt_agent_symbols(guest->agent, module->source, module) || module != guest->kernel)
        return;

    g_array_set_size(module->symbols, 0);
    guest->trouble = vt_kernel_names_find(&guest->tables, guest->kallsyms, module);
    vt_module_sort(module);
}

const char *vt_guest_trouble(const struct vt_guest *guest)
{
    return guest->trouble;
}

static GPtrArray *list_processes(struct vt_guest *guest)
{
    return guest->scope == VT_SCOPE_KERNEL ? g_ptr_array_new() : vt_agent_processes(guest->agent);
}

struct vt_guest *vt_guest_new(struct vt_agent *agent, enum vt_scope scope, const char *kallsyms,
                              vt_read_page_fn *read, void *context)
{
    struct vt_guest *guest = g_new0(struct vt_guest, 1);

    guest->agent = agent;
    guest->scope = scope;
    guest->kallsyms = kallsyms;
    guest->budget = TOTAL_BUDGET;
    guest->image = vt_image_new();
    guest->image->loader = (struct vt_image_loader){load_page, load_symbols, guest};
    guest->kernel = vt_image_add_kernel(guest->image);
    guest->sightings = g_ptr_array_new_with_free_func(sighting_free);
    guest->latest = g_hash_table_new(NULL, NULL);
    guest->modules = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    guest->before = list_processes(guest);
    vt_tables_init(&guest->tables, vt_agent_paging_levels(agent), read, context);
    return guest;
}

void vt_guest_free(struct vt_guest *guest)
{
    vt_tables_finish(&guest->tables);
    vt_image_free(guest->image);
    g_ptr_array_unref(guest->before);
    g_clear_pointer(&guest->after, g_ptr_array_unref);
    g_ptr_array_unref(guest->sightings);
    g_hash_table_unref(guest->latest);
    g_hash_table_unref(guest->modules);
    g_free(guest);
}

struct vt_image *vt_guest_image(struct vt_guest *guest)
{
    return guest->image;
}

bool vt_guest_load_landmarks(struct vt_guest *guest)
{
    load_symbols(guest, guest->kernel);
    return vt_landmarks_find(guest->image).switch_ip;
}

GHashTable *vt_guest_names_before(const struct vt_guest *guest)
{
    GHashTable *names = g_hash_table_new(NULL, NULL);

    for (unsigned i = 0; i < guest->before->len; i++) {
        const struct vt_agent_process *process = guest->before->pdata[i];

        g_hash_table_insert(names, GINT_TO_POINTER(process->pid), process->name);
    }
    return names;
}

/* Pages migrate, so most of the anchors will do; but they must fit one process only. */
static const struct vt_agent_process *match(struct vt_guest *guest, const uint64_t *root,
                                            GPtrArray *processes)
{
    const struct vt_agent_process *found = NULL;

    for (unsigned i = 0; i < processes->len; i++) {
        const struct vt_agent_process *process = processes->pdata[i];
        const struct vt_agent_anchor *anchors = (const void *)process->anchors->data;
        unsigned agreeing = 0;
        uint64_t gpa;

        for (unsigned j = 0; j < process->anchors->len; j++)
            agreeing +=
                vt_paging_translate(&guest->tables.paging, root, anchors[j].gva, false, &gpa) &&
                gpa == anchors[j].gpa;
        if (2 * agreeing <= process->anchors->len)
            continue;
        /* After vfork, two processes share one space, and the elder comes first. */
        if (found && memcmp(found->anchors->data, anchors, sizeof *anchors) != 0)
            return NULL;
        found = found ?: process;
    }
    return found;
}

static bool note_frame(void *context, uint64_t gva, uint64_t gpa)
{
    g_hash_table_insert(context, (void *)gva, (void *)gpa);
    return true;
}

/* Where the agent has told us the maps, the tables of a large heap need not be read. */
static void note_frames(struct vt_guest *guest, struct sighting *sighting)
{
    const struct vt_paging *paging = &guest->tables.paging;
    const GArray *maps =
        sighting->process && sighting->process->maps->len ? sighting->process->maps : NULL;
    uint64_t granted = MIN(guest->budget, WALK_BUDGET), left = granted;
    uint64_t last = vt_paging_last_user_gva(paging);

    if (!maps)
        vt_paging_visit_code(paging, sighting->root, 0, last, &left, note_frame, sighting->frames);
    for (unsigned i = 0; maps && i < maps->len; i++) {
        const struct vt_agent_map *map = &g_array_index(maps, struct vt_agent_map, i);

        vt_paging_visit_code(paging, sighting->root, map->start, MIN(map->end - 1, last), &left,
                             note_frame, sighting->frames);
    }
    guest->budget -= granted - left;
}

static struct sighting *add_sighting(struct vt_guest *guest, uint64_t root, uint64_t tsc,
                                     const uint64_t *table)
{
    struct sighting *sighting = g_new0(struct sighting, 1);

    sighting->space = vt_image_add_space(guest->image, root, tsc);
    sighting->space->has_code = true;
    sighting->space->source = sighting;
    sighting->frames = g_hash_table_new(NULL, NULL);
    sighting->process = match(guest, table, guest->before);
    g_ptr_array_add(guest->sightings, sighting);
    g_hash_table_insert(guest->latest, (void *)root, sighting);
    return sighting;
}

void vt_guest_see_root(struct vt_guest *guest, uint64_t root, uint64_t tsc)
{
    vt_tables_refresh(&guest->tables);

    const uint64_t *table = vt_tables_read_root(&guest->tables, root);
    struct sighting *sighting = g_hash_table_lookup(guest->latest, (void *)root);

    /* A root with no lower half is the kernel's own, or a dead process's. */
    if (!table || guest->scope == VT_SCOPE_KERNEL || !vt_tables_same_space(table, table))
        return;
    if (!sighting || !vt_tables_same_space(sighting->root, table)) {
        if (guest->sightings->len == MAX_SPACES)
            return;
        sighting = add_sighting(guest, root, tsc, table);
    }
    memcpy(sighting->root, table, sizeof sighting->root);
    /* A young process maps new code quickly, and an old one seldom. */
    sighting->times_seen++;
    if (!(sighting->times_seen & (sighting->times_seen - 1)))
        note_frames(guest, sighting);
}

static struct vt_map to_map(struct vt_guest *guest, const struct vt_agent_map *map)
{
    const char *path = map->path ?: "[anonymous]";
    g_autofree char *key = g_strconcat(map->module ?: "", " ", path, NULL);
    struct vt_module *module = g_hash_table_lookup(guest->modules, key);

    if (!module) {
        module = vt_image_add_module(guest->image, path, map->build_id);
        module->source = g_strdup(map->module);
        g_hash_table_insert(guest->modules, g_steal_pointer(&key), module);
    }
    return (struct vt_map){map->start, map->end, map->bias, map->offset, module};
}

static void add_maps(struct vt_guest *guest, const struct vt_agent_process *process, GArray *maps)
{
    for (unsigned i = 0; i < process->maps->len; i++) {
        struct vt_map map = to_map(guest, &g_array_index(process->maps, struct vt_agent_map, i));

        if (!(map.start >> 63))
            g_array_append_val(maps, map);
    }
}

static void look_again(struct vt_guest *guest, struct sighting *sighting)
{
    const uint64_t *table = vt_tables_read_root(&guest->tables, sighting->space->root);

    sighting->live = table && vt_tables_same_space(sighting->root, table) &&
                     sighting == g_hash_table_lookup(guest->latest, (void *)sighting->space->root);
    if (sighting->live) {
        memcpy(sighting->root, table, sizeof sighting->root);
        note_frames(guest, sighting);
    }
}

void vt_guest_name_spaces(struct vt_guest *guest)
{
    g_autoptr(GHashTable) holders = g_hash_table_new(NULL, NULL);
    GPtrArray *sightings = guest->sightings;

    vt_tables_refresh(&guest->tables);
    for (unsigned i = 0; i < sightings->len; i++)
        look_again(guest, sightings->pdata[i]);

    guest->after = list_processes(guest);
    vt_tables_refresh(&guest->tables);
    for (unsigned i = 0; i < sightings->len; i++) {
        struct sighting *sighting = sightings->pdata[i];
        const struct vt_agent_process *now =
            sighting->live ? match(guest, sighting->root, guest->after) : NULL;

        if (now) {
            sighting->process = now;
            sighting->space->pid = now->pid;
            g_hash_table_insert(holders, (void *)now->pid, sighting);
        }
    }
    for (unsigned i = 0; i < sightings->len; i++) {
        struct sighting *sighting = sightings->pdata[i];
        const struct vt_agent_process *process = sighting->process;

        if (!process)
            continue;

        const struct sighting *holder = g_hash_table_lookup(holders, (void *)process->pid);

        /* A forked child has its parent's old anchors, and its program, but not its pid. */
        if (sighting->space->pid < 0 &&
            (!holder || vt_tables_same_space(holder->root, sighting->root))) {
            sighting->space->pid = process->pid;
            g_hash_table_insert(holders, (void *)process->pid, sighting);
        }
        sighting->space->name = g_strdup(process->name);
        add_maps(guest, process, sighting->space->maps);
    }
}

GArray *vt_guest_all_maps(struct vt_guest *guest)
{
    GArray *maps = g_array_new(false, false, sizeof(struct vt_map));

    if (guest->scope != VT_SCOPE_USER)
        g_array_append_vals(maps, guest->image->shared->maps->data, 1);
    for (unsigned i = 0; i < guest->before->len; i++)
        add_maps(guest, guest->before->pdata[i], maps);
    for (unsigned i = 0; i < maps->len; i++)
        load_symbols(guest, g_array_index(maps, struct vt_map, i).module);
    return maps;
}
