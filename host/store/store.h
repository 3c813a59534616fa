#pragma once

/* The captures that the daemon keeps. docs/store.md has the rules.
 *
 *     reserve ──> a runner writes the draft ──> commit ──> done() ──> release
 *        └──────────────────── on a failure ──────────────────────────┘
 *
 * Call it from the main loop alone. Changes are made by the store's own thread, one at a time, and
 * each is written to the audit log if and only if it is made. */

#include "host/policy/clock.h"
#include "host/store/entry.h"

struct vt_store;

/* All of it outlasts the store. */
struct vt_store_setup {
    struct vt_config *const *config; /* where the configuration in force is */
    struct vt_wall_clock *clock;
    struct vt_caller *self; /* who asks for what policy starts, and expires captures */
    void (*log)(const char *format, ...) G_GNUC_PRINTF(1, 2); /* from any thread */
};

/* Room for one capture. Only the store changes it. */
struct vt_reservation {
    char *id;   /* that the capture will have */
    char *path; /* of the draft, in a folder that goes with the reservation */
    uint64_t size_bytes;

    /* Private. */
    enum vt_store_kind kind;
    struct vt_subject *subject;
    int64_t owner;
    GArray *overtakers; /* struct vt_store_overtaker */
    bool is_committing, is_stored;
};

/* Called once, from the main loop, and never before the call that took it has returned. It gets the
 * entry that was stored or changed, if there is one; or else an error. */
typedef void vt_store_done_fn(void *context, const struct vt_store_entry *entry,
                              const GError *error);

/* Opens store-dir, and repairs what a crash or damage has left there. */
struct vt_store *vt_store_open(const struct vt_store_setup *setup, GError **error);

/* Completes the changes that were asked for, without calling back. */
void vt_store_close(struct vt_store *store);

/* The path of other lasting state, which is kept in store-dir too. */
char *vt_store_beside(const struct vt_store *store, const char *name);

/* Sets aside up to `wanted_bytes`, or refuses. It removes nothing. */
struct vt_reservation *vt_store_reserve(struct vt_store *store, const struct vt_subject *subject,
                                        const struct vt_caller *owner, enum vt_store_kind kind,
                                        uint64_t wanted_bytes, GError **error);

/* As if it were made anew; with NULL, for the same owner. After a failure it has no room. */
bool vt_store_resize(struct vt_store *store, struct vt_reservation *reservation,
                     const struct vt_caller *owner, uint64_t wanted_bytes, GError **error);

/* Of one that is being written to: makes it as much larger as there is room for, up to that size.
 */
void vt_store_grow(struct vt_store *store, struct vt_reservation *reservation,
                   uint64_t wanted_bytes);

/* Removes the draft, if there still is one. Not between a commit and its `done`. */
void vt_store_release(struct vt_store *store, struct vt_reservation *reservation);

/* Stores the draft, and evicts what its real size needs; after a failure nothing has changed.
 * `description` becomes its entry, and `record` its audit record. Both are copied. */
void vt_store_commit(struct vt_store *store, struct vt_reservation *reservation,
                     struct vt_caller *owner, json_object *description, json_object *record,
                     vt_store_done_fn *done, void *context);

/* These two leave it to the caller to check that `caller` may. */
void vt_store_keep(struct vt_store *store, const char *id, bool keep, struct vt_caller *caller,
                   vt_store_done_fn *done, void *context);
void vt_store_remove(struct vt_store *store, const char *id, struct vt_caller *caller,
                     vt_store_done_fn *done, void *context);

/* Begins to remove what is surely older than max-age, and not kept. */
void vt_store_expire(struct vt_store *store);

/* Whether a change is yet to be completed. */
bool vt_store_is_busy(const struct vt_store *store);

/* An entry lasts until the caller returns to the main loop. `id` may be NULL. */
const struct vt_store_entry *vt_store_find(const struct vt_store *store, const char *id);

/* Of one VM, or with NULL of all: the oldest after that `serial`, which starts at 0. */
const struct vt_store_entry *vt_store_next(const struct vt_store *store,
                                           const struct vt_subject *subject,
                                           enum vt_store_kind kind, uint64_t serial);
const struct vt_store_entry *vt_store_newest(const struct vt_store *store,
                                             const struct vt_subject *subject,
                                             enum vt_store_kind kind);

struct vt_store_vm {
    const struct vt_store_entry *newest;
    uint64_t size_bytes, n_captures;
};

/* A struct vt_store_vm for each VM that has captures. The caller frees the array. */
GArray *vt_store_list_vms(const struct vt_store *store);

/* A descriptor, or -1. */
int vt_store_open_capture(const struct vt_store *store, const struct vt_store_entry *entry,
                          GError **error);
