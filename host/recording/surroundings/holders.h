#pragma once

/* The host's processes that had a CPU, as a capture names them. */

#include "decoder/capture/writer.h"
#include "hv/vm/vm.h"

/* The most that they hold. */
#define VT_HOLDERS_BYTES (4u << 20)

/* Told of another VM that the capture names. Its name and UUID may be NULL. */
typedef void vt_neighbour_fn(void *context, pid_t pid, const char *name, const char *uuid);

/* Of other VMs, only those are named whose pids are in `traceable_pids`, unless that is NULL. */
struct vt_holders *vt_holders_new(const struct vt_vm *vm, const GArray *traceable_pids,
                                  struct vt_writer *writer);
void vt_holders_free(struct vt_holders *holders);

/* Takes a quick look at it, once, in case it is gone by the time that it gets an id. */
void vt_holders_look_up(struct vt_holders *holders, pid_t pid);

/* Its id for the rows of `waits` and `siblings`; or -1 for a negative pid. */
int vt_holders_id(struct vt_holders *holders, pid_t pid);

/* Stores those that have an id, once all those rows are in. It is slow. Processes of one name
 * share a row, and so those rows get its id. */
void vt_holders_store(struct vt_holders *holders);

/* Calls `fn` for each other VM that has been stored with its name. */
void vt_holders_list_named(const struct vt_holders *holders, vt_neighbour_fn *fn, void *context);
