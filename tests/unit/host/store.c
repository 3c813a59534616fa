#include "host/store/store.h"
#include "host/store/describer.h"
#include "host/store/quota.h"
#include "hv/files.h"
#include "tests/unit/support/fixtures.h"
#include "tests/unit/unit.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#define MIB (INT64_C(1) << 20)
#define DAY_S (INT64_C(24) * 3600)

enum {
    ROOT,
    ALICE,
    BOB,
    POLICY,
    N_OWNERS
};

static struct vt_caller *owners[N_OWNERS];
static struct vt_config *config;
static struct vt_wall_clock *store_clock;
static struct vt_store *store;
static char *folder; /* store-dir, which has the log too */

/* These take the place of the C library's. Before each step of the store, they can copy its folder
 * as a crash would leave it. */
static bool takes_copies;
static int n_copies, failing_rename;
static time_t clock_error_s;

static void copy_folder(void)
{
    if (!takes_copies)
        return;

    g_autofree char *command = g_strdup_printf("cp -a %s %s-%d", folder, folder, n_copies++);

    g_spawn_command_line_sync(command, NULL, NULL, NULL, NULL);
}

int rename(const char *old, const char *new)
{
    copy_folder();
    if (failing_rename && !access(old, F_OK) && !--failing_rename) {
        errno = EIO;
        return -1;
    }
    return renameat(AT_FDCWD, old, AT_FDCWD, new);
}

int unlink(const char *name)
{
    copy_folder();
    return unlinkat(AT_FDCWD, name, 0);
}

int fsync(G_GNUC_UNUSED int fd)
{
    copy_folder();
    return 0;
}

int fdatasync(int fildes)
{
    return fsync(fildes);
}

time_t time(time_t *timer)
{
    time_t now = g_get_real_time() / G_USEC_PER_SEC + clock_error_s;

    if (timer)
        *timer = now;
    return now;
}

/* No test here loses an entry. If one did, its describer would be this program. */
__attribute__((constructor)) static void refuse_to_describe(void)
{
    if (g_str_equal(program_invocation_name, VT_DESCRIBER_NAME))
        _exit(1);
}

static void G_GNUC_PRINTF(1, 2) ignore(G_GNUC_UNUSED const char *format, ...)
{
}

static void configure(const char *settings)
{
    g_autofree char *path = g_build_filename(fixture_root, "conf", NULL);
    g_autofree char *text = g_strdup_printf(
        "[host]\nstore-dir = %s\naudit-log = %s/log\nmin-free = 0\n%s\n", folder, folder, settings);

    fixture_put("conf", text);
    g_clear_pointer(&config, vt_config_free);
    config = vt_config_read(path, NULL);
    ck_assert_ptr_nonnull(config);
}

static void open_store(const char *name, const char *settings)
{
    g_autoptr(GArray) gids = g_array_new(false, false, sizeof(gid_t));

    fixture_put("conf", "");
    folder = g_build_filename(fixture_root, name, NULL);
    for (int i = 0; i < N_OWNERS; i++)
        owners[i] = vt_caller_recall(i % POLICY, i == POLICY ? VT_DAEMON_USER : "user", NULL, gids);
    configure(settings);
    store_clock = vt_wall_clock_new(folder);
    store =
        vt_store_open(&(struct vt_store_setup){&config, store_clock, owners[POLICY], ignore}, NULL);
    ck_assert_ptr_nonnull(store);
}

static void close_store(void)
{
    vt_store_close(store);
    vt_wall_clock_free(store_clock);
    g_clear_pointer(&config, vt_config_free);
    g_free(folder);
    for (int i = 0; i < N_OWNERS; i++)
        vt_caller_unref(owners[i]);
}

static void settle(void)
{
    while (vt_store_is_busy(store))
        g_main_context_iteration(NULL, true);
}

static void note_outcome(void *succeeded, G_GNUC_UNUSED const struct vt_store_entry *entry,
                         const GError *error)
{
    *(bool *)succeeded = !error;
}

/* A name in lower case is a round's. */
static struct vt_reservation *reserve(const char *vm, int owner, uint64_t size_bytes)
{
    return vt_store_reserve(store, &(struct vt_subject){.name = vm}, owners[owner],
                            g_ascii_islower(*vm) ? VT_STORE_ROUND : VT_STORE_REQUEST, size_bytes,
                            NULL);
}

static void release(struct vt_reservation *room)
{
    vt_store_release(store, room);
    settle();
}

/* Also releases it. */
static bool commit(struct vt_reservation *room, int owner, uint64_t size_bytes)
{
    g_autoptr(json_object) description = json_object_new_object();
    g_autoptr(json_object) record = json_object_new_object();
    g_autofree char *sum = g_strnfill(64, 'a');
    bool succeeded = false;

    vt_json_text(description, "scope", "host");
    vt_json_text(description, "sha256", sum);
    vt_json_text(description, "user", owners[owner]->user);
    vt_json_text(description, "reason", "on-start");
    vt_json_number_if(description, "windows", room->kind == VT_STORE_ROUND, 30);
    close(creat(room->path, 0600));
    ck_assert(!truncate(room->path, size_bytes));
    vt_store_commit(store, room, owners[owner], description, record, note_outcome, &succeeded);
    settle();
    release(room);
    return succeeded;
}

static bool add(const char *vm, int owner, uint64_t size_bytes)
{
    struct vt_reservation *room = reserve(vm, owner, size_bytes);

    if (room && room->size_bytes >= size_bytes)
        return commit(room, owner, size_bytes);
    if (room)
        release(room);
    return false;
}

static const char *id_of(const char *vm)
{
    return vt_store_newest(store, &(struct vt_subject){.name = vm}, VT_STORE_REQUEST)->id;
}

static bool keep(const char *id, bool is_kept)
{
    bool succeeded = false;

    vt_store_keep(store, id, is_kept, owners[ROOT], note_outcome, &succeeded);
    settle();
    return succeeded;
}

static bool remove_capture(const char *id)
{
    bool succeeded = false;

    vt_store_remove(store, id, owners[ROOT], note_outcome, &succeeded);
    settle();
    return succeeded;
}

static void expire(void)
{
    vt_store_expire(store);
    settle();
}

/* Requests and rounds, oldest first. */
static GPtrArray *list_entries(void)
{
    GPtrArray *entries = g_ptr_array_new();

    for (uint64_t serial = 0;;) {
        const struct vt_store_entry *next = vt_store_next(store, NULL, VT_STORE_REQUEST, serial);
        const struct vt_store_entry *round = vt_store_next(store, NULL, VT_STORE_ROUND, serial);

        if (round && (!next || round->serial < next->serial))
            next = round;
        if (!next)
            return entries;
        g_ptr_array_add(entries, (void *)next);
        serial = next->serial;
    }
}

static void assert_stored(const char *expected)
{
    g_autoptr(GPtrArray) entries = list_entries();
    g_autoptr(GString) names = g_string_new(NULL);

    for (unsigned i = 0; i < entries->len; i++)
        g_string_append(names, ((struct vt_store_entry *)entries->pdata[i])->subject->name);
    ck_assert_str_eq(names->str, expected);
}

/* Replays the log. What it leaves must be listed, and the folder must have that and no more. */
static void assert_log_tells_all(void)
{
    g_autoptr(GHashTable) kept = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    g_autofree char *log = vt_read_text("%s/log", folder);
    g_auto(GStrv) lines = g_strsplit(log ?: "", "\n", -1);
    g_auto(GStrv) files = vt_glob("%s/captures/*", folder);
    g_autoptr(GPtrArray) entries = list_entries();

    for (char **line = lines; *line; line++) {
        g_autoptr(json_object) record = vt_json_parse(*line, 0);
        const char *event = vt_json_get_text(record, "event");
        const char *id = vt_json_get_text(record, "capture");

        if (!g_strcmp0(event, "capture"))
            ck_assert(g_hash_table_insert(kept, g_strdup(id), NULL));
        else if (!g_strcmp0(event, "deletion"))
            ck_assert(g_hash_table_remove(kept, id));
        else if (event)
            g_hash_table_insert(
                kept, g_strdup(id),
                GINT_TO_POINTER(!g_strcmp0(vt_json_get_text(record, "operation"), "keep")));
    }
    ck_assert_uint_eq(entries->len, g_hash_table_size(kept));
    ck_assert_uint_eq(g_strv_length(files), 2UL * entries->len);
    for (unsigned i = 0; i < entries->len; i++) {
        const struct vt_store_entry *entry = entries->pdata[i];

        ck_assert(!entry->damage && g_hash_table_contains(kept, entry->id));
        ck_assert_int_eq(entry->is_kept, GPOINTER_TO_INT(g_hash_table_lookup(kept, entry->id)));
    }
}

static void finish(void)
{
    assert_log_tells_all();
    close_store();
    fixture_remove();
}

START_TEST(rounds_go_first_and_displace_no_request)
{
    static const char *const steps[][2] = {{"A", "A"},   {"b", "Ab"},  {"c", "Abc"}, {"d", "Acd"},
                                           {"E", "AdE"}, {"F", "AEF"}, {"g", "AEF"}, {"H", "EFH"}};

    open_store("store", "store = 10M");
    for (size_t i = 0; i < G_N_ELEMENTS(steps); i++) {
        add(steps[i][0], g_ascii_islower(*steps[i][0]) ? POLICY : ROOT, 3 * MIB);
        assert_stored(steps[i][1]);
    }
    finish();
}
END_TEST

static bool note_eviction(void *ids, struct vt_store_entry *entry,
                          G_GNUC_UNUSED const struct vt_caller *caller)
{
    g_string_append_printf(ids, "%s ", entry->id);
    return true;
}

/* They take a twentieth of the quota, and the oldest is kept. */
START_TEST(small_rounds_are_limited_in_number)
{
    g_autoptr(GString) evicted = g_string_new(NULL);
    struct vt_subject vm = {.name = "a"};
    struct vt_store_quotas quotas = {.host_bytes = 5000 << 16, .vm_bytes = 5000 << 16};
    struct vt_store_index index;

    vt_store_index_init(&index);
    for (int i = 0; i < 5001; i++) {
        g_autofree char *text =
            g_strdup_printf("{'id': '%d', 'vm': 'a', 'windows': 1, 'size_bytes': 3000, 'kept': %s}",
                            i, i ? "false" : "true");
        g_autoptr(json_object) object = json_tokener_parse(text);

        vt_store_index_put(&index, vt_store_entry_new(object));
    }
    ck_assert(vt_store_quota_make_room(
        &index, &quotas, &(struct vt_reservation){.subject = &vm, .kind = VT_STORE_ROUND}, 3000,
        note_eviction, evicted, NULL));
    ck_assert_str_eq(evicted->str, "1 2 ");
    vt_store_index_finish(&index);
}
END_TEST

START_TEST(only_what_is_stored_evicts_and_by_its_real_size)
{
    open_store("store", "store = 8M");
    for (char vm[] = "A"; *vm <= 'H'; ++*vm)
        ck_assert(add(vm, ROOT, MIB));

    struct vt_reservation *failing = reserve("X", ROOT, 100 * MIB);

    ck_assert_uint_eq(failing->size_bytes, 4 * MIB);
    ck_assert(commit(reserve("I", ROOT, 100 * MIB), ROOT, 1));
    release(failing);
    assert_stored("BCDEFGHI");
    ck_assert(commit(reserve("J", ROOT, 100 * MIB), ROOT, MIB - 1));
    assert_stored("BCDEFGHIJ");

    /* A lower quota waits for a capture too. */
    configure("store = 4M");
    expire();
    assert_stored("BCDEFGHIJ");
    ck_assert(add("K", ROOT, MIB));
    assert_stored("GHIJK");
    finish();
}
END_TEST

START_TEST(an_owner_displaces_rounds_and_its_own)
{
    open_store("store", "store = 8M");
    ck_assert(add("R", ROOT, 2 * MIB) && add("A", ALICE, 2 * MIB) && add("P", POLICY, 2 * MIB) &&
              add("x", POLICY, 2 * MIB));
    ck_assert(add("B", ALICE, 2 * MIB));
    assert_stored("RAPB");
    ck_assert_ptr_null(reserve("Y", BOB, MIB));
    ck_assert(add("C", ALICE, 2 * MIB) && add("Q", POLICY, 2 * MIB));
    assert_stored("RBCQ");

    /* The quota falls during the window, and what is left is not the owner's to take. */
    struct vt_reservation *room = reserve("D", ALICE, 2 * MIB);

    configure("store = 5M");
    ck_assert(!commit(room, ALICE, 2 * MIB));
    assert_stored("RBCQ");
    finish();
}
END_TEST

START_TEST(free_room_that_was_promised_is_given_back_only_if_needed)
{
    open_store("store", "store = 8M");
    ck_assert(add("A", BOB, 3 * MIB) && add("B", BOB, 3 * MIB));

    struct vt_reservation *room = reserve("X", ALICE, 2 * MIB);

    ck_assert(add("C", BOB, 2 * MIB));
    assert_stored("ABC");
    if (_i)
        ck_assert(commit(room, ALICE, 2 * MIB));
    else
        release(room);
    assert_stored(_i ? "BCX" : "ABC");
    finish();
}
END_TEST

static int64_t sum_bytes(const char *vm, int64_t owner)
{
    g_autoptr(GPtrArray) entries = list_entries();
    int64_t bytes = 0;

    for (unsigned i = 0; i < entries->len; i++) {
        const struct vt_store_entry *entry = entries->pdata[i];

        if (vm ? g_str_equal(vm, entry->subject->name)
               : owner == N_OWNERS || (entry->kind == VT_STORE_REQUEST && entry->owner == owner))
            bytes += entry->size_bytes;
    }
    return bytes;
}

START_TEST(in_any_order_the_quotas_hold_and_promised_room_is_there)
{
    static const char *const vms[] = {"A", "B", "C", "r"};
    g_autoptr(GRand) chance = g_rand_new_with_seed(_i);
    struct vt_reservation *rooms[N_OWNERS] = {0};
    const char *targets[N_OWNERS];
    int n_stored = 0;

    open_store("store", "store = 40M\n[vm A]\nstore = 12M");
    for (int step = 0; step < 400; step++) {
        int owner = g_rand_int_range(chance, step < 100 ? ROOT : ALICE, N_OWNERS);
        int64_t roots_bytes = sum_bytes(NULL, ROOT), all_bytes = sum_bytes(NULL, N_OWNERS);
        struct vt_reservation *room = g_steal_pointer(&rooms[owner]);

        if (!room) {
            targets[owner] = vms[g_rand_int_range(chance, 0, owner == POLICY ? 4 : 3)];
            rooms[owner] = reserve(targets[owner], owner, g_rand_int_range(chance, 1, 8 * MIB));
            ck_assert_int_eq(sum_bytes(NULL, N_OWNERS), all_bytes);
        } else if (!g_rand_int_range(chance, 0, 4)) {
            release(room);
            ck_assert_int_eq(sum_bytes(NULL, N_OWNERS), all_bytes);
        } else {
            bool is_stored = commit(room, owner, g_rand_int_range(chance, 1, room->size_bytes + 1));

            ck_assert_msg(is_stored || *targets[owner] == 'r', "step %d", step);
            n_stored += is_stored;
        }
        ck_assert(sum_bytes(NULL, N_OWNERS) <= 40 * MIB && sum_bytes("A", 0) <= 12 * MIB);
        if (step > 200)
            ck_assert_int_eq(sum_bytes(NULL, ROOT), roots_bytes);
    }
    for (int owner = 0; owner < N_OWNERS; owner++)
        if (rooms[owner])
            release(rooms[owner]);
    ck_assert_int_gt(n_stored, 40);
    finish();
}
END_TEST

static void fill(void)
{
    open_store("store", "store = 4M");
    for (char vm[] = "A"; *vm <= 'D'; ++*vm)
        ck_assert(add(vm, ROOT, MIB));
}

static bool change(int which)
{
    if (which == 0)
        return add("E", ROOT, 2 * MIB);
    return which == 1 ? remove_capture(id_of("B")) : keep(id_of("B"), true);
}

START_TEST(after_a_crash_at_any_step_the_log_says_what_happened)
{
    fill();
    takes_copies = true;
    ck_assert(change(_i));
    takes_copies = false;
    close_store();
    ck_assert_int_gt(n_copies, 4);
    for (int i = 0; i < n_copies; i++) {
        g_autofree char *name = g_strdup_printf("store-%d", i);

        open_store(name, "");
        assert_log_tells_all();
        close_store();
    }
    fixture_remove();
}
END_TEST

START_TEST(a_change_that_fails_at_any_step_changes_nothing)
{
    for (int step = 1; !failing_rename; step++) {
        fill();
        failing_rename = step;
        if (!change(_i))
            assert_stored("ABCD");
        ck_assert(sum_bytes(NULL, N_OWNERS) <= 4 * MIB && (step > 2 || !failing_rename));
        finish();
    }
}
END_TEST

static void let_the_log_grow_by(rlim_t size_bytes)
{
    g_autofree char *path = g_build_filename(folder, "log", NULL);
    struct stat status;

    signal(SIGXFSZ, SIG_IGN);
    ck_assert(!stat(path, &status));
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){status.st_size + size_bytes, RLIM_INFINITY});
}

START_TEST(a_log_that_fills_has_only_the_deletions_that_were_made)
{
    open_store("store", "max-age = 1h");
    clock_error_s = -DAY_S;
    for (int i = 0; i < 20; i++)
        ck_assert(add("A", ROOT, 1));
    close_store();
    clock_error_s = 0;
    fixture_put("store/capture-ages.json", "{}");
    open_store("store", "max-age = 1h");

    let_the_log_grow_by(0);
    expire();
    ck_assert(!remove_capture(id_of("A")) && !keep(id_of("A"), true) && !add("A", ROOT, 1));

    int64_t n_before = sum_bytes("A", 0);

    let_the_log_grow_by(2000);
    expire();
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){RLIM_INFINITY, RLIM_INFINITY});
    ck_assert(n_before == 20 && sum_bytes("A", 0) > 5 && sum_bytes("A", 0) < 18);
    finish();
}
END_TEST

/* With 0 the store has seen the right time before, and with 1 it has never. */
START_TEST(what_is_stored_while_the_clock_is_behind_has_its_full_time)
{
    clock_error_s = _i ? -31 * DAY_S : 0;
    open_store("store", "");
    expire();
    clock_error_s = -31 * DAY_S;
    ck_assert(add("A", ROOT, 1));
    clock_error_s = 0;
    expire();
    close_store();

    /* A day later, the clock is believed. */
    g_autofree char *state = g_build_filename(fixture_root, "store/clock.json", NULL);

    ck_assert(!unlink(state));
    open_store("store", "");
    ck_assert_int_gt(vt_wall_clock_earliest_s(store_clock), time(NULL) - 60);
    expire();
    assert_stored("A");
    finish();
}
END_TEST

Suite *vt_test_suite(void)
{
    Suite *suite = VT_SUITE(
        "store", rounds_go_first_and_displace_no_request, small_rounds_are_limited_in_number,
        only_what_is_stored_evicts_and_by_its_real_size, an_owner_displaces_rounds_and_its_own,
        a_log_that_fills_has_only_the_deletions_that_were_made);
    TCase *variants = tcase_create("variants");

    tcase_set_timeout(variants, 300);
    tcase_add_loop_test(variants, free_room_that_was_promised_is_given_back_only_if_needed, 0, 2);
    tcase_add_loop_test(variants, in_any_order_the_quotas_hold_and_promised_room_is_there, 0, 10);
    tcase_add_loop_test(variants, after_a_crash_at_any_step_the_log_says_what_happened, 0, 3);
    tcase_add_loop_test(variants, a_change_that_fails_at_any_step_changes_nothing, 0, 3);
    tcase_add_loop_test(variants, what_is_stored_while_the_clock_is_behind_has_its_full_time, 0, 2);
    suite_add_tcase(suite, variants);
    return suite;
}
