#pragma once

/* The parent's side of the worker: a thread that starts it, copies it pages of this one VM and
 * chunks of its trace, and passes on the rows that it sends. A worker that dies or hangs is
 * replaced; the last try is made without the agent. */

#include "decoder/capture/writer.h"
#include "decoder/sideband/timebase.h"
#include "host/worker/link.h"
#include "hv/perf/pt-event.h"
#include "hv/sample/sample.h"
#include "hv/vm/ram.h"

struct vt_supervisor_options {
    const struct vt_vm *vm;
    struct vt_worker_job job;
    const char *only_function, *kallsyms; /* may be NULL */

    vt_row_fn *row;
    void *context;

    /* NULL to list functions. */
    struct vt_ram *ram;
    struct vt_writer *writer;

    /* Gets the pid of each worker as it starts, and 0 before it is ended. May be NULL. */
    void (*see_worker)(void *context, pid_t pid);
    void *worker_context;
    /* Whether the worker is to get no new trace for now, in the window. May be NULL. */
    bool (*is_behind)(void *worker_context);
};

typedef struct vt_supervisor vt_supervisor;

struct vt_supervisor *vt_supervisor_start(const struct vt_supervisor_options *options);

/* Ends the worker if it is still at work. What it has sent is kept. */
void vt_supervisor_free(struct vt_supervisor *sv);

/* Waits until the worker has seen the guest as it is before the window, or has failed for good.
 * Returns the function's struct vt_pt_range, which the supervisor owns; NULL if it is not yet
 * ready. */
const GArray *vt_supervisor_wait_ready(struct vt_supervisor *sv, int64_t timeout_us);

/* Once it is ready, if the job wants that. */
struct vt_kernel_root vt_supervisor_kernel_root(const struct vt_supervisor *sv);

/* From any thread, as often as a root runs. */
void vt_supervisor_see_root(struct vt_supervisor *sv, uint64_t cr3, uint64_t tsc);

/* From any thread. It is dropped if the worker is too far behind. */
void vt_supervisor_add_sample(struct vt_supervisor *sv, const struct vt_sample *sample);

/* Lets the worker decode. No more chunks may be added to the writer. `sites` is a set of the
 * kernel's addresses that are to be named, whether or not the flow has them. */
void vt_supervisor_close_window(struct vt_supervisor *sv, const struct vt_window *window,
                                GHashTable *sites);

/* How much of the guest's RAM its workers were given. */
uint64_t vt_supervisor_ram_bytes(const struct vt_supervisor *sv);

/* Polls readable when all is done. */
int vt_supervisor_fd(const struct vt_supervisor *sv);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(vt_supervisor, vt_supervisor_free)
