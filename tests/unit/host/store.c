#include "host/service/store.h"
#include "tests/unit/support/fixtures.h"
#include "tests/unit/unit.h"

#define MIB (1 << 20)

static bool agree(G_GNUC_UNUSED void *context, G_GNUC_UNUSED json_object *entry,
                  G_GNUC_UNUSED const struct vt_caller *caller, G_GNUC_UNUSED const char *why,
                  G_GNUC_UNUSED GError **error)
{
    return true;
}

/* Into a quota of 10M. Returns the names of what is then stored, oldest first. */
static char *add(struct vt_store *store, const char *name, bool is_round)
{
    struct vt_subject subject = {.name = name};
    struct vt_store_limits limits = {10 * MIB, 10 * MIB, 0, is_round};
    struct vt_reservation *room = vt_store_reserve(store, &limits, &subject, NULL, 3 * MIB, NULL);
    GString *names = g_string_new(NULL);

    if (room && room->size_bytes == 3 * MIB) {
        g_autoptr(json_object) entry = json_object_new_object();
        g_autofree char *draft = vt_store_draft_path(store, room);

        vt_subject_to_json(&subject, entry);
        vt_json_number(entry, "size_bytes", room->size_bytes);
        vt_json_number_if(entry, "windows", is_round, 30);
        ck_assert(g_file_set_contents(draft, "", 0, NULL) &&
                  vt_store_add(store, room, entry, NULL));
    }
    if (room)
        vt_store_release(store, room);
    for (unsigned i = 0; i < store->entries->len; i++)
        g_string_append(names, vt_json_get_text(store->entries->pdata[i], "vm"));
    return g_string_free(names, false);
}

START_TEST(rounds_go_first_and_displace_no_request)
{
    static const char *const steps[][2] = {{"A", "A"},   {"b", "Ab"},  {"c", "Abc"}, {"d", "Acd"},
                                           {"E", "AdE"}, {"F", "AEF"}, {"g", "AEF"}, {"H", "EFH"}};
    struct vt_store store = {.on_removal = agree};

    fixture_put("there", "");
    ck_assert(vt_store_open(&store, fixture_root, NULL));
    for (size_t i = 0; i < G_N_ELEMENTS(steps); i++) {
        g_autofree char *names = add(&store, steps[i][0], g_ascii_islower(*steps[i][0]));

        ck_assert_str_eq(names, steps[i][1]);
    }
    vt_store_close(&store);
    fixture_remove();
}
END_TEST

Suite *vt_test_suite(void)
{
    return VT_SUITE("store", rounds_go_first_and_displace_no_request);
}
