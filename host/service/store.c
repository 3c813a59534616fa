#include "host/service/store.h"

#include "decoder/error.h"
#include "hv/files.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <sys/statvfs.h>
#include <unistd.h>

#define MIN_RESERVATION_BYTES (1u << 20)
#define FAIR_RESERVATION_BYTES (64 << 20)
#define DRAFT_SUFFIX ".draft"

static char *path_of(const struct vt_store *store, const char *id, const char *suffix)
{
    return g_strconcat(store->folder, "/", id, suffix, NULL);
}

static const char *id_of(json_object *entry)
{
    return vt_json_get_text(entry, "id");
}

static int remove_one(const char *path, G_GNUC_UNUSED const struct stat *status,
                      G_GNUC_UNUSED int type, G_GNUC_UNUSED struct FTW *place)
{
    remove(path);
    return 0;
}

static void remove_tree(const char *path)
{
    nftw(path, remove_one, 4, FTW_DEPTH | FTW_PHYS);
}

static void entry_free(void *entry)
{
    json_object_put(entry);
}

/* A capture whose entry cannot be read is left alone, since only its entry may be damaged. */
static void load(struct vt_store *store, const char *capture)
{
    g_autofree char *id = g_path_get_basename(capture);

    *strrchr(id, '.') = '\0';

    g_autofree char *path = path_of(store, id, ".json");
    g_autoptr(json_object) entry = json_object_from_file(path);

    if (!g_strcmp0(id_of(entry), id))
        g_ptr_array_add(store->entries, g_steal_pointer(&entry));
    else if (access(path, F_OK) && errno == ENOENT)
        unlink(capture);
    else
        g_printerr("%s is damaged, so its capture is not listed\n", path);
}

bool vt_store_open(struct vt_store *store, const char *folder, GError **error)
{
    store->folder = g_build_filename(folder, "captures", NULL);
    store->entries = g_ptr_array_new_with_free_func(entry_free);
    store->reservations = g_ptr_array_new();
    if (g_mkdir_with_parents(store->folder, 0700))
        return vt_decoder_fail_file(error, "write", store->folder, errno);

    g_auto(GStrv) captures = vt_glob_in(store->folder, "*.vtrace");
    g_auto(GStrv) drafts = vt_glob_in(store->folder, "*" DRAFT_SUFFIX);
    g_auto(GStrv) halves = vt_glob_in(store->folder, "*.json.*");

    for (char **path = drafts; *path; path++)
        remove_tree(*path);
    for (char **path = halves; *path; path++)
        unlink(*path);
    for (char **path = captures; *path; path++)
        load(store, *path);
    return true;
}

char *vt_store_beside(const struct vt_store *store, const char *name)
{
    g_autofree char *parent = g_path_get_dirname(store->folder);

    return g_build_filename(parent, name, NULL);
}

void vt_store_close(struct vt_store *store)
{
    g_ptr_array_unref(store->entries);
    g_ptr_array_unref(store->reservations);
    g_free(store->folder);
}

static bool is_of(json_object *entry, const struct vt_subject *subject)
{
    struct vt_subject own = vt_subject_of_json(entry);

    return !subject || vt_subject_is(&own, subject);
}

/* What one VM, or with NULL all, has. */
struct usage {
    int64_t removable_bytes, kept_bytes, reserved_bytes;
};

static bool stays(json_object *entry, bool for_round)
{
    return vt_json_get_flag(entry, "kept") || (for_round && !vt_store_is_round(entry));
}

static struct usage usage_of(const struct vt_store *store, const struct vt_subject *subject,
                             bool for_round)
{
    struct usage usage = {0};

    for (unsigned i = 0; i < store->entries->len; i++) {
        json_object *entry = store->entries->pdata[i];

        if (is_of(entry, subject))
            *(stays(entry, for_round) ? &usage.kept_bytes : &usage.removable_bytes) +=
                vt_json_get_number(entry, "size_bytes");
    }
    for (unsigned i = 0; i < store->reservations->len; i++) {
        const struct vt_reservation *it = store->reservations->pdata[i];

        usage.reserved_bytes +=
            !subject || vt_subject_is(&it->subject, subject) ? it->size_bytes : 0;
    }
    return usage;
}

/* Requests must not empty the store, nor one of them shut out the next. */
static int64_t room_in(const struct vt_store *store, const struct vt_subject *subject,
                       int64_t quota_bytes, bool for_round)
{
    struct usage usage = usage_of(store, subject, for_round);
    int64_t share_bytes = subject
                              ? quota_bytes / 2
                              : MAX(quota_bytes / 8, MIN(quota_bytes / 2, FAIR_RESERVATION_BYTES));
    int64_t pool_bytes =
        subject ? quota_bytes
                : MAX(quota_bytes / 2, MIN(quota_bytes, 4 * (int64_t)FAIR_RESERVATION_BYTES));

    pool_bytes /= for_round ? 2 : 1;
    return MIN(share_bytes, MIN(pool_bytes, quota_bytes - usage.kept_bytes) - usage.reserved_bytes);
}

static bool evict(struct vt_store *store, const struct vt_subject *subject,
                  const struct vt_caller *caller, int64_t most_bytes, bool only_rounds,
                  GError **error)
{
    struct usage usage = usage_of(store, subject, only_rounds);
    int64_t excess = usage.removable_bytes + usage.kept_bytes + usage.reserved_bytes - most_bytes;

    for (unsigned i = 0; excess > 0 && i < store->entries->len;) {
        json_object *entry = store->entries->pdata[i];

        if (!is_of(entry, subject) || stays(entry, only_rounds)) {
            i++;
            continue;
        }
        excess -= vt_json_get_number(entry, "size_bytes");
        if (!vt_store_remove(store, entry, caller, "quota", error))
            return false;
    }
    return true;
}

static bool make_room(struct vt_store *store, const struct vt_subject *subject,
                      const struct vt_caller *caller, int64_t most_bytes, GError **error)
{
    return evict(store, subject, caller, most_bytes, true, error) &&
           evict(store, subject, caller, most_bytes, false, error);
}

struct vt_store_limits vt_store_limits_of(const struct vt_config *config,
                                          const struct vt_subject *subject, bool for_round)
{
    return (struct vt_store_limits){config->host[VT_KEY_STORE].number,
                                    vt_policy_number(config, subject, VT_KEY_STORE),
                                    config->host[VT_KEY_MIN_FREE].number, for_round};
}

static char *new_id(void)
{
    g_autoptr(GDateTime) now = g_date_time_new_now_utc();
    g_autofree char *stamp = g_date_time_format(now, "%Y%m%d-%H%M%S");

    return g_strdup_printf("%s-%06x", stamp, g_random_int() >> 8);
}

/* Returns how much, or 0. Captures are not removed for the sake of a disk that something else has
 * filled. */
static uint64_t clear_space(struct vt_store *store, const struct vt_store_limits *limits,
                            const struct vt_subject *subject, const struct vt_caller *caller,
                            uint64_t wanted_bytes, GError **error)
{
    struct statvfs disk = {0};

    statvfs(store->folder, &disk);

    int64_t on_disk = (int64_t)(disk.f_bavail * disk.f_frsize - limits->min_free_bytes) -
                      usage_of(store, NULL, false).reserved_bytes;
    int64_t for_all = room_in(store, NULL, limits->all_bytes, limits->for_round),
            for_vm = room_in(store, subject, limits->vm_bytes, limits->for_round);
    int64_t size = MIN(MIN(on_disk / 2, (int64_t)wanted_bytes), MIN(for_all, for_vm));

    if (on_disk / 2 < MIN_RESERVATION_BYTES)
        vt_fail(error, VT_EXIT_FAILED,
                "the disk of %s is full, down to its min-free.\nFree some space there.",
                store->folder);
    else if (size < MIN_RESERVATION_BYTES)
        vt_fail(error, VT_EXIT_REFUSED,
                "the store's quota for %s has no room beside kept captures and open "
                "sessions.\nRemove some with 'virt-trace captures rm', or raise 'store'.",
                for_vm < for_all ? "this VM" : "the host");
    if (size < MIN_RESERVATION_BYTES ||
        !make_room(store, subject, caller, limits->vm_bytes - size, error) ||
        !make_room(store, NULL, caller, limits->all_bytes - size, error))
        return 0;
    return size;
}

struct vt_reservation *vt_store_reserve(struct vt_store *store,
                                        const struct vt_store_limits *limits,
                                        const struct vt_subject *subject,
                                        const struct vt_caller *caller, uint64_t wanted_bytes,
                                        GError **error)
{
    uint64_t size = clear_space(store, limits, subject, caller, wanted_bytes, error);

    if (!size)
        return NULL;

    g_autofree char *id = new_id(), *folder = path_of(store, id, DRAFT_SUFFIX);

    if (mkdir(folder, 0700)) {
        vt_decoder_fail_file(error, "write", folder, errno);
        return NULL;
    }

    struct vt_reservation *reservation = g_new(struct vt_reservation, 1);

    *reservation = (struct vt_reservation){g_steal_pointer(&id), *subject, size};
    g_ptr_array_add(store->reservations, reservation);
    return reservation;
}

bool vt_store_resize(struct vt_store *store, const struct vt_store_limits *limits,
                     struct vt_reservation *reservation, const struct vt_caller *caller,
                     uint64_t wanted_bytes, GError **error)
{
    reservation->size_bytes = 0;
    reservation->size_bytes =
        clear_space(store, limits, &reservation->subject, caller, wanted_bytes, error);
    return reservation->size_bytes;
}

char *vt_store_draft_path(const struct vt_store *store, const struct vt_reservation *reservation)
{
    return path_of(store, reservation->id, DRAFT_SUFFIX "/capture");
}

void vt_store_release(struct vt_store *store, struct vt_reservation *reservation)
{
    g_autofree char *folder = path_of(store, reservation->id, DRAFT_SUFFIX);

    remove_tree(folder);
    g_ptr_array_remove(store->reservations, reservation);
    g_free(reservation->id);
    g_free(reservation);
}

static bool write_entry(const struct vt_store *store, json_object *entry, GError **error)
{
    g_autofree char *path = path_of(store, id_of(entry), ".json");
    g_autoptr(GError) failure = NULL;

    return g_file_set_contents_full(path, vt_json_string(entry), -1,
                                    G_FILE_SET_CONTENTS_CONSISTENT | G_FILE_SET_CONTENTS_DURABLE,
                                    0600, &failure) ||
           vt_fail(error, VT_EXIT_FAILED, "cannot write to the store: %s.\nFree some space there.",
                   failure->message);
}

bool vt_store_add(struct vt_store *store, const struct vt_reservation *reservation,
                  json_object *entry, GError **error)
{
    g_autofree char *draft = vt_store_draft_path(store, reservation);
    g_autofree char *path = path_of(store, reservation->id, ".vtrace");

    vt_json_text(entry, "id", reservation->id);
    vt_json_number(entry, "stored_unix_s", time(NULL));
    vt_json_bool(entry, "kept", false);
    if (rename(draft, path))
        return vt_decoder_fail_file(error, "write", path, errno);
    if (!write_entry(store, entry, error)) {
        unlink(path);
        return false;
    }
    g_ptr_array_add(store->entries, json_object_get(entry));
    return true;
}

json_object *vt_store_find(const struct vt_store *store, const char *id)
{
    for (unsigned i = 0; i < store->entries->len; i++)
        if (!g_strcmp0(id_of(store->entries->pdata[i]), id))
            return store->entries->pdata[i];
    return NULL;
}

int vt_store_open_capture(const struct vt_store *store, json_object *entry, GError **error)
{
    g_autofree char *path = path_of(store, id_of(entry), ".vtrace");
    int fd = open(path, O_RDONLY | O_CLOEXEC);

    if (fd < 0)
        vt_decoder_fail_file(error, "read", path, errno);
    return fd;
}

bool vt_store_keep(struct vt_store *store, json_object *entry, bool keep, GError **error)
{
    bool was_kept = vt_json_get_flag(entry, "kept");

    vt_json_bool(entry, "kept", keep);
    if (write_entry(store, entry, error))
        return true;
    vt_json_bool(entry, "kept", was_kept);
    return false;
}

bool vt_store_remove(struct vt_store *store, json_object *entry, const struct vt_caller *caller,
                     const char *why, GError **error)
{
    g_autofree char *path = path_of(store, id_of(entry), ".json");
    g_autofree char *capture = path_of(store, id_of(entry), ".vtrace");

    if (!store->on_removal(store->context, entry, caller, why, error))
        return false;
    if (unlink(path) && errno != ENOENT)
        return vt_decoder_fail_file(error, "write", path, errno);
    unlink(capture);
    g_ptr_array_remove(store->entries, entry);
    return true;
}

void vt_store_expire(struct vt_store *store, int64_t before_s)
{
    for (unsigned i = store->entries->len; i-- > 0;) {
        json_object *entry = store->entries->pdata[i];

        if (!vt_json_get_flag(entry, "kept") &&
            vt_json_get_number(entry, "stored_unix_s") < before_s)
            vt_store_remove(store, entry, NULL, "age", NULL);
    }
}
