#pragma once

/* Turns a window's raw samples into stacks, each with its process and thread. Nothing but the
 * addresses of code comes out. The functions come in the order in which a recording calls them. */

#include "host/worker/guest/guest.h"

typedef struct vt_stacks vt_stacks;

struct vt_stacks *vt_stacks_new(struct vt_guest *guest, const struct vt_worker_job *job);
void vt_stacks_free(struct vt_stacks *stacks);

/* In the place of vt_guest_see_root(). */
void vt_stacks_see_root(struct vt_stacks *stacks, uint64_t root, uint64_t tsc);

/* Each struct vt_sample is followed by its stacks, and then by the next. */
void vt_stacks_add(struct vt_stacks *stacks, const uint8_t *bytes, size_t size_bytes);

/* After vt_guest_end_window(): settles the guest, and gives all rows, warnings included. `sites`
 * are more of the kernel's addresses to name. */
void vt_stacks_store(struct vt_stacks *stacks, const uint64_t *sites, size_t n_sites, vt_row_fn *fn,
                     void *context);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(vt_stacks, vt_stacks_free)
