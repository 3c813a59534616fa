#include "host/worker/guest/modules.h"

#include "guest-agent/protocol.h"
#include "host/worker/guest/kernel-names.h"

#define MAX_MODULES 65536

void vt_modules_init(struct vt_modules *modules)
{
    modules->kernel = vt_image_add_kernel(modules->image);
    modules->by_key = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    modules->anonymous = g_hash_table_new(NULL, NULL);
}

void vt_modules_finish(struct vt_modules *modules)
{
    g_hash_table_unref(modules->by_key);
    g_hash_table_unref(modules->anonymous);
}

struct vt_map vt_modules_map(struct vt_modules *modules, const struct vt_agent_map *map,
                             const char *perf_map)
{
    static const struct vt_agent_map excess = {.anonymous = true};
    const struct vt_agent_map *file = modules->image->modules->len < MAX_MODULES ? map : &excess;
    const char *source = file == &excess ? NULL : file->anonymous ? perf_map : file->module;
    const char *path = file->anonymous && source        ? VT_JIT_MODULE
                       : file->anonymous || !file->path ? VT_ANONYMOUS_MODULE
                                                        : file->path;
    g_autofree char *key = g_strjoin(" ", source ?: "", file->build_id ?: "", path, NULL);
    struct vt_module *module = g_hash_table_lookup(modules->by_key, key);

    if (!module) {
        module = vt_image_add_module(modules->image, path, file->build_id);
        module->source = g_strdup(source);
        g_hash_table_insert(modules->by_key, g_steal_pointer(&key), module);
    }
    if (!file->anonymous)
        return (struct vt_map){map->start, map->end, map->bias, map->offset, module};
    g_hash_table_add(modules->anonymous, module);
    return (struct vt_map){map->start, map->end, 0, map->start, module};
}

void vt_modules_add_maps(struct vt_modules *modules, const struct vt_agent_process *process,
                         GArray *maps)
{
    for (unsigned i = 0; i < process->maps->len; i++) {
        struct vt_map map = vt_modules_map(
            modules, &g_array_index(process->maps, struct vt_agent_map, i), process->perf_map);

        if (!(map.start >> 63))
            g_array_append_val(maps, map);
    }
}

bool vt_modules_is_anonymous(const struct vt_modules *modules, const struct vt_module *module)
{
    return g_hash_table_contains(modules->anonymous, module);
}

/* NULL for symbols that may be others the next time. */
static char *shelf_key(const struct vt_modules *modules, const struct vt_module *module)
{
    const char *boot_id = vt_agent_facts(modules->agent)->boot_id;

    if (module == modules->kernel)
        return boot_id ? g_strconcat("kernel ", boot_id, NULL) : NULL;
    return g_str_has_prefix(module->source ?: "", VT_AGENT_LASTING_MODULE)
               ? g_strdup(module->source)
               : NULL;
}

/* Returns whether all have come. */
static bool fetch(struct vt_modules *modules, struct vt_module *module)
{
    g_autofree char *key = shelf_key(modules, module);
    g_autofree char *kept = key ? modules->shelf.get(key) : NULL;

    if (kept && *kept) {
        vt_agent_parse_symbols(kept, module);
        return true;
    }

    g_autoptr(GString) table = g_string_new(NULL);
    bool whole = module->source
                     ? vt_agent_symbols(modules->agent, module->source, table)
                     : vt_agent_kernel_symbols(modules->agent, module == modules->loaded, table);

    if (whole && key)
        modules->shelf.put(key, table);
    vt_agent_parse_symbols(table->str, module);
    return whole;
}

/* What the kernel has loaded lies above it. Those names change, and are sought only if it ran. */
static void add_loaded(struct vt_modules *modules, uint64_t start)
{
    struct vt_map map = {.start = MAX(start, (UINT64_C(1) << 63) + 1),
                         .end = UINT64_MAX,
                         .module = vt_image_add_module(modules->image, VT_KERNEL_MODULE, NULL)};

    modules->loaded = map.module;
    g_array_append_val(modules->image->shared->maps, map);
}

static void take_agents_kernel(struct vt_modules *modules)
{
    const GArray *symbols = modules->kernel->symbols;
    const struct vt_symbol *last = &g_array_index(symbols, struct vt_symbol, symbols->len - 1);

    modules->agent_names_kernel = true;
    add_loaded(modules, last->address + last->size_bytes);
}

static void load_kernel(struct vt_modules *modules)
{
    struct vt_module *kernel = modules->kernel;
    uint64_t end = 0;

    /* To list them is the agent's longest task, and an overloaded guest leaves it little time. */
    if (modules->prefers_ram && vt_agent_facts(modules->agent)->boot_id &&
        !vt_kernel_names_find(modules->tables, NULL, kernel, &end)) {
        vt_modules_take_kernel(modules, end);
        return;
    }
    if (fetch(modules, kernel) && kernel->symbols->len) {
        take_agents_kernel(modules);
        return;
    }
    g_array_set_size(kernel->symbols, 0);
    modules->trouble = vt_kernel_names_find(modules->tables, modules->kallsyms, kernel, &end);
    vt_module_sort(kernel);
    if (end)
        add_loaded(modules, end);
}

void vt_modules_take_kernel(struct vt_modules *modules, uint64_t end_gva)
{
    vt_module_sort(modules->kernel);
    add_loaded(modules, end_gva);
}

void vt_modules_recall_kernel(struct vt_modules *modules, bool has_agent)
{
    struct vt_module *kernel = modules->kernel;
    g_autofree char *key = shelf_key(modules, kernel);
    g_autofree char *kept = key ? modules->shelf.get(key) : NULL;
    uint64_t end = 0;

    if (kept && *kept)
        vt_agent_parse_symbols(kept, kernel);
    else if (!has_agent && !modules->kallsyms)
        vt_kernel_names_find(modules->tables, NULL, kernel, &end);
    if (end)
        vt_modules_take_kernel(modules, end);
    else if (kernel->symbols->len)
        take_agents_kernel(modules);
    else
        kernel->sorted = false;
}

static void load_loaded(struct vt_modules *modules)
{
    if (modules->agent_names_kernel && fetch(modules, modules->loaded))
        return;
    g_array_set_size(modules->loaded->symbols, 0);

    const char *trouble =
        vt_kernel_names_find_loaded(modules->tables, modules->kernel, modules->loaded);

    modules->trouble = modules->trouble ?: trouble;
}

bool vt_modules_forget_loaded(struct vt_modules *modules)
{
    if (modules->agent_names_kernel || !vt_agent_facts(modules->agent)->boot_id)
        return false;
    modules->agent_names_kernel = true;
    modules->loaded->sorted = false;
    g_array_set_size(modules->loaded->symbols, 0);
    return true;
}

void vt_modules_load_symbols(struct vt_modules *modules, struct vt_module *module)
{
    if (module->sorted)
        return;
    if (module == modules->kernel)
        load_kernel(modules);
    else if (module == modules->loaded)
        load_loaded(modules);
    else if (module->source)
        fetch(modules, module);
}
