#pragma once

/* The captures that the daemon keeps. Each is ID.vtrace and its entry, ID.json; it counts as stored
 * once the entry is there. An entry is a capture's description, with "id", "uid", "size_bytes",
 * "sha256", "stored_unix_s" and "kept". */

#include "host/policy/policy.h"

struct vt_store {
    char *folder;
    GPtrArray *entries;      /* oldest first */
    GPtrArray *reservations; /* struct vt_reservation */

    /* Called before an entry goes. If it fails, the entry stays. `caller` may be NULL. */
    bool (*on_removal)(void *context, json_object *entry, const struct vt_caller *caller,
                       const char *why, GError **error);
    void *context;
};

struct vt_reservation {
    char *id;                  /* that its capture will have */
    struct vt_subject subject; /* the holder's */
    uint64_t size_bytes;
};

struct vt_store_limits {
    uint64_t all_bytes, vm_bytes, min_free_bytes;
    bool for_round; /* which displaces only other rounds */
};

struct vt_store_limits vt_store_limits_of(const struct vt_config *config,
                                          const struct vt_subject *subject, bool for_round);

/* Whether a capture is a round of background profiling. */
static inline bool vt_store_is_round(json_object *entry)
{
    return vt_json_get_number(entry, "windows");
}

/* The last two members must be set. Removes what an earlier daemon left unfinished. */
bool vt_store_open(struct vt_store *store, const char *folder, GError **error);
void vt_store_close(struct vt_store *store);

/* The path of other lasting state, which is kept next to the store's folder. */
char *vt_store_beside(const struct vt_store *store, const char *name);

/* Sets aside up to `wanted_bytes`, and removes the oldest captures that are in the way: rounds
 * first. */
struct vt_reservation *vt_store_reserve(struct vt_store *store,
                                        const struct vt_store_limits *limits,
                                        const struct vt_subject *subject,
                                        const struct vt_caller *caller, uint64_t wanted_bytes,
                                        GError **error);

/* As if it were made anew. After a failure it has no room. */
bool vt_store_resize(struct vt_store *store, const struct vt_store_limits *limits,
                     struct vt_reservation *reservation, const struct vt_caller *caller,
                     uint64_t wanted_bytes, GError **error);

/* Where its capture is to be written, in a folder that goes with the reservation. */
char *vt_store_draft_path(const struct vt_store *store, const struct vt_reservation *reservation);
void vt_store_release(struct vt_store *store, struct vt_reservation *reservation);

/* Moves the capture in, and keeps a reference to the entry. */
bool vt_store_add(struct vt_store *store, const struct vt_reservation *reservation,
                  json_object *entry, GError **error);

json_object *vt_store_find(const struct vt_store *store, const char *id);
int vt_store_open_capture(const struct vt_store *store, json_object *entry, GError **error);
bool vt_store_keep(struct vt_store *store, json_object *entry, bool keep, GError **error);
bool vt_store_remove(struct vt_store *store, json_object *entry, const struct vt_caller *caller,
                     const char *why, GError **error);

/* Removes those that were stored before then, and are not kept. */
void vt_store_expire(struct vt_store *store, int64_t before_s);
