#pragma once

/* The modules of a live guest's image, and where their symbols come from. */

#include "decoder/image/image.h"
#include "host/worker/agent.h"
#include "host/worker/guest/tables.h"

/* Texts that outlast a recording. */
struct vt_shelf {
    char *(*get)(const char *key); /* NULL or empty if there is none */
    void (*put)(const char *key, const GString *text);
};

struct vt_modules {
    struct vt_image *image;
    struct vt_agent *agent;
    struct vt_tables *tables;
    struct vt_shelf shelf;
    const char *kallsyms; /* a listing for when the agent does not name the kernel, or NULL */
    bool prefers_ram;     /* to the agent, for the kernel's names */

    const char *trouble; /* why the kernel's names are missing, with the fix */
    struct vt_module *kernel, *loaded;
    bool agent_names_kernel;
    GHashTable *by_key, *anonymous;
};

/* The first six members must be set. */
void vt_modules_init(struct vt_modules *modules);
void vt_modules_finish(struct vt_modules *modules);

/* `perf_map`, which may be NULL, is that of the map's process. */
struct vt_map vt_modules_map(struct vt_modules *modules, const struct vt_agent_map *map,
                             const char *perf_map);

/* Adds a process's maps. */
void vt_modules_add_maps(struct vt_modules *modules, const struct vt_agent_process *process,
                         GArray *maps);

bool vt_modules_is_anonymous(const struct vt_modules *modules, const struct vt_module *module);

/* Does nothing the second time. Loading the kernel's may add a map to the shared space. */
void vt_modules_load_symbols(struct vt_modules *modules, struct vt_module *module);

/* Where RAM was preferred, has the next load of `loaded` ask the agent, which also knows BPF
 * programs. Returns false, and keeps the symbols, if that would bring nothing new. */
bool vt_modules_forget_loaded(struct vt_modules *modules);

/* The caller has added the kernel's symbols. What it loads lies from `end_gva` on. */
void vt_modules_take_kernel(struct vt_modules *modules, uint64_t end_gva);

/* Loads the kernel's only if that costs the guest nothing: from the shelf, or else without an agent
 * from RAM. */
void vt_modules_recall_kernel(struct vt_modules *modules, bool has_agent);
