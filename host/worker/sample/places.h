#pragma once

/* What a live guest has at the addresses of its stacks: tables and code for the unwinder, and names
 * for the capture. */

#include "decoder/unwind/unwinder.h"
#include "host/worker/guest/modules.h"

typedef struct vt_places vt_places;

/* The guest has settled. */
struct vt_places *vt_places_new(struct vt_modules *modules, vt_row_fn *fn, void *context);
void vt_places_free(struct vt_places *places);

/* Its spaces are struct vt_space. */
struct vt_unwind_source vt_places_source(struct vt_places *places);

/* The name of the kernel's function at an address; or an empty string. */
const char *vt_places_kernel_function(struct vt_places *places, uint64_t gva);

/* Where the function begins that has an address, if that gets the same name; otherwise the address.
 */
uint64_t vt_places_function_start(struct vt_places *places, struct vt_space *space, uint64_t gva);

/* Stores that an address lies on a loop that only waits, if it does. */
void vt_places_store_spin(struct vt_places *places, struct vt_space *space, uint64_t gva);

/* Gives the rows that name an address, if they are new. `space` may be NULL. */
void vt_places_store(struct vt_places *places, struct vt_space *space, uint64_t gva);

/* After the last of those: gives the rows of their maps, and the names that are still missing. */
void vt_places_store_rest(struct vt_places *places);

/* Says what is missing, with the fix; or NULL. */
const char *vt_places_trouble(const struct vt_places *places);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(vt_places, vt_places_free)
