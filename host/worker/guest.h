#pragma once

/* Builds the image of a live guest: code from its RAM, and names from its agent.
 *
 * While the window is open, each root that runs is looked at, and the frames of its code are noted,
 * since its process may be gone by the end. Pages themselves are read only if the flow reaches
 * them. */

#include "decoder/image/image.h"
#include "decoder/pt/sieve.h"
#include "host/worker/agent.h"
#include "host/worker/tables.h"

typedef struct vt_guest vt_guest;

/* Asks the agent what runs now. Outside the scope, it asks and reads nothing. `kallsyms` is a
 * listing for when the agent does not name the kernel, or NULL. */
struct vt_guest *vt_guest_new(struct vt_agent *agent, enum vt_scope scope, const char *kallsyms,
                              vt_read_page_fn *read, void *context);
void vt_guest_free(struct vt_guest *guest);

/* Why the kernel's names are missing, with the fix; or NULL. */
const char *vt_guest_trouble(const struct vt_guest *guest);

/* It loads pages and symbols as they are wanted. */
struct vt_image *vt_guest_image(struct vt_guest *guest);

/* The root was in use at `tsc`, a moment ago. */
void vt_guest_see_root(struct vt_guest *guest, uint64_t root, uint64_t tsc);

/* The window has closed: gives each space its process. */
void vt_guest_name_spaces(struct vt_guest *guest);

/* Loads the kernel's symbols, and returns whether they tell where it switches threads. */
bool vt_guest_load_landmarks(struct vt_guest *guest);

/* The names of the processes before the window, by pid. They stay the guest's. */
GHashTable *vt_guest_names_before(const struct vt_guest *guest);

/* Every map of every process, and the kernel's, with the modules' symbols loaded. */
GArray *vt_guest_all_maps(struct vt_guest *guest);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(vt_guest, vt_guest_free)
