#pragma once

/* Works out what a program had mapped at each time: from its parent's maps or a description of it,
 * and the mappings in the log. */

#include "host/worker/guest/census.h"
#include "host/worker/guest/log.h"
#include "host/worker/guest/modules.h"

/* A new one begins only where code may have taken the place of other code. */
struct vt_layout {
    int64_t begin_ns;
    GArray *maps; /* struct vt_map; NULL if it is unknown, as are all that follow */
};

typedef struct vt_layouts vt_layouts;

/* The log must be dated. The window opened at `since_ns`. */
struct vt_layouts *vt_layouts_new(const struct vt_log *log, const struct vt_census *census,
                                  struct vt_modules *modules, int64_t since_ns);
void vt_layouts_free(struct vt_layouts *layouts);

/* The program that a description is of; NULL if the log cannot tell. */
const struct vt_program *vt_layouts_program_of(const struct vt_layouts *layouts,
                                               const struct vt_agent_process *process);

/* The last description of a program; or NULL. */
const struct vt_agent_process *vt_layouts_description(const struct vt_layouts *layouts,
                                                      const struct vt_program *program);

/* Its struct vt_layout in order, at least one. They stay the property of `layouts`. */
const GArray *vt_layouts_of(struct vt_layouts *layouts, const struct vt_program *program);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(vt_layouts, vt_layouts_free)
