#include "host/store/quota.h"

#define FAIR_ROOM_BYTES (INT64_C(64) << 20)
#define ROOT 0

/* Each entry takes the daemon's memory and its time to start, however small its round is. */
#define QUOTA_BYTES_PER_ROUND (64 << 10)
#define MIN_ROUNDS 4096

/* The requests' captures in a group that an owner may displace. */
static int64_t displaceable_bytes(const struct vt_store_group *group, int64_t owner)
{
    if (owner == ROOT)
        return group ? group->request_bytes : 0;
    return vt_store_group_owned_bytes(group, owner);
}

/* Those that `other` may displace, and `wanted` may not. */
static int64_t only_displaceable_bytes(const struct vt_store_group *group, int64_t other,
                                       const struct vt_reservation *wanted)
{
    if (wanted->kind == VT_STORE_ROUND || wanted->owner == ROOT || wanted->owner == other)
        return 0;
    return displaceable_bytes(group, other) -
           (other == ROOT ? displaceable_bytes(group, wanted->owner) : 0);
}

static int64_t staying_bytes(const struct vt_store_group *group,
                             const struct vt_reservation *wanted)
{
    if (!group)
        return 0;
    return group->size_bytes - group->round_bytes -
           (wanted->kind == VT_STORE_ROUND ? 0 : displaceable_bytes(group, wanted->owner));
}

struct reserved {
    int64_t all_bytes;
    int64_t competing_bytes; /* for the room that is free, or that `wanted` could make */
};

/* An owner's reservations are set against the captures that only this owner can displace. Those of
 * rounds take nothing from a request. */
static struct reserved sum_reserved(const struct vt_store_group *group, const GPtrArray *open,
                                    const struct vt_subject *subject,
                                    const struct vt_reservation *wanted)
{
    g_autoptr(GHashTable) by_owner = g_hash_table_new(NULL, NULL);
    struct reserved sum = {0};

    for (unsigned i = 0; i < open->len; i++) {
        const struct vt_reservation *it = open->pdata[i];

        if (subject && !vt_subject_is(it->subject, subject))
            continue;
        sum.all_bytes += it->size_bytes;
        if (it->kind == VT_STORE_ROUND && wanted->kind != VT_STORE_ROUND)
            continue;

        int64_t own_bytes = only_displaceable_bytes(group, it->owner, wanted);
        int64_t before = (intptr_t)g_hash_table_lookup(by_owner, GSIZE_TO_POINTER(it->owner));
        int64_t after = before + it->size_bytes;

        sum.competing_bytes += MAX(after, own_bytes) - MAX(before, own_bytes);
        g_hash_table_insert(by_owner, GSIZE_TO_POINTER(it->owner), GSIZE_TO_POINTER(after));
    }
    return sum;
}

/* One request must not shut out the next, so each has a share, and all together a pool. */
static int64_t room_in(const struct vt_store_index *index, const GPtrArray *open,
                       const struct vt_subject *subject, int64_t quota_bytes,
                       const struct vt_reservation *wanted)
{
    const struct vt_store_group *group = vt_store_index_group(index, subject);
    struct reserved reserved = sum_reserved(group, open, subject, wanted);
    int64_t share_bytes = quota_bytes / 2, pool_bytes = quota_bytes;

    if (!subject) {
        share_bytes = MAX(quota_bytes / 8, MIN(quota_bytes / 2, FAIR_ROOM_BYTES));
        pool_bytes = MAX(quota_bytes / 2, MIN(quota_bytes, 4 * FAIR_ROOM_BYTES));
    }
    if (wanted->kind == VT_STORE_ROUND)
        pool_bytes /= 2;

    int64_t left_bytes = quota_bytes - staying_bytes(group, wanted) - reserved.competing_bytes;

    return MIN(share_bytes, MIN(pool_bytes - reserved.all_bytes, left_bytes));
}

static bool refuse(const struct vt_reservation *wanted, bool by_vm_quota, GError **error)
{
    const char *whose = by_vm_quota ? "this VM" : "the host";

    if (wanted->owner == ROOT)
        return vt_fail(error, VT_EXIT_REFUSED,
                       "the store's quota for %s has no room beside kept captures and open "
                       "sessions.\nRemove some with 'virt-trace captures rm', or raise 'store'.",
                       whose);
    return vt_fail(error, VT_EXIT_REFUSED,
                   "the store's quota for %s has no room beside other users' captures, kept "
                   "captures and open sessions.\nAsk root or their owners to remove some with "
                   "'virt-trace captures rm', or to raise 'store'.",
                   whose);
}

int64_t vt_store_quota_room(const struct vt_store_index *index, const GPtrArray *open,
                            const struct vt_store_quotas *quotas,
                            const struct vt_reservation *wanted, GError **error)
{
    int64_t of_host = room_in(index, open, NULL, quotas->host_bytes, wanted);
    int64_t of_vm = room_in(index, open, wanted->subject, quotas->vm_bytes, wanted);

    if (MIN(of_host, of_vm) >= VT_STORE_MIN_ROOM_BYTES)
        return MIN(of_host, of_vm);
    refuse(wanted, of_vm < of_host, error);
    return 0;
}

struct eviction {
    vt_store_evict_fn *evict;
    void *context;
    GHashTable *offered;
    int64_t freed_bytes, n_rounds;
};

/* Returns whether it has gone now. */
static bool offer(struct eviction *eviction, struct vt_store_entry *entry,
                  const struct vt_caller *caller)
{
    if (entry->is_kept || !g_hash_table_add(eviction->offered, entry) ||
        !eviction->evict(eviction->context, entry, caller))
        return false;
    eviction->freed_bytes += entry->size_bytes;
    eviction->n_rounds += entry->kind == VT_STORE_ROUND;
    return true;
}

/* Offers a group's captures of one kind that `who` may displace, oldest first, until `goal_bytes`
 * have been freed in all. */
static void evict_from(struct eviction *eviction, const struct vt_store_group *group,
                       enum vt_store_kind kind, const struct vt_store_overtaker *who,
                       int64_t goal_bytes)
{
    VT_STORE_FOR_EACH (entry, group, kind) {
        if (eviction->freed_bytes >= goal_bytes || entry->serial >= who->serial)
            return;

        bool may = kind == VT_STORE_ROUND || who->owner == ROOT || who->owner == entry->owner;

        if (may)
            offer(eviction, entry, who->caller);
    }
}

static bool fit_into(struct eviction *eviction, const struct vt_store_group *group, bool is_vm,
                     const struct vt_reservation *reservation, int64_t most_bytes)
{
    const struct vt_store_overtaker self = {.owner = reservation->owner, .serial = UINT64_MAX};
    int64_t goal_bytes = (group ? group->size_bytes : 0) - most_bytes;

    evict_from(eviction, group, VT_STORE_ROUND, &self, goal_bytes);
    if (reservation->kind == VT_STORE_ROUND)
        return eviction->freed_bytes >= goal_bytes;
    evict_from(eviction, group, VT_STORE_REQUEST, &self, goal_bytes);
    for (unsigned i = 0; i < reservation->overtakers->len; i++) {
        const struct vt_store_overtaker *it =
            &g_array_index(reservation->overtakers, struct vt_store_overtaker, i);

        if (!is_vm || it->is_of_same_vm)
            evict_from(eviction, group, VT_STORE_REQUEST, it,
                       MIN(goal_bytes, eviction->freed_bytes + it->size_bytes));
    }
    return eviction->freed_bytes >= goal_bytes;
}

/* Kept rounds count too, and so leave room for fewer others. */
static void limit_rounds(struct eviction *eviction, const struct vt_store_group *host,
                         int64_t quota_bytes)
{
    int64_t excess = g_tree_nnodes(host->entries[VT_STORE_ROUND]) + 1 -
                     MAX(quota_bytes / QUOTA_BYTES_PER_ROUND, MIN_ROUNDS) - eviction->n_rounds;

    VT_STORE_FOR_EACH (entry, host, VT_STORE_ROUND) {
        if (excess <= 0)
            return;
        excess -= offer(eviction, entry, NULL);
    }
}

bool vt_store_quota_make_room(const struct vt_store_index *index,
                              const struct vt_store_quotas *quotas,
                              const struct vt_reservation *reservation, int64_t size_bytes,
                              vt_store_evict_fn *evict, void *context, GError **error)
{
    g_autoptr(GHashTable) offered = g_hash_table_new(NULL, NULL);
    struct eviction eviction = {evict, context, offered, 0, 0};

    /* The VM's come first, since what they free counts for the host too. */
    if (!fit_into(&eviction, vt_store_index_group(index, reservation->subject), true, reservation,
                  quotas->vm_bytes - size_bytes))
        return refuse(reservation, quotas->vm_bytes < quotas->host_bytes, error);
    if (!fit_into(&eviction, index->host, false, reservation, quotas->host_bytes - size_bytes))
        return refuse(reservation, false, error);
    if (reservation->kind == VT_STORE_ROUND)
        limit_rounds(&eviction, index->host, quotas->host_bytes);
    return true;
}
