#include "host/store/store.h"

#include "decoder/error.h"
#include "host/store/ages.h"
#include "host/store/change.h"
#include "host/store/files.h"
#include "host/store/recovery.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

/* Entries that leave the index in one turn of the main loop. */
#define REMOVALS_PER_TURN 128

struct vt_store {
    struct vt_store_setup setup;
    char *folder, *ages_path;
    struct vt_store_index index;
    GPtrArray *reservations;

    GThreadPool *thread;
    GQueue changes; /* the thread has the first */
    char *last_warning;
    bool is_expiring;
};

static const struct vt_value *host_value(const struct vt_store *store, enum vt_key key)
{
    return &(*store->setup.config)->host[key];
}

static struct vt_store_quotas quotas_of(const struct vt_store *store,
                                        const struct vt_subject *subject)
{
    return (struct vt_store_quotas){host_value(store, VT_KEY_STORE)->number,
                                    vt_policy_number(*store->setup.config, subject, VT_KEY_STORE)};
}

static int64_t owner_of(const struct vt_store *store, const struct vt_caller *caller)
{
    if (caller == store->setup.self)
        return VT_STORE_OWNER_POLICY;
    /* The user that the daemon runs as counts as root. */
    return caller->uid == store->setup.self->uid ? 0 : caller->uid;
}

static struct vt_store_change *change_new(vt_store_change_fn *make, struct vt_caller *caller,
                                          const char *id)
{
    struct vt_store_change *change = g_new(struct vt_store_change, 1);

    *change = (struct vt_store_change){.make = make,
                                       .caller = vt_caller_ref(caller),
                                       .id = g_strdup(id),
                                       .removed = g_ptr_array_new()};
    return change;
}

static void change_free(struct vt_store_change *change)
{
    vt_caller_unref(change->caller);
    g_ptr_array_unref(change->removed);
    g_clear_error(&change->error);
    g_clear_error(&change->warning);
    g_free(change->id);
    g_free(change->description);
    g_free(change->record);
    g_free(change->log_path);
    g_free(change);
}

/* The thread must touch neither the configuration nor the clock. */
static struct vt_store_change *prepare_first(struct vt_store *store)
{
    struct vt_store_change *change = g_queue_peek_head(&store->changes);

    change->folder = store->folder;
    change->ages_path = store->ages_path;
    change->index = &store->index;
    change->log_path = g_strdup(host_value(store, VT_KEY_AUDIT_LOG)->text);
    change->max_age_ns = host_value(store, VT_KEY_MAX_AGE)->number;
    change->now_us = g_get_monotonic_time();
    change->now = vt_wall_clock_range(store->setup.clock);
    if (change->reservation)
        change->quotas = quotas_of(store, change->reservation->subject);
    return change;
}

static void submit(struct vt_store *store, struct vt_store_change *change, vt_store_done_fn *done,
                   void *context)
{
    change->done = done;
    change->context = context;
    g_queue_push_tail(&store->changes, change);
    if (store->changes.length == 1)
        g_thread_pool_push(store->thread, prepare_first(store), NULL);
}

static void take_commit(struct vt_store *store, const struct vt_store_change *change)
{
    struct vt_reservation *reservation = change->reservation;
    const struct vt_store_entry *entry = change->entry;

    reservation->is_committing = false;
    if (!entry)
        return;
    reservation->is_stored = true;
    reservation->size_bytes = 0;
    if (entry->kind == VT_STORE_ROUND)
        return;
    for (unsigned i = 0; i < store->reservations->len; i++) {
        struct vt_reservation *other = store->reservations->pdata[i];

        if (other->kind == VT_STORE_ROUND || other->is_stored)
            continue;

        struct vt_store_overtaker overtaker = {vt_caller_ref(change->caller), reservation->owner,
                                               entry->size_bytes, entry->serial,
                                               vt_subject_is(other->subject, entry->subject)};

        g_array_append_val(other->overtakers, overtaker);
    }
    /* Rounds are too many for this, and can wait for the next expiry. */
    if (change->now.latest_s > entry->stored_unix_s)
        g_queue_push_tail(&store->changes,
                          change_new(vt_store_change_save_ages, store->setup.self, NULL));
}

static void warn(struct vt_store *store, const GError *warning)
{
    if (warning && g_strcmp0(warning->message, store->last_warning) != 0)
        store->setup.log("captures that are due for removal stay: %s", warning->message);
    g_free(store->last_warning);
    store->last_warning = warning ? g_strdup(warning->message) : NULL;
}

/* Has the index follow the first change by a step. Returns that change once it has followed all. */
static struct vt_store_change *follow_first(struct vt_store *store)
{
    struct vt_store_change *change = g_queue_peek_head(&store->changes);
    GPtrArray *removed = change->removed;

    for (int i = 0; i < REMOVALS_PER_TURN && removed->len; i++)
        vt_store_index_remove(&store->index, g_ptr_array_steal_index(removed, removed->len - 1));
    if (removed->len)
        return NULL;
    if (change->entry)
        vt_store_index_put(&store->index, change->entry);
    if (change->reservation)
        take_commit(store, change);
    if (change->make == vt_store_change_expire)
        store->is_expiring = false;
    if (change->make == vt_store_change_expire || change->warning)
        warn(store, change->warning);
    return g_queue_pop_head(&store->changes);
}

static gboolean on_made(void *pointer)
{
    struct vt_store *store = pointer;
    struct vt_store_change *change = follow_first(store);

    if (!change)
        return G_SOURCE_CONTINUE;
    if (store->changes.length)
        g_thread_pool_push(store->thread, prepare_first(store), NULL);
    if (change->done)
        change->done(change->context, change->entry, change->error);
    change_free(change);
    return G_SOURCE_REMOVE;
}

static void make(void *pointer, void *store)
{
    struct vt_store_change *change = pointer;

    change->make(change);
    g_idle_add_full(G_PRIORITY_DEFAULT, on_made, store, NULL);
}

struct vt_store *vt_store_open(const struct vt_store_setup *setup, GError **error)
{
    const char *parent = (*setup->config)->host[VT_KEY_STORE_DIR].text;
    g_autofree char *folder = g_build_filename(parent, "captures", NULL);

    if (g_mkdir_with_parents(folder, 0700)) {
        vt_decoder_fail_file(error, "write", folder, errno);
        return NULL;
    }

    g_autoptr(GPtrArray) entries = vt_store_recover(folder, setup, error);

    if (!entries)
        return NULL;

    struct vt_store *store = g_new0(struct vt_store, 1);

    store->setup = *setup;
    store->folder = g_steal_pointer(&folder);
    store->ages_path = vt_store_beside(store, VT_STORE_AGES_FILE);
    store->reservations = g_ptr_array_new();
    store->thread = g_thread_pool_new(make, store, 1, true, NULL);
    vt_store_index_init(&store->index);
    vt_store_ages_load(store->ages_path, entries);
    for (unsigned i = 0; i < entries->len; i++)
        vt_store_index_put(&store->index, entries->pdata[i]);
    return store;
}

void vt_store_close(struct vt_store *store)
{
    submit(store, change_new(vt_store_change_save_ages, store->setup.self, NULL), NULL, NULL);
    g_thread_pool_free(store->thread, false, true);
    g_idle_remove_by_data(store);
    while (store->changes.length) {
        struct vt_store_change *change = follow_first(store);

        if (!change)
            continue;
        change_free(change);
        if (store->changes.length) {
            change = prepare_first(store);
            change->make(change);
        }
    }
    vt_store_index_finish(&store->index);
    g_ptr_array_unref(store->reservations);
    g_free(store->last_warning);
    g_free(store->ages_path);
    g_free(store->folder);
    g_free(store);
}

char *vt_store_beside(const struct vt_store *store, const char *name)
{
    g_autofree char *parent = g_path_get_dirname(store->folder);

    return g_build_filename(parent, name, NULL);
}

/* Half of what is left, so that one request cannot shut out the next. */
static int64_t room_on_disk(const struct vt_store *store)
{
    struct statvfs disk = {0};

    statvfs(store->folder, &disk);

    int64_t bytes = disk.f_bavail * disk.f_frsize - host_value(store, VT_KEY_MIN_FREE)->number;

    for (unsigned i = 0; i < store->reservations->len; i++)
        bytes -= ((const struct vt_reservation *)store->reservations->pdata[i])->size_bytes;
    return bytes / 2;
}

/* Captures are not removed for the sake of a disk that something else has filled. */
bool vt_store_resize(struct vt_store *store, struct vt_reservation *reservation,
                     const struct vt_caller *owner, uint64_t wanted_bytes, GError **error)
{
    struct vt_store_quotas quotas = quotas_of(store, reservation->subject);

    g_assert(!reservation->is_committing);
    reservation->size_bytes = 0;
    if (owner)
        reservation->owner = owner_of(store, owner);
    g_array_set_size(reservation->overtakers, 0);

    int64_t on_disk = room_on_disk(store);

    if (on_disk < VT_STORE_MIN_ROOM_BYTES)
        return vt_fail(error, VT_EXIT_FAILED,
                       "the disk of %s is full, down to its min-free.\nFree some space there.",
                       store->folder);

    int64_t in_quotas =
        vt_store_quota_room(&store->index, store->reservations, &quotas, reservation, error);

    reservation->size_bytes =
        MIN(MAX(wanted_bytes, VT_STORE_MIN_ROOM_BYTES), (uint64_t)MIN(on_disk, in_quotas));
    return reservation->size_bytes;
}

void vt_store_grow(struct vt_store *store, struct vt_reservation *reservation,
                   uint64_t wanted_bytes)
{
    struct vt_store_quotas quotas = quotas_of(store, reservation->subject);
    int64_t had_bytes = reservation->size_bytes;

    reservation->size_bytes = 0;

    int64_t on_disk = room_on_disk(store);
    int64_t in_quotas =
        vt_store_quota_room(&store->index, store->reservations, &quotas, reservation, NULL);

    reservation->size_bytes = MAX(MIN((int64_t)wanted_bytes, MIN(on_disk, in_quotas)), had_bytes);
}

static void overtaker_clear(void *overtaker)
{
    vt_caller_unref(((struct vt_store_overtaker *)overtaker)->caller);
}

static void reservation_free(struct vt_reservation *reservation)
{
    g_free(reservation->subject);
    g_array_unref(reservation->overtakers);
    g_free(reservation->id);
    g_free(reservation->path);
    g_free(reservation);
}

static bool make_draft(const struct vt_store *store, struct vt_reservation *reservation,
                       GError **error)
{
    do {
        g_free(reservation->id);
        reservation->id = vt_store_new_id();
    } while (vt_store_find(store, reservation->id));

    g_autofree char *folder = vt_store_path(store->folder, reservation->id, VT_STORE_DRAFT);

    reservation->path = vt_store_path(store->folder, reservation->id, VT_STORE_DRAFT_CAPTURE);
    return !mkdir(folder, 0700) || vt_decoder_fail_file(error, "write", folder, errno);
}

struct vt_reservation *vt_store_reserve(struct vt_store *store, const struct vt_subject *subject,
                                        const struct vt_caller *owner, enum vt_store_kind kind,
                                        uint64_t wanted_bytes, GError **error)
{
    struct vt_reservation *reservation = g_new(struct vt_reservation, 1);

    *reservation = (struct vt_reservation){
        .kind = kind,
        .subject = vt_subject_copy(subject),
        .overtakers = g_array_new(false, false, sizeof(struct vt_store_overtaker))};
    g_array_set_clear_func(reservation->overtakers, overtaker_clear);
    if (!vt_store_resize(store, reservation, owner, wanted_bytes, error) ||
        !make_draft(store, reservation, error)) {
        reservation_free(reservation);
        return NULL;
    }
    g_ptr_array_add(store->reservations, reservation);
    return reservation;
}

void vt_store_release(struct vt_store *store, struct vt_reservation *reservation)
{
    g_assert(!reservation->is_committing);
    if (!reservation->is_stored)
        submit(store, change_new(vt_store_change_delete_draft, store->setup.self, reservation->id),
               NULL, NULL);
    g_ptr_array_remove(store->reservations, reservation);
    reservation_free(reservation);
}

void vt_store_commit(struct vt_store *store, struct vt_reservation *reservation,
                     struct vt_caller *owner, json_object *description, json_object *record,
                     vt_store_done_fn *done, void *context)
{
    struct vt_store_change *change = change_new(vt_store_change_commit, owner, reservation->id);

    reservation->owner = owner_of(store, owner);
    reservation->is_committing = true;
    change->reservation = reservation;
    change->description = g_strdup(description ? vt_json_string(description) : "{}");
    change->record = g_strdup(vt_json_string(record));
    submit(store, change, done, context);
}

void vt_store_keep(struct vt_store *store, const char *id, bool keep, struct vt_caller *caller,
                   vt_store_done_fn *done, void *context)
{
    struct vt_store_change *change = change_new(vt_store_change_keep, caller, id);

    change->keep = keep;
    submit(store, change, done, context);
}

void vt_store_remove(struct vt_store *store, const char *id, struct vt_caller *caller,
                     vt_store_done_fn *done, void *context)
{
    submit(store, change_new(vt_store_change_remove, caller, id), done, context);
}

void vt_store_expire(struct vt_store *store)
{
    /* They must not pile up behind a slow disk. */
    if (!store->is_expiring)
        submit(store, change_new(vt_store_change_expire, store->setup.self, NULL), NULL, NULL);
    store->is_expiring = true;
}

bool vt_store_is_busy(const struct vt_store *store)
{
    return store->changes.length;
}

const struct vt_store_entry *vt_store_find(const struct vt_store *store, const char *id)
{
    return vt_store_index_find(&store->index, id);
}

const struct vt_store_entry *vt_store_next(const struct vt_store *store,
                                           const struct vt_subject *subject,
                                           enum vt_store_kind kind, uint64_t serial)
{
    return vt_store_group_next(vt_store_index_group(&store->index, subject), kind, serial);
}

const struct vt_store_entry *vt_store_newest(const struct vt_store *store,
                                             const struct vt_subject *subject,
                                             enum vt_store_kind kind)
{
    return vt_store_group_newest(vt_store_index_group(&store->index, subject), kind);
}

GArray *vt_store_list_vms(const struct vt_store *store)
{
    GArray *vms = g_array_new(false, false, sizeof(struct vt_store_vm));
    GHashTableIter iter;
    void *value;

    for (g_hash_table_iter_init(&iter, store->index.vms);
         g_hash_table_iter_next(&iter, NULL, &value);) {
        const struct vt_store_group *group = value;
        struct vt_store_vm vm = {.size_bytes = group->size_bytes};

        for (int kind = 0; kind < VT_STORE_STRAY; kind++) {
            const struct vt_store_entry *newest = vt_store_group_newest(group, kind);

            vm.n_captures += g_tree_nnodes(group->entries[kind]);
            if (newest && (!vm.newest || newest->serial > vm.newest->serial))
                vm.newest = newest;
        }
        g_array_append_val(vms, vm);
    }
    return vms;
}

int vt_store_open_capture(const struct vt_store *store, const struct vt_store_entry *entry,
                          GError **error)
{
    if (entry->damage) {
        vt_fail(error, VT_EXIT_FAILED,
                "@%s cannot be read, since %s.\nLook at it in %s, or remove it with 'virt-trace "
                "captures rm'.",
                entry->id, entry->damage, store->folder);
        return -1;
    }

    g_autofree char *path = vt_store_path(store->folder, entry->id, VT_STORE_CAPTURE);
    int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);

    if (fd < 0)
        vt_decoder_fail_file(error, "read", path, errno);
    return fd;
}
